"""A repeated POST joins the turn that it started."""

import asyncio

import pytest

from tests.harness.checks import contents, conversation, refusal, settled, speaking
from tests.harness.client import SSE

KEY = {"idempotency-key": "k1"}


@pytest.mark.parametrize("route", ["new conversation", "same conversation", "token stream"])
async def test_twenty_parallel_posts_with_one_key_make_one_turn(local, scripted, route):
    clients = [await local.start(scripted, max_turns_per_owner=1), await local.api()]
    path, body = "/turn", {"prompt": "Hi"}
    if route == "same conversation":
        body["sessionId"], _ = await conversation(clients[0])
    elif route == "token stream":
        path, body = (await conversation(clients[0]))[1] + "/stream", {"content": "Hi"}

    streams = await asyncio.gather(
        *(clients[n % 2].open("POST", path, json=body, headers=KEY) for n in range(20))
    )

    assert len({stream.turn_id for stream in streams}) == 1
    assert (await clients[0].message(streams[0].turn_id))["status"] in ("queued", "streaming")
    (await scripted.next_run()).finish("Once")
    for stream in streams:
        await stream.finish()
        assert b"Once" in stream.raw
    [only] = (await clients[0].json("GET", "/api/conversations"))["items"]
    assert await contents(clients[0], only["id"]) == ["Hi", "Once"]
    assert len(scripted.runs) == 1
    await settled(clients[0], streams[0].turn_id)


def user(id, text):
    return {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}


def requests_after(first):
    """Each kind of request that goes on from a chat's first turn, as its path and body."""
    chat, again = {"id": "chat"}, {"id": "chat", "trigger": "regenerate-message"}
    session, one = first["conversationId"], user("u1", "one")
    return {
        "regenerate": ("/api/chat", again | {"messages": [one]}),
        "regenerate with no message": ("/api/chat", again),
        "regenerate by id": ("/api/chat", again | {"messageId": first["id"]}),
        "edit": ("/api/chat", chat | {"message": user("u1", "uno"), "messageId": "u1"}),
        "edit with no change": ("/api/chat", chat | {"message": one, "messageId": "u1"}),
        "resend": ("/api/chat", chat | {"message": one}),
        "send with no id": ("/api/chat", chat | {"message": user(None, "three")}),
        "branch": ("/v1/responses", {"input": "three", "previous_response_id": first["id"]}),
        "queue": ("/turn", {"prompt": "three", "sessionId": session, "ifBusy": "queue"}),
        "interrupt": ("/turn", {"prompt": "three", "sessionId": session, "ifBusy": "interrupt"}),
    }


@pytest.mark.parametrize("kind", requests_after({"id": "", "conversationId": ""}))
async def test_parallel_copies_of_any_request_make_one_turn(local, scripted, kind):
    clients = [await local.start(scripted), await local.api()]
    for id, text in [("u1", "one"), ("u2", "two")]:
        body = {"id": "chat", "message": user(id, text), "agentId": "echo"}
        sent = await clients[0].post("/api/chat", json=body)
        if id == "u1":
            first = await clients[0].message(sent.headers["x-turn-id"])
    path, body = requests_after(first)[kind]
    body |= {"model": "scripted", "stream": True} if kind == "branch" else {"agentId": "scripted"}

    streams = await asyncio.gather(
        *(clients[n % 2].open("POST", path, json=body, headers=KEY) for n in range(6))
    )

    [turn_id] = {stream.turn_id for stream in streams}
    (await scripted.next_run()).finish("Once")
    assert (await settled(clients[0], turn_id))["content"] == "Once"
    assert len(scripted.runs) == 1


async def test_a_key_outlives_redis_and_belongs_to_one_owner_and_one_body(local):
    client = await local.start()
    first = await client.post("/turn", content='{"prompt":"Hi","context":{}}', headers=KEY)
    await local.empty_redis()

    again = await client.post("/turn", content='{"context": {}, "prompt": "Hi"}', headers=KEY)

    assert (again.content, again.headers["x-turn-id"]) == (
        first.content,
        first.headers["x-turn-id"],
    )
    other = await client.post("/turn", json={"prompt": "Bye"}, headers=KEY)
    assert refusal(other) == (422, "idempotency_conflict")
    bobs = await local.client("bob").json("POST", "/turn", json={"prompt": "Bye"}, headers=KEY)
    assert bobs["response"] == "Bye"
    long = await client.post("/turn", json={"prompt": "Hi"}, headers={"idempotency-key": "k" * 256})
    assert refusal(long) == (400, "invalid_request")


async def test_a_post_with_a_cursor_resumes_ahead_of_the_busy_and_limit_checks(local, scripted):
    client = await local.start(scripted, max_turns_per_owner=1)
    session, _ = await conversation(client)
    before, run = await speaking(client, scripted, "One", sessionId=session)
    await before.close()

    after = await client.start(sessionId=session, headers={"last-event-id": before.cursor})

    assert (after.turn_id, after.cursor) == (before.turn_id, before.cursor)
    run.finish("Two")
    await after.finish()
    assert after.text == "Two"
    body, headers = {"prompt": "go", "sessionId": session}, SSE | {"last-event-id": after.cursor}
    assert (await client.post("/turn", json=body, headers=headers)).status_code == 204
    changed = await client.post("/turn", json=body | {"prompt": "else"}, headers=headers)
    assert refusal(changed) == (422, "idempotency_conflict")
    await settled(client, before.turn_id, before.frames + after.frames)
