"""Editing, truncating and deleting, before and during a turn."""

import pytest

from tests.harness.checks import contents, conversation, refusal, settled, speaking
from tests.harness.client import parts_of
from turnstream import Data, Thinking


def messages(stream):
    return f"/api/conversations/{stream.session_id}/messages"


async def test_an_edited_reply_is_replayed_as_edited(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, "Old")
    seen = list(stream.frames)
    run.finish(Thinking("Hm"), "er", Data("n", 1))
    await stream.finish()

    edited = await client.json(
        "PATCH", f"{messages(stream)}/{stream.turn_id}", json={"content": "New"}
    )

    assert [part["type"] for part in edited["parts"]] == ["thinking", "text", "data"]
    assert (edited["content"], edited["status"]) == ("New", "complete")
    resumed = await client.follow(stream.turn_id, seen[-1].id)
    await resumed.finish()
    assert await settled(client, stream.turn_id, seen + resumed.frames) == edited


async def test_editing_a_running_reply_stops_it_and_its_viewers_end_on_the_edit(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, "Old")
    queued = await client.submit(sessionId=stream.session_id, ifBusy="queue")

    await client.json("PATCH", f"{messages(stream)}/{stream.turn_id}", json={"content": "New"})
    run.say(" and late")

    await stream.finish()
    await run.ended.wait()
    assert (await settled(client, stream.turn_id, stream.frames))["content"] == "New [stopped]"
    assert (await client.message(queued["turnId"]))["status"] == "stopped"


async def test_edit_and_retry_during_a_turn_leaves_none_of_the_old_answer(local, scripted):
    client = await local.start(scripted)
    old, old_run = await speaking(client, scripted, "Old")
    prompt, _ = await client.history(old.session_id)

    await client.json("PATCH", f"{messages(old)}/{prompt['id']}", json={"content": "Better"})
    assert (await client.message(old.turn_id))["status"] == "stopped"
    await client.delete(f"{messages(old)}/after/{prompt['id']}")
    new = await client.start("Better", sessionId=old.session_id, reusePrompt=True)
    old_run.finish(" and late")
    run = await scripted.next_run()
    run.finish("New")

    await new.finish()
    assert (run.turn.prompt, run.turn.history) == ("Better", [])
    assert await contents(client, old.session_id) == ["Better", "New"]
    await settled(client, new.turn_id, new.frames)


async def test_truncating_ends_the_removed_turns_and_they_never_come_back(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted)
    queued = await client.start(sessionId=stream.session_id, ifBusy="queue")
    prompt, *_ = await client.history(stream.session_id)
    assert (await client.delete(f"{messages(stream)}/after/unknown")).status_code == 204
    assert len(await client.history(stream.session_id)) == 4

    assert (await client.delete(f"{messages(stream)}/after/{prompt['id']}")).status_code == 204
    await run.ended.wait()

    for viewer in (stream, queued):
        assert (await viewer.finish())["stopReason"] == "aborted"
        assert parts_of(viewer.frames) == []
        assert refusal(await client.get(f"/turn/{viewer.turn_id}")) == (404, "turn_not_found")
    await client.json(
        "POST", "/turn", json={"prompt": "Next", "agentId": "echo", "sessionId": stream.session_id}
    )
    assert await contents(client, stream.session_id) == ["go", "Next", "Next"]
    assert len(scripted.runs) == 1


async def test_truncating_after_an_unknown_message_is_no_activity(local):
    client = await local.start()
    _, path = await conversation(client)
    before = await client.json("GET", path)

    assert (await client.delete(f"{path}/messages/after/unknown")).status_code == 204

    assert await client.json("GET", path) == before
    foreign = await local.client("bob").delete(f"{path}/messages/after/unknown")
    assert refusal(foreign) == (404, "session_not_found")


async def test_deleting_a_conversation_stops_its_turns_and_hides_them(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, headers={"idempotency-key": "k"})
    queued = await client.start(sessionId=stream.session_id, ifBusy="queue")

    assert (await client.delete(f"/api/conversations/{stream.session_id}")).status_code == 204

    await run.ended.wait()
    assert [(await s.finish())["stopReason"] for s in (stream, queued)] == ["aborted"] * 2
    assert refusal(await client.get(f"/turn/{stream.turn_id}")) == (404, "turn_not_found")
    repeat = await client.post("/turn", json={"prompt": "go"}, headers={"idempotency-key": "k"})
    assert refusal(repeat) == (404, "session_not_found")
    assert (await client.json("GET", "/api/conversations"))["items"] == []
    assert len(scripted.runs) == 1


async def test_an_edit_needs_content_and_a_message_of_that_conversation(local):
    client = await local.start()
    (_, path), (_, other) = await conversation(client), await conversation(client)
    stored = await client.json("POST", f"{path}/messages", json={"role": "user", "content": "Hi"})

    for body in ({}, {"content": ""}, {"content": 1}, {"content": None}):
        for method, end in (("PATCH", f"messages/{stored['id']}"), ("POST", "stream")):
            response = await client.request(method, f"{path}/{end}", json=body)
            assert (response.status_code, response.text) == (400, '{"error":"content is required"}')
    for url in (f"{path}/messages/unknown", f"{other}/messages/{stored['id']}"):
        response = await client.patch(url, json={"content": "New"})
        assert (response.status_code, response.text) == (404, '{"error":"Message not found"}')


@pytest.mark.parametrize(("content", "texts"), [("New [stopped]", ["New"]), (" [stopped]", [])])
async def test_an_edit_cannot_bring_the_stopped_mark_to_a_model(local, scripted, content, texts):
    client = await local.start(scripted)
    stream, _ = await speaking(client, scripted)
    await client.stop(stream.turn_id)

    await client.json("PATCH", f"{messages(stream)}/{stream.turn_id}", json={"content": content})
    await client.submit(sessionId=stream.session_id)

    assert [m.content for m in (await scripted.next_run()).turn.history] == ["go", *texts]
