"""`/api/files`: what goes in comes out, for its owner alone, and a failure leaves nothing."""

import asyncio
import time
from urllib.parse import quote

import pytest

from tests.harness.files import MIB, count, make_due, noise, upload
from tests.harness.processes import eventually
from tests.harness.raw import Connections, head
from turnstream_api.http import downloads


@pytest.fixture
async def connections():
    async with Connections() as connections:
        yield connections


async def until_stored(local, table, rows):
    async def reached():
        return await count(local, table) == rows

    await eventually(reached)


async def test_a_body_or_a_form_is_stored_and_read_back(local):
    client = await local.api()

    for size in (0, 5, MIB, 2 * MIB + 1):
        data = noise(size)
        form = {"data": {"purpose": "x"}, "files": {"file": ("a.png", data, "image/png")}}
        for file in (await upload(client, data), await client.json("POST", "/api/files", **form)):
            about = {"mediaType": "image/png", "name": "a.png", "size": size}
            assert file == {"id": file["id"], "url": file["url"], **about}
            response = await client.get(f"/api/files/{file['id']}")
            assert (response.headers["content-type"], response.content) == ("image/png", data)


async def test_the_name_gives_the_type_where_curl_gave_none(local):
    client = await local.api()

    file = await upload(client, b"%PDF", "application/x-www-form-urlencoded", "a.pdf")
    nameless = await client.json("POST", "/api/files", content=b"?")

    assert file["mediaType"] == "application/pdf"
    for name, media_type in {"a.csv": "text/csv", "a #1.WEBP": "image/webp"}.items():
        form = {"file": (name, b"?", "application/octet-stream")}
        assert (await client.json("POST", "/api/files", files=form))["mediaType"] == media_type
    assert (nameless["mediaType"], nameless["name"]) == ("application/octet-stream", None)


async def test_only_the_owner_or_a_link_opens_a_file(local, monkeypatch):
    ada = await local.api()
    bob, nobody = local.client("bob"), local.client(None)
    file, other = await upload(ada), await upload(ada)
    path, grant = f"/api/files/{file['id']}", file["url"].partition("?")[2]

    assert file["url"].startswith(f"{local.url}{path}?")
    assert (await nobody.get(file["url"])).content == b"photo"
    unknown = await bob.get("/api/files/nothing")
    for response in (await bob.get(path), await bob.get(file["url"]), await bob.delete(path)):
        assert (response.status_code, response.json()) == (404, unknown.json())
    longer = file["url"].replace("grant=", "grant=9")
    for url in (path, f"/api/files/{other['id']}?{grant}", longer, f"{path}?grant=1.é"):
        assert (await nobody.get(url)).status_code == 401
    assert (await nobody.delete(file["url"])).status_code == 401

    tomorrow = time.time() + local.settings.file_link_s
    monkeypatch.setattr(
        "turnstream.files.links.time", type("Clock", (), {"time": lambda: tomorrow})
    )
    assert (await nobody.get(file["url"])).status_code == 401
    assert (await ada.get(file["url"])).status_code == 200


async def test_a_link_works_on_every_replica_and_follows_the_public_url(local):
    first = await upload(await local.api())
    client = await local.api(public_url="https://example.com/chat/")

    path = first["url"][first["url"].index("/api/") :]
    assert (await local.client(None).get(path)).content == b"photo"
    assert (await upload(client))["url"].startswith("https://example.com/chat/api/files/")


async def test_ranges_heads_and_tags(local):
    client, data = await local.api(), noise(2 * MIB + 10)
    url = (await upload(client, data))["url"]

    for asked, part in {
        "0-0": slice(0, 1),
        f"{MIB - 3}-{2 * MIB + 2}": slice(MIB - 3, 2 * MIB + 3),
        "-4": slice(len(data) - 4, len(data)),
        f"{2 * MIB}-99999999": slice(2 * MIB, len(data)),
    }.items():
        response = await client.get(url, headers={"range": f"bytes={asked}"})
        assert (response.status_code, response.content) == (206, data[part])
        span = f"bytes {part.start}-{part.stop - 1}/{len(data)}"
        assert response.headers["content-range"] == span
    assert (await client.get(url, headers={"range": f"bytes={len(data)}-"})).status_code == 416
    assert (await client.get(url, headers={"range": "bytes=0-1", "if-range": "x"})).content == data
    about = await client.head(url)
    assert (about.headers["content-length"], about.content) == (str(len(data)), b"")
    cached = await client.get(url, headers={"if-none-match": about.headers["etag"]})
    assert (cached.status_code, cached.headers["cache-control"]) == (304, "private, max-age=3600")


