"""Files in messages: stored once, linked for every reader, loaded for agents, and purged."""

import asyncio
import base64
import hashlib
import json

import httpx
from fastapi import FastAPI, HTTPException, Request

from tests.harness.files import MIB, count, data_url, make_due, noise, upload
from tests.harness.local import Local
from tests.harness.provider import say
from turnstream import FilePart, ModelAgent
from turnstream.files import posted
from turnstream.ops import export, retention
from turnstream.store import schema
from turnstream.turns import erasure
from turnstream_api.embed import Identity, Turnstream

PHOTO = {"mediaType": "image/png", "url": data_url(b"photo"), "name": "a.png"}


async def send(client, *files, **body):
    """Runs a turn to its end, and returns its conversation's id."""
    body = {"prompt": "Look", "agentId": "echo", "files": list(files)} | body
    return (await client.json("POST", "/turn", json=body))["sessionId"]


async def files_in(client, session):
    messages = await client.history(session)
    return [part for message in messages for part in message["parts"] if part["type"] == "file"]


async def test_an_upload_and_a_data_url_reach_the_agent_and_the_reader(local, scripted):
    client, scan = await local.start(scripted), noise(2 * MIB + 1)
    uploaded = await upload(client, scan, "application/pdf", "b.pdf")
    elsewhere = {"mediaType": "image/png", "url": "https://example.com/c.png"}

    started = await client.submit(files=[PHOTO, {"id": uploaded["id"]}, elsewhere])

    assert (await scripted.next_run()).turn.files == [
        FilePart("image/png", PHOTO["url"], "a.png"),
        FilePart("application/pdf", data_url(scan, "application/pdf"), "b.pdf"),
        FilePart("image/png", elsewhere["url"]),
    ]
    photo, pdf, link = await files_in(client, started["sessionId"])
    assert (photo["name"], photo["size"], link) == ("a.png", 5, {"type": "file", **elsewhere})
    assert pdf == {"type": "file", **uploaded}
    assert (await local.client(None).get(photo["url"])).content == b"photo"


async def test_the_first_message_of_an_upload_may_give_its_type_and_name(local, scripted):
    client = await local.start(scripted)
    file = await client.json("POST", "/api/files", content=b"photo")

    await client.submit(files=[{"id": file["id"], "mediaType": "image/png", "name": "a.png"}])
    assert (await scripted.next_run()).turn.files == [FilePart("image/png", PHOTO["url"], "a.png")]
    await client.submit(files=[{"id": file["id"], "mediaType": "text/plain", "name": "b.txt"}])

    headers = (await client.get(file["url"])).headers
    assert headers["content-type"] == "image/png"
    assert "a.png" in headers["content-disposition"]


async def test_the_same_bytes_are_stored_once_for_each_owner(local):
    ada = await local.start()

    sessions = await asyncio.gather(*(send(ada, PHOTO, PHOTO | {"name": "b"}) for _ in range(4)))
    await send(local.client("bob"), PHOTO)

    files = [file for session in sessions for file in await files_in(ada, session)]
    assert [file["name"] for file in files] == ["a.png", "b"] * 4
    assert (len({file["id"] for file in files}), await count(local, "file_chunks")) == (1, 2)


async def test_a_wrong_file_is_refused_by_name_and_starts_nothing(local):
    ada = await local.start(max_file_bytes=10)
    bobs, own = await upload(local.client("bob")), await upload(ada, b"6bytes")

    for files, status, clue in [
        ([{"id": bobs["id"]}], 404, "file_not_found"),
        ([{"id": "unknown"}], 404, "file_not_found"),
        ([{"url": bobs["url"], "mediaType": "image/png"}], 404, "file_not_found"),
        ([PHOTO | {"url": "data:image/png;base64,@@"}], 400, "'a.png' does not parse: its base64"),
        ([PHOTO | {"url": "file:///a.png"}], 400, "must start with"),
        ([{"name": "a.png"}], 400, "needs an `id`"),
        ([PHOTO | {"url": data_url(bytes(11))}], 413, "file_too_large"),
        ([own, own], 413, "files_too_large"),
    ]:
        response = await ada.post("/turn", json={"prompt": "Look", "files": files})
        assert (response.status_code, clue in response.text) == (status, True), response.text
    assert await count(local, "messages") == 0


