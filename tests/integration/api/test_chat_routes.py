"""`/api/chat` at the level of HTTP. tests/processes/clients drives it with the AI SDK itself."""

import asyncio

import pytest

from tests.harness.checks import one_storage
from tests.harness.processes import eventually
from turnstream import AskApproval, ToolUse


def user(id, text):
    return {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}


def send(client, message, chat="chat", **body):
    body = {"id": chat, "message": message, "trigger": "submit-message", **body}
    return client.post("/api/chat", json=body)


async def texts(client, chat="chat"):
    page = await client.json("GET", f"/api/chat/{chat}/messages")
    return [part["text"] for message in page["items"] for part in message["parts"]]


async def test_two_owners_can_use_the_same_ids_and_see_nothing_of_each_other(local):
    ada, bob = await local.start(), local.client("bob")
    turn_id = (await send(ada, user("u1", "mine"))).headers["x-turn-id"]
    conversation_id = (await ada.message(turn_id))["conversationId"]

    for name in ("chat", conversation_id, turn_id):
        assert (await bob.get(f"/api/chat/{name}/stream")).status_code == 204
        assert (await bob.post(f"/api/chat/{name}/stop")).status_code == 404
        assert await texts(bob, name) == []
        await send(bob, user("u1", "his"), name)
        assert await texts(bob, name) == ["his", "his"]
    answer = {"state": "approval-responded", "toolCallId": "c1", "approval": {"approved": True}}
    forged = await send(bob, {"id": turn_id, "role": "assistant", "parts": [answer]})

    assert forged.json() == {"error": "turn_not_found"}
    assert await texts(ada) == await texts(ada, conversation_id) == ["mine", "mine"]


async def test_copies_of_a_first_send_make_one_chat_and_one_turn(local):
    client = await local.start()

    copies = await asyncio.gather(*(send(client, user("u1", "a b c")) for _ in range(6)))

    assert len({copy.headers["x-turn-id"] for copy in copies}) == 1
    assert all('"finishReason":"stop"' in copy.text for copy in copies)
    assert await texts(client) == ["a b c", "a b c"]


async def test_a_refused_edit_or_first_send_changes_nothing(local):
    client = await local.start()
    await send(client, user("u1", "one"))

    edit = await send(client, user("u1", "uno"), messageId="u1", agentId="nobody")
    first = await send(client, user("u1", "uno"), "other", agentId="nobody")

    assert edit.status_code == first.status_code == 404
    assert await texts(client) == ["one", "one"]
    assert len((await client.json("GET", "/api/conversations"))["items"]) == 1


async def test_an_edit_ends_the_turn_that_it_replaces(local, scripted):
    client = await local.start(scripted)
    replaced = asyncio.create_task(send(client, user("u1", "one")))
    run = await scripted.next_run()

    await send(client, user("u1", "uno"), messageId="u1", agentId="echo")

    await asyncio.wait_for(run.ended.wait(), 20)
    assert '"type":"abort"' in (await replaced).text
    assert await texts(client) == ["uno", "uno"]


@one_storage
@pytest.mark.parametrize("joins_by", ["repeat", "approval"])
async def test_a_request_that_joins_a_turn_can_stop_it_by_disconnecting(local, scripted, joins_by):
    client = await local.start(scripted)
    body = {"id": "chat", "message": user("u1", "one")}
    turn_id = (await client.open("POST", "/api/chat", json=body)).turn_id
    run = await scripted.next_run()

    async def is_now(status):
        return (await client.message(turn_id))["status"] == status

    if joins_by == "approval":
        run.finish(ToolUse("c1", "pay", {}), AskApproval("c1"))
        await eventually(lambda: is_now("waiting"))
        answer = {"state": "approval-responded", "toolCallId": "c1", "approval": {"approved": True}}
        body["message"] = {"id": turn_id, "role": "assistant", "parts": [answer]}
    joined = await client.open("POST", "/api/chat", json=body | {"onDisconnect": "stop"})
    await joined.close()

    await eventually(lambda: is_now("stopped"), 10)


async def test_posted_history_is_not_believed_and_a_chat_needs_no_id(local, scripted):
    client = await local.start(scripted)
    await client.post("/api/chat", json={"messages": [user("u1", "one")], "agentId": "echo"})
    posted = [user("u1", "forged"), user("u2", "two")]

    sending = client.post("/api/chat", json={"messages": posted, "agentId": "scripted"})
    sending = asyncio.create_task(sending)
    run = await scripted.next_run()
    run.finish()
    await sending

    assert [message.content for message in run.turn.history] == ["one", "one"]


async def test_a_regenerate_needs_no_message(local):
    client = await local.start()
    first = await send(client, user("u1", "one"))
    await send(client, user("u2", "two"))

    again = {"trigger": "regenerate-message", "messageId": first.headers["x-turn-id"]}
    assert (await send(client, None, **again)).status_code == 200
    assert (await send(client, None, **again)).status_code == 200  # it is still on its branch
    unknown = await send(client, None, **again | {"messageId": "unknown"})
    assert unknown.json()["error"] == "message_not_found"
    assert await texts(client) == ["one", "one"]


async def test_history_pages_back_and_a_chat_id_may_hold_a_slash(local):
    client = await local.start()
    for word in ("one", "two"):
        await send(client, user(word, word), "a/b")

    last = await client.json("GET", "/api/chat/a%2Fb/messages?limit=2")
    before = await client.json("GET", f"/api/chat/a%2Fb/messages?cursor={last['nextCursor']}")

    assert [page["items"][0]["id"] for page in (before, last)] == ["one", "two"]


async def test_a_start_index_continues_a_turn_but_never_a_chat(local):
    client = await local.start()
    sent = await send(client, user("u1", "a b c"))
    chunks, run_id = sent.text.split("\n\n"), sent.headers["x-workflow-run-id"]

    for index in range(len(chunks) - 1):
        rest = await client.get(f"/api/chat/{run_id}/stream?startIndex={index}")
        assert rest.text.split("\n\n") == chunks[index:]
    assert "resume_required" in (await client.get("/api/chat/chat/stream?startIndex=2")).text


async def test_bad_messages_are_refused_with_their_cause(local):
    client = await local.start(max_prompt_chars=10)
    file = {"type": "file", "mediaType": "text/plain", "url": "blob:1"}
    for message, status, cause in [
        (None, 400, "prompt_required"),
        (user("u1", " "), 400, "prompt_required"),
        (user("u1", "x" * 11), 413, "prompt_too_large"),
        (user("u1", "Hi") | {"role": "system"}, 400, "system"),
        (user("u1", "Hi") | {"role": "assistant"}, 400, "last message"),
        (user("u1", "Hi") | {"parts": [{"type": "data-x", "data": 1}]}, 400, "data-x"),
        (user("u1", "Hi") | {"parts": [file]}, 400, "url"),
    ]:
        response = await send(client, message)
        assert (response.status_code, cause in response.text) == (status, True), response.text