async def test_no_claimed_type_can_run_and_no_name_can_break_a_header(local):
    client, name = await local.api(), 'отчёт "1";\r\nx: y.html'
    served = {
        "text/html": "text/html",
        "IMAGE/SVG+XML": "image/svg+xml",
        "application/xhtml+xml": "application/xhtml+xml",
        "text/javascript": "text/plain",
        "image/png, text/xml": "text/html",
    }

    for claimed, media_type in served.items():
        file = await upload(client, b"<script></script>", claimed, name)
        headers = (await client.get(file["url"])).headers
        assert (file["name"], headers["content-type"]) == (name, media_type)
        assert headers["content-security-policy"].startswith("sandbox;")
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["content-disposition"] == (
            f"attachment; filename=\"_____ _1____x_ y.html\"; filename*=UTF-8''{quote(name, '')}"
        )


async def test_a_file_past_the_limit_is_refused_before_or_as_it_arrives(local, connections):
    client = await local.api(max_file_bytes=2 * MIB)

    async def unannounced():
        for _ in range(3):
            yield bytes(MIB)

    announced = await connections.open(local.url, head("POST", "/api/files", content_length=10**9))
    assert await announced.answer() == (413, "file_too_large")
    for body in ({"content": unannounced()}, {"files": {"file": bytes(2 * MIB + 1)}}):
        assert (await client.post("/api/files", **body)).json()["error"] == "file_too_large"
    assert (await count(local), await count(local, "file_chunks")) == (0, 0)
    await client.json("POST", "/api/files", files={"file": bytes(2 * MIB)})


async def test_a_cut_or_stalled_upload_leaves_nothing_and_holds_no_connection(local, connections):
    client = await local.api(database_pool_size=1, receive_timeout_s=3)
    half = head("POST", "/api/files", content_length=3 * MIB) + bytes(MIB + 5)
    cut, stalled = [await connections.open(local.url, half) for _ in range(2)]
    await until_stored(local, "file_chunks", 2)
    await client.json("GET", "/api/conversations")

    cut.close()

    assert await stalled.answer() == (408, "request_timeout")
    await until_stored(local, "files", 0)
    assert await count(local, "file_chunks") == 0


async def test_what_a_dead_replica_had_written_is_purged(local):
    backend = await local.connect()
    writing = backend.files.writing("ada", 5)
    writer = await writing.__aenter__()
    await writer.write(b"half")

    await make_due(local)

    assert (await count(local), await count(local, "file_chunks")) == (0, 0)
    await writing.__aexit__(None, None, None)


async def test_unsent_files_are_bounded_for_each_owner_and_purged(local):
    ada = await local.api(max_file_bytes=2 * MIB, max_unsent_bytes=3 * MIB)
    first, second = await upload(ada), await upload(ada)

    async def unannounced():
        yield bytes(2 * MIB)

    for body in (bytes(2 * MIB), unannounced()):
        response = await ada.post("/api/files", content=body)
        assert (response.status_code, response.json()["error"]) == (429, "too_many_unsent_files")
    await upload(local.client("bob"), bytes(2 * MIB))
    assert (await ada.delete(f"/api/files/{first['id']}")).status_code == 204
    await upload(ada, bytes(2 * MIB))

    await make_due(local)
    assert (await ada.get(second["url"])).status_code == 404
    assert (await count(local), await count(local, "file_chunks")) == (0, 0)


async def test_a_reader_that_stalls_is_dropped_and_makes_way(local, connections, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_PER_OWNER", 1)
    client = await local.api(stall_timeout_s=2)
    path = f"/api/files/{(await upload(client, bytes(8 * MIB)))['id']}"

    async def answers(status):
        return (await client.head(path)).status_code == status

    stalled = await connections.open(local.url, head("GET", path))
    await eventually(lambda: answers(429))
    await eventually(lambda: answers(200))

    assert 0 < len(await stalled.rest()) < 8 * MIB


async def test_many_uploads_at_once_all_arrive(local):
    client = await local.api()
    photos = [noise(MIB + seed, seed) for seed in range(12)]

    files = await asyncio.gather(*(upload(client, photo) for photo in photos))

    read = await asyncio.gather(*(client.get(file["url"]) for file in files))
    assert [response.content for response in read] == photos
