import asyncio

import httpx
import pytest

from tests.harness.client import parts_of
from turnstream import Data, Thinking, ToolResult, ToolUse, Usage


async def test_every_kind_of_event_is_streamed_and_stored(local, scripted):
    client = await local.start(scripted)
    stream = await client.start("What is the weather?")
    run = await scripted.next_run()
    run.finish(
        Thinking("Hm."),
        ToolUse("c1", "weather", {"city": "Oslo"}),
        ToolResult("c1", {"sky": "grey"}),
        Data("source", "met.no"),
        "Grey.",
        Usage(input=3, output=2),
    )

    done = await stream.finish()

    names = ["turn", "thinking", "tool_use", "tool_result", "data", "text", "done"]
    assert [frame.event for frame in stream.frames] == names
    assert done["usage"] == {"input": 3, "output": 2, "cacheRead": 0, "cacheWrite": 0, "total": 5}
    assert (await client.message(stream.turn_id))["parts"] == parts_of(stream.frames)


async def test_a_stop_keeps_the_partial_message(local, scripted):
    client = await local.start(scripted)
    stream = await client.start()
    run = await scripted.next_run()
    run.say("So far")
    await stream.until("text")

    message = await client.stop(stream.turn_id)

    assert (message["status"], message["content"]) == ("stopped", "So far [stopped]")
    assert (await stream.finish())["stopReason"] == "aborted"
    await run.ended.wait()


async def test_a_reply_survives_the_death_of_the_replica_that_started_it(cluster):
    first, second, *_ = await asyncio.gather(
        cluster.api(), cluster.api(), cluster.worker(), cluster.worker()
    )
    prompt = " ".join(f"w{number}" for number in range(60))
    before = await cluster.client(first).start(prompt)
    await before.until("text", 5)

    first.kill()
    with pytest.raises(httpx.TransportError):
        await before.finish()
    client = cluster.client(second)
    after = await client.follow(before.turn_id, before.cursor)

    assert (await after.finish())["stopReason"] == "end_turn"
    deltas = [
        frame.data["delta"] for frame in before.frames + after.frames if frame.event == "text"
    ]
    assert "".join(deltas) == prompt == (await client.message(before.turn_id))["content"]
