"""Files in a real S3-compatible server."""

import asyncio
import secrets

import pytest

from tests.harness.files import MIB, count, data_url, make_due, noise, upload
from tests.harness.local import Local
from tests.harness.processes import eventually
from tests.harness.raw import Connections, head
from turnstream.errors import SetupError
from turnstream.ops import export, retention
from turnstream.settings import Settings
from turnstream.turns import erasure

pytest.importorskip("obstore")

from tests.harness.minio import Minio


@pytest.fixture(scope="module")
def minio(need, tmp_path_factory):
    need("minio")
    server = Minio(tmp_path_factory.mktemp("bucket"))
    try:
        yield asyncio.run(server.start())
    finally:
        server.kill()


@pytest.fixture
def prefix():
    return secrets.token_hex(4)


async def test_files_go_into_the_bucket_and_earlier_ones_stay_readable(
    local, scripted, minio, prefix
):
    earlier, scan = await upload(await local.api()), noise(2 * MIB + 7)
    client = await local.start(scripted, **minio.settings(prefix))

    later = await upload(client, scan)
    await client.submit(files=[earlier, later])

    assert (await minio.sizes(prefix), await count(local, "file_chunks")) == ([MIB, MIB, 7], 1)
    files = (await scripted.next_run()).turn.files
    assert [file.url for file in files] == [data_url(b"photo"), data_url(scan)]
    assert (await client.get(later["url"])).content == scan
    across = await client.get(later["url"], headers={"range": f"bytes={MIB - 2}-{MIB + 1}"})
    assert across.content == scan[MIB - 2 : MIB + 2]
    records = export.records(local.replica.backend, "ada")
    assert [record["type"] async for record in records].count("file_piece") == 4


async def test_a_cut_a_delete_the_purge_and_erasure_empty_the_bucket(local, minio, prefix):
    client = await local.start(**minio.settings(prefix))

    async def holds(*sizes):
        return await minio.sizes(prefix) == list(sizes)

    async with Connections() as connections:
        half = head("POST", "/api/files", content_length=3 * MIB) + bytes(MIB + 5)
        await connections.open(local.url, half)
        await eventually(lambda: holds(MIB))
    await eventually(holds)

    deleted, _unsent, purged, kept = [await upload(client, bytes(n)) for n in (1, 2, 3, 4)]
    turns = [
        await client.json("POST", "/turn", json={"prompt": "x", "files": [f]})
        for f in (purged, kept)
    ]
    await client.delete(f"/api/files/{deleted['id']}")
    assert await holds(2, 3, 4)
    await retention.remove(local.backend, [turns[0]["sessionId"]])
    await make_due(local)
    assert await holds(4)
    await erasure.erase(local.backend, "ada")
    assert await holds()
    await make_due(local)
    assert await count(local) == 0


async def test_an_outage_is_a_503_and_the_purge_catches_up_after_it(
    local, minio, prefix, monkeypatch
):
    monkeypatch.setattr("turnstream.files.loading.BUCKET_PATIENCE_S", 0.5)
    client = await local.start(**minio.settings(prefix))
    file = await upload(client)

    minio.kill()
    try:
        refused = await asyncio.gather(
            client.post("/api/files", content=b"x"), client.get(file["url"])
        )
        failed = await client.post("/turn", json={"prompt": "Look", "files": [file]})
        await erasure.erase(local.backend, "ada")
    finally:
        await minio.start()

    assert [response.status_code for response in refused] == [503, 503]
    assert "files are not available" in failed.json()["errorMessage"]
    assert await minio.sizes(prefix) == [5]
    await make_due(local)
    assert (await minio.sizes(prefix), await count(local)) == ([], 0)


async def test_status_tries_the_bucket(minio, prefix, command, redis_server, database_url):
    urls, right = (
        {"redis_url": redis_server.url, "database_url": database_url},
        minio.settings(prefix),
    )
    async with Local(**urls) as local:
        await upload(await local.api(**right))
    verdicts = {
        "ok    files     the bucket takes": right,
        "SignatureDoesNotMatch": right | {"bucket_secret_key": "mistyped"},
        "NoSuchBucket": right | {"bucket_url": "s3://missing"},
        "FAIL  files     Some are in a bucket": {},
    }

    results = await asyncio.gather(*(command("status", **urls, **s) for s in verdicts.values()))

    for clue, result in zip(verdicts, results, strict=True):
        assert clue in result.stdout, result
    assert await minio.sizes(prefix) == [5]


def test_a_server_of_ones_own_needs_keys():
    with pytest.raises(SetupError, match="TURNSTREAM_BUCKET_ACCESS_KEY"):
        Settings(bucket_url="s3://chat", bucket_endpoint="http://127.0.0.1:9000")
