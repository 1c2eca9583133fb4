"""An approval that its turn's end leaves unanswered."""

import pytest
import sqlalchemy as sa

from tests.harness.checks import refusal, settled, speaking
from turnstream import AgentError, AskApproval, ToolPart, ToolResult, ToolUse
from turnstream.store.schema import messages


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


async def test_an_edit_and_a_branch_keep_it_lapsed_in_the_stored_format(local, scripted):
    client = await local.start(scripted)
    stream = await waiting(client, scripted)
    await client.stop(stream.turn_id)
    await client.json(
        "POST", "/turn", json={"prompt": "on", "agentId": "echo", "sessionId": stream.session_id}
    )

    path = f"/api/conversations/{stream.session_id}/messages/{stream.turn_id}"
    edited = await client.json("PATCH", path, json={"content": "Edited"})
    branch = {"model": "echo", "input": "aside", "previous_response_id": stream.turn_id}
    aside = await client.message((await client.json("POST", "/v1/responses", json=branch))["id"])

    copy = (await client.history(aside["conversationId"]))[1]
    assert approvals(edited) == approvals(copy) == ["lapsed"] * 2
    query = sa.select(messages.c.parts)
    stored = await local.backend.db.run(lambda db: db.scalars(query).all())
    calls = [part for parts in stored for part in parts if isinstance(part, ToolPart)]
    assert [call.approval for call in calls] == ["pending"] * 4
