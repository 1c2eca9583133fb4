"""Logs stay within their budget, so that one owner cannot fill Redis."""

import asyncio

import pytest

from tests.harness.checks import settled, speaking
from tests.harness.processes import eventually

MIB = 2**20


async def test_large_turns_do_not_fill_redis(capped, redis_server):
    redis_server.call("CONFIG", "SET", "maxmemory", 128 * MIB)
    await capped.open()
    prompt, rounds = "x" * 3_000_000, iter(range(40))

    async def flood():
        # The logs of 40 turns would take 240 MB: each has the reply, and again with its outcome.
        for _ in rounds:
            answer = await capped.client.json("POST", "/turn", json={"prompt": prompt})
            assert answer["response"] == prompt

    await asyncio.gather(*(flood() for _ in range(4)), capped.bystander.goes_on())

    await capped.bystander.goes_on()
    assert "errorstat_OOM" not in redis_server.call("INFO", "errorstats")
    assert redis_server.call("INFO", "memory")["used_memory"] < 100 * MIB


async def logged(local, turn_id):
    return await local.backend.redis.client.xlen(f"{local.settings.redis_prefix}log:{turn_id}")


async def test_the_oldest_finished_log_goes_first_and_its_cursors_still_resume(local, scripted):
    client = await local.start(scripted, max_log_bytes=MIB)
    running, run = await speaking(client, scripted, "r" * 300_000)
    finished = []
    for _ in range(4):
        finished.append(await client.start("f" * 100_000, agentId="echo"))
        await finished[-1].finish()

        async def is_counted():
            key = f"{local.settings.redis_prefix}logs:ages"
            now = (await local.backend.redis.client.time())[0] * 1000 + 1000
            ended = await local.backend.redis.client.zrangebyscore(key, 0, now)
            return finished[-1].turn_id.encode() in ended

        await eventually(is_counted)

    lengths = [await logged(local, stream.turn_id) for stream in (running, *finished)]
    assert list(map(bool, lengths)) == [True, False, True, True, True]
    late = await client.follow(finished[0].turn_id, finished[0].frames[0].id)
    await late.finish()
    await settled(client, late.turn_id, late.frames)
    run.finish()


@pytest.mark.timeout(120)
async def test_a_running_turn_past_the_budget_loses_its_log_and_no_viewer_loses_text(
    local, scripted
):
    client = await local.start(scripted, max_log_bytes=MIB)
    small, small_run = await speaking(client, scripted, "s" * 20_000)
    large, run = await speaking(client, scripted, "x" * 1_500_000)

    async def is_emptied():
        return not await logged(local, large.turn_id)

    await eventually(is_emptied)
    late = await client.follow(large.turn_id)
    await late.until("snapshot")
    run.finish("end")

    assert await logged(local, small.turn_id)
    await asyncio.gather(large.finish(), late.finish())
    stored = await settled(client, large.turn_id, large.frames, late.frames)
    assert stored["content"] == "x" * 1_500_000 + "end"
    small_run.finish()
