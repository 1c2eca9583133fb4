"""An approval that its turn's end leaves unanswered."""

import pytest

from tests.harness.checks import refusal, settled, speaking
from turnstream import AgentError, AskApproval, ToolResult, ToolUse


async def waiting(client, scripted):
    stream, run = await speaking(client, scripted)
    run.finish(*(ToolUse(id, "pay", {}) for id in "ab"), AskApproval("a"), AskApproval("b"))
    await stream.until("approval", 2)
    return stream


def approvals(message):
    return [part["approval"] for part in message["parts"] if part["type"] == "tool"]


@pytest.mark.parametrize("ending", ["stop", "the next message"])
async def test_a_stop_lapses_it_for_every_reader(local, scripted, ending):
    client = await local.start(scripted)
    stream = await waiting(client, scripted)
    openai = await client.open("GET", f"/v1/responses/{stream.turn_id}?stream=true")
    cursor, held = stream.cursor, list(stream.frames)

    if ending == "stop":
        assert approvals(await client.stop(stream.turn_id)) == ["lapsed"] * 2
    else:
        await client.submit(sessionId=stream.session_id, agentId="echo", ifBusy="interrupt")

    await stream.finish()
    late = await client.follow(stream.turn_id, cursor)
    await late.finish()
    assert approvals((await client.history(stream.session_id))[1]) == ["lapsed"] * 2
    stored = await client.json("GET", f"/v1/responses/{stream.turn_id}")
    assert [item.get("approval") for item in stored["output"]] == [None, "lapsed", "lapsed"]
    assert (await openai.finish())["response"]["output"] == stored["output"]
    answer = await client.post(f"/turn/{stream.turn_id}/approvals/a", json={"approved": True})
    assert refusal(answer) == (409, "turn_finished")
    if ending == "stop":
        await settled(client, stream.turn_id, stream.frames, held + late.frames)


@pytest.mark.parametrize("last", [AgentError("No."), "Done."])
async def test_so_does_an_end_that_the_worker_commits(local, scripted, last):
    client = await local.start(scripted)
    stream = await waiting(client, scripted)

    await client.json("POST", f"/turn/{stream.turn_id}/approvals/a", json={"approved": True})
    (await scripted.next_run()).finish(ToolResult("a", "paid"), last)

    await stream.finish()
    assert approvals(await settled(client, stream.turn_id, stream.frames)) == ["approved", "lapsed"]


async def test_a_lapse_outlasts_an_edit_of_the_reply(local, scripted):
    client = await local.start(scripted)
    stream = await waiting(client, scripted)
    await client.stop(stream.turn_id)

    path = f"/api/conversations/{stream.session_id}/messages/{stream.turn_id}"
    edited = await client.json("PATCH", path, json={"content": "Edited"})

    assert approvals(edited) == ["lapsed"] * 2
