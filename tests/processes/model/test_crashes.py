"""Real workers are killed around a tool that counts its runs."""

import asyncio
from pathlib import Path

import pytest
from redis.asyncio import Redis

from tests.harness.client import parts_of
from tests.harness.processes import eventually
from tests.harness.provider import calls, delta, say


@pytest.fixture
def start(cluster, provider):
    agents = Path(__file__).with_name("crash_agents.py")
    cluster.settings |= {"agents": agents, "model": "m", "openai_base_url": provider.url}

    async def start():
        api, worker = await asyncio.gather(cluster.api(), cluster.worker())
        return cluster.client(api), worker

    return start


def runs(cluster):
    path = cluster.folder / "runs"
    return len(path.read_text().split()) if path.exists() else 0


@pytest.mark.parametrize(
    ("name", "point", "count", "result"),
    [
        ("count", "after the call", 1, "counted"),
        ("count", "after the start", 0, "Outcome unknown"),
        ("count", "in the tool", 1, "Outcome unknown"),
        ("count", "before the result", 1, "Outcome unknown"),
        ("count", "after the result", 1, "counted"),
        ("recount", "in the tool", 2, "counted"),
    ],
)
async def test_a_tool_runs_twice_only_if_it_is_repeatable(
    cluster, provider, settled, start, name, point, count, result
):
    provider.script(calls((name, {}), before=["Counting."]), say("Done."))
    client, worker = await start()
    stream = await client.start(agentId="mortal", context={"die": point})
    await eventually(lambda: not worker.alive)

    await cluster.worker()

    assert (await settled(client, stream))["stopReason"] == "end_turn"
    assert (runs(cluster), stream.text) == (count, "Counting.Done.")
    assert provider.requests[1]["messages"][2]["content"].startswith(result)


async def test_a_step_cut_off_in_the_models_stream_is_redone(cluster, provider, settled, start):
    half = delta(
        tool_calls=[{"index": 0, "id": "b", "function": {"name": "count", "arguments": "{"}}]
    )
    provider.script(calls(("count", {})), say("Once more", half, asyncio.Event()), say("Done."))
    client, worker = await start()
    stream = await client.start(agentId="plain")
    await stream.until("text")

    worker.kill()
    await cluster.worker()

    assert (await settled(client, stream))["stopReason"] == "end_turn"
    assert (runs(cluster), stream.text) == (1, "Done.")
    assert provider.requests[1] == provider.requests[2]


async def test_an_approval_outlives_every_process_and_redis(cluster, provider, start):
    provider.script(calls(("ask", {}, "c1"), before=["May I?"]), say("Done."))
    client, _ = await start()
    before = await client.start(agentId="plain")
    await before.until("approval")

    for process in cluster.processes:
        process.kill()
    async with Redis.from_url(cluster.redis.url) as redis:
        await redis.flushall()
    cluster.redis.kill()
    await cluster.redis.start()
    client, _ = await start()
    assert (await client.message(before.turn_id))["status"] == "waiting"
    after = await client.follow(before.turn_id, before.cursor)
    await client.json("POST", f"/turn/{before.turn_id}/approvals/c1", json={"approved": True})

    assert ((await after.finish())["stopReason"], runs(cluster)) == ("end_turn", 1)
    message = await client.message(before.turn_id)
    assert message["content"] == "May I?Done."
    assert message["parts"] == parts_of(before.frames + after.frames)
