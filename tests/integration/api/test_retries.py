"""`POST /turn/{id}/retry` goes on from the last finished step."""

import asyncio

import pytest

from tests.harness.checks import refusal, settled, speaking
from turnstream import (
    AgentError,
    AskApproval,
    Checkpoint,
    Snapshot,
    TextPart,
    ToolResult,
    ToolStart,
    ToolUse,
    Usage,
)

REFUND = (ToolUse("c", "refund", {}, memo="m"), ToolStart("c"), ToolResult("c", "Refunded"))
TOOL = {"type": "tool", "id": "c", "name": "refund", "args": {}}
KEPT = [{"type": "text", "text": "First"}, TOOL | {"isError": False, "preview": "Refunded"}]


async def failed(client, scripted, *outputs, **body):
    stream, run = await speaking(client, scripted, "First", **body)
    run.say(*outputs, AgentError("Down."))
    assert (await stream.finish())["stopReason"] == "error"
    return stream.turn_id


async def retry(client, turn_id, **body):
    stream = await client.open("POST", f"/turn/{turn_id}/retry", json=body)
    await stream.until("turn")
    return stream


async def test_a_retry_keeps_the_finished_steps_and_the_failed_reply(local, scripted):
    client = await local.start(scripted)
    outputs = (Usage(input=5), *REFUND, Checkpoint(7), "Cut sh")
    old_id = await failed(client, scripted, *outputs, context={"n": 1}, agentId="scripted")
    before = await client.message(old_id)

    stream = await retry(client, old_id)
    run = await scripted.next_run()
    assert (await stream.until("snapshot")).data["parts"] == KEPT
    run.finish("Done", Usage(input=2))
    await stream.finish()

    call = run.turn.calls["c"]
    assert (call.started, call.result, call.memo) == (True, "Refunded", "m")
    assert (run.turn.prompt, run.turn.context, run.turn.checkpoint) == ("go", {"n": 1}, 7)
    message = await settled(client, stream.turn_id, stream.frames)
    assert message["parts"] == [*KEPT, {"type": "text", "text": "Done"}]
    assert (message["usage"]["input"], message["siblingIds"]) == (2, [old_id, stream.turn_id])
    assert await client.message(old_id) == before | {"siblingIds": message["siblingIds"]}


async def test_a_retry_with_no_finished_step_starts_empty(local, scripted):
    client = await local.start(scripted)
    stream = await retry(client, await failed(client, scripted))
    (await scripted.next_run()).finish("Again")

    await stream.finish()

    assert [frame.event for frame in stream.frames] == ["turn", "text", "done"]


async def test_a_tool_that_was_cut_off_is_known_to_have_started(local, scripted):
    client = await local.start(scripted)
    await retry(client, await failed(client, scripted, *REFUND[:2]))

    call = (await scripted.next_run()).turn.calls["c"]

    assert (call.started, call.result) == (True, None)


async def test_an_answer_carries_over_and_an_open_question_can_be_asked_again(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted)
    run.finish(REFUND[0], ToolUse("d", "mail", {}), AskApproval("c"), AskApproval("d"))
    await stream.until("approval", 2)
    await client.post(f"/turn/{stream.turn_id}/approvals/c", json={"approved": False})
    (await scripted.next_run()).say(AgentError("Down."))
    await stream.finish()

    again = await retry(client, stream.turn_id)
    run = await scripted.next_run()
    assert {id: call.approved for id, call in run.turn.calls.items()} == {"c": False, "d": None}
    run.finish(AskApproval("d"))
    while (await again.until("approval")).data["id"] != "d":
        pass
    await client.json("POST", f"/turn/{again.turn_id}/approvals/d", json={"approved": True})
    (await scripted.next_run()).finish()
    await again.finish()

    message = await settled(client, again.turn_id, again.frames)
    assert [part["approval"] for part in message["parts"][1:]] == ["denied", "approved"]


async def test_retrying_one_reply_again_never_repeats_the_first_retrys_work(local, scripted):
    client = await local.start(scripted)
    old_id = await failed(client, scripted)

    copies = await asyncio.gather(*(retry(client, old_id) for _ in range(3)))
    (await scripted.next_run()).say(*REFUND, AgentError("Down again."))
    await copies[0].finish()
    second = await retry(client, old_id)
    run = await scripted.next_run()
    run.finish("Done")
    await second.finish()
    late = await client.json("POST", f"/turn/{old_id}/retry")

    assert len({copy.turn_id for copy in copies}) == 1
    assert (run.turn.calls["c"].result, late["response"]) == ("Refunded", "Done")
    assert len(scripted.runs) == 3


async def test_an_edited_reply_is_retried_with_its_calls_and_without_its_old_text(local, scripted):
    client = await local.start(scripted)
    old = await client.message(await failed(client, scripted, *REFUND, "Cut"))
    path = f"/api/conversations/{old['conversationId']}/messages/{old['id']}"
    await client.json("PATCH", path, json={"content": "New"})

    stream = await retry(client, old["id"])

    assert (await stream.until("snapshot")).data["parts"] == KEPT[1:]
    assert (await scripted.next_run()).turn.calls["c"].result == "Refunded"


@pytest.mark.parametrize("with_log", [True, False])
async def test_a_retry_that_is_stopped_before_it_runs_shows_what_it_kept(local, scripted, with_log):
    client = await local.start(scripted)
    old = await client.message(await failed(client, scripted, *REFUND))
    await speaking(client, scripted, sessionId=old["conversationId"])
    stream = await retry(client, old["id"], ifBusy="queue")
    if not with_log:
        await local.empty_redis()

    await client.json("POST", f"/api/conversations/{old['conversationId']}/stop")

    await stream.finish()
    assert (await settled(client, stream.turn_id, stream.frames))["parts"] == KEPT


async def test_only_its_owner_can_retry_and_only_a_turn_that_failed(local, scripted):
    client = await local.start(scripted)
    old = await client.message(await failed(client, scripted))
    stream, _ = await speaking(client, scripted, sessionId=old["conversationId"])

    for who, id, expected in [
        (local.client("bob"), old["id"], (404, "turn_not_found")),
        (client, old["parentId"], (404, "turn_not_found")),
        (client, stream.turn_id, (409, "not_retryable")),
        (client, old["id"], (409, "turn_in_progress")),
    ]:
        assert refusal(await who.post(f"/turn/{id}/retry")) == expected


async def test_a_question_that_a_retry_shows_can_be_answered_at_once(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted)
    run.finish(REFUND[0], ToolUse("d", "mail", {}), AskApproval("c"), AskApproval("d"))
    await stream.until("approval", 2)
    await client.post(f"/turn/{stream.turn_id}/approvals/c", json={"approved": False})
    (await scripted.next_run()).say(AgentError("Down."))
    await stream.finish()
    again = await retry(client, stream.turn_id)
    run = await scripted.next_run()
    assert (await again.until("snapshot")).data["parts"][-1]["approval"] == "pending"

    await client.json("POST", f"/turn/{again.turn_id}/approvals/d", json={"approved": True})
    run.finish(AskApproval("d"))

    assert (await scripted.next_run()).turn.calls["d"].approved is True


async def test_a_call_that_a_snapshot_hid_cannot_be_made_again(local, scripted):
    client = await local.start(scripted)
    outputs = (*REFUND, Snapshot([TextPart("Hidden")]), Checkpoint(1))
    stream = await retry(client, await failed(client, scripted, *outputs))

    (await scripted.next_run()).finish(*REFUND)

    assert (await stream.finish())["stopReason"] == "error"
    assert "tool_use" not in [frame.event for frame in stream.frames]