async def test_a_repeated_prompt_is_recognised_by_its_bytes_or_its_link(local, scripted):
    client = await local.start(scripted)
    first = await client.submit(files=[PHOTO], headers={"idempotency-key": "k"})
    assert await client.submit(files=[PHOTO], headers={"idempotency-key": "k"}) == first
    await client.stop(first["turnId"])
    [stored] = await files_in(client, first["sessionId"])

    shouted = PHOTO | {"url": PHOTO["url"].replace("data:", "DATA:")}
    for file in (PHOTO, shouted, stored, {"id": stored["id"]}):
        again = await client.submit(files=[file], sessionId=first["sessionId"], reusePrompt=True)
        await client.stop(again["turnId"])
        assert len(await files_in(client, first["sessionId"])) == 1


async def test_use_chat_and_the_responses_api_refer_to_stored_files(local):
    client = await local.start()
    file = {"type": "file", "mediaType": "image/png", "url": PHOTO["url"], "filename": "a.png"}
    message = {"id": "m1", "role": "user", "parts": [file, {"type": "text", "text": "Look"}]}
    await client.post("/api/chat", json={"id": "chat", "messages": [message]})
    held = (await client.json("GET", "/api/chat/chat/messages"))["items"][0]
    link = held["parts"][0]["url"]

    for resent in (message, held):
        assert (await client.post("/api/chat", json={"id": "chat", "message": resent})).is_success
    items = (await client.json("GET", "/api/chat/chat/messages"))["items"]
    [stored] = await files_in(
        client, (await client.json("GET", "/api/conversations"))["items"][0]["id"]
    )
    pieces = [{"image_url": PHOTO["url"]}, {"image_url": link}, {"file_id": stored["id"]}]
    content = [{"type": "input_image", **piece} for piece in pieces]
    await client.json(
        "POST", "/v1/responses", json={"input": [{"role": "user", "content": content}]}
    )

    assert [item["role"] for item in items] == ["user", "assistant"]
    assert (await local.client(None).get(link)).content == b"photo"
    assert (await count(local), await count(local, "attachments")) == (1, 2)


async def test_earlier_files_load_newest_first_and_the_rest_are_named(local, provider):
    agent = ModelAgent("model", model="m", base_url=provider.url)
    client, session = await local.start(agent, history_files_bytes=900), None
    provider.respond = lambda _: say("Seen.")
    photos = {name: noise(size, size) for name, size in {"a": 301, "b": 299, "c": 300}.items()}

    for name, data in (photos | {"huge": noise(2000)}).items():
        file = await upload(client, data, name=name)
        session = await send(client, file, sessionId=session, agentId="model")

    third, last = (json.dumps(request["messages"]) for request in provider.requests[2:])
    assert [data_url(data) in third for data in photos.values()] == [False, True, True]
    assert "[The attachment a is left out]" in third
    assert (data_url(noise(2000)) in last, last.count("is left out")) == (True, 3)


async def test_a_file_whose_bytes_are_lost_fails_its_own_turn_and_no_later_one(local):
    client = await local.start()
    file = await upload(client)
    await local.backend.db.run(lambda db: db.execute(schema.file_chunks.delete()))

    failed = (await client.post("/turn", json={"prompt": "Look", "files": [file]})).json()

    assert failed["errorMessage"] == "A file of this message could not be read."
    assert await send(client, sessionId=failed["sessionId"]) == failed["sessionId"]


