import asyncio

from tests.harness.checks import one_storage, settled
from tests.harness.local import Scripted
from turnstream import ToolResult, ToolStart, ToolUse
from turnstream_worker import briefing


@one_storage
async def test_a_hand_over_waits_for_the_tool_that_is_running(local):
    agent = Scripted(recovery="redo")
    old = await local.worker(agent)
    client = await local.api()
    stream = await client.start()
    run = await agent.next_run()
    run.say(ToolUse("c1", "pay", {}), ToolStart("c1"), "Paying")
    await stream.until("text")
    await local.worker(agent)

    draining = asyncio.create_task(old.drain(0, 60))
    await asyncio.sleep(0.1)
    assert not run.ended.is_set()
    run.say(ToolResult("c1", "paid"))

    again = await agent.next_run()
    assert again.turn.calls["c1"].result == "paid"
    again.finish()
    assert (await stream.finish())["stopReason"] == "end_turn"
    await draining


async def test_a_turn_that_cannot_be_read_fails_and_frees_its_conversation(local, monkeypatch):
    client = await local.start()
    with monkeypatch.context() as patch:
        patch.setattr(briefing.Briefing, "load", lambda *_: 1 / 0)
        stream = await client.start()
        assert (await stream.finish())["errorMessage"] == "The turn could not be run."

    await settled(client, stream.turn_id, stream.frames)