async def test_a_mounted_api_links_under_its_prefix_and_past_the_hosts_login(
    redis_server, database_url
):
    def identify(request: Request):
        if "x-user" not in request.headers:
            raise HTTPException(403)
        return Identity(request.headers["x-user"])

    async with Local(redis_server.url, database_url) as local:
        await local.worker()
        Turnstream(local.settings).mount(app := FastAPI(), "/chat", identify=identify)
        await local.enter_async_context(app.router.lifespan_context(app))
        host = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="https://host.test")
        await local.enter_async_context(host)

        file = (await host.post("/chat/api/files", content=b"x", headers={"x-user": "ada"})).json()

        assert file["url"].startswith("https://host.test/chat/api/files/")
        assert (await host.get(file["url"])).content == b"x"
        assert (await host.get(file["url"].partition("?")[0])).status_code == 403


async def test_a_file_lives_as_long_as_one_of_its_conversations(local):
    client = await local.start()
    nobody, file = local.client(None), await upload(client)
    first, second = await send(client, file), await send(client, file)
    await make_due(local)
    assert (await client.delete(f"/api/files/{file['id']}")).json()["error"] == "file_in_use"

    await client.delete(f"/api/conversations/{first}")
    await retention.remove(local.backend, [first])
    await make_due(local)
    assert (await nobody.get(file["url"])).content == b"photo"

    await client.delete(f"/api/conversations/{second}")
    assert (await client.post("/turn", json={"prompt": "x", "files": [file]})).status_code == 404
    await send(client, PHOTO)  # the same bytes, which must not bring the old link back
    assert (await nobody.get(file["url"])).status_code == 404
    await retention.remove(local.backend, [second])
    await local.backend.files.purge()
    assert (await count(local), await count(local, "file_chunks")) == (1, 1)


async def test_the_purge_leaves_a_file_that_is_on_its_way_into_a_message(local, monkeypatch):
    client, store = await local.start(unsent_file_s=0.001), posted.store
    monkeypatch.setattr(local.replica.backend.files, "purge", lambda: asyncio.sleep(0))
    file = await upload(client)

    async def with_a_purge_after(*args):
        parts = await store(*args)
        await local.backend.files.purge()
        return parts

    monkeypatch.setattr(posted, "store", with_a_purge_after)
    await send(client, file)

    assert (await client.get(file["url"])).content == b"photo"


async def test_no_message_names_a_file_that_was_removed_as_it_was_sent(local, monkeypatch):
    client, store = await local.start(), posted.store
    file = await upload(client)

    async def with_a_delete_after(*args):
        parts = await store(*args)
        await client.delete(f"/api/files/{file['id']}")
        return parts

    monkeypatch.setattr(posted, "store", with_a_delete_after)
    response = await client.post("/turn", json={"prompt": "Look", "files": [file]})

    assert (response.json()["error"], await count(local, "messages")) == ("file_not_found", 0)


async def test_export_has_the_bytes_and_erasure_leaves_none(local):
    ada, scan = await local.start(), noise(2 * MIB + 1)
    sent, unsent = await upload(ada, scan), await upload(ada, b"")
    await send(ada, sent)
    bobs = await upload(local.client("bob"))

    records = [record async for record in export.records(local.backend, "ada")]
    await erasure.erase(local.backend, "ada")

    files = {record["id"]: record for record in records if record["type"] == "file"}
    pieces = [base64.b64decode(r["base64"]) for r in records if r["type"] == "file_piece"]
    assert files.keys() == {sent["id"], unsent["id"]}
    assert files[sent["id"]]["sha256"] == hashlib.sha256(scan).hexdigest()
    assert (b"".join(pieces), max(map(len, pieces))) == (scan, MIB)
    assert (await local.client(None).get(sent["url"])).status_code == 404
    assert (await local.client(None).get(bobs["url"])).status_code == 200
    assert (await count(local), await count(local, "file_chunks")) == (1, 1)
