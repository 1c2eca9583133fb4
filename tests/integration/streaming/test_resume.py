"""Cursors, late viewers and expired logs."""

import asyncio
import random

import pytest

from tests.harness.checks import refusal, settled, speaking
from tests.harness.client import SSE, parse_frame, parts_of, text_of
from tests.harness.processes import eventually
from turnstream import Data, ToolResult, ToolUse

WORDS = [f"{number} " for number in range(12)]


def names(stream):
    return [frame.event for frame in stream.frames]


async def one_by_one(run, stream, outputs):
    """Each output is read before the next is made, so that none are merged."""
    for output in outputs:
        run.say(output)
        await stream.next()


async def test_a_stream_cut_at_any_byte_resumes_on_another_replica_with_each_token_once(
    local, scripted
):
    client, other = await local.start(scripted), await local.api()
    whole = await client.start()
    run = await scripted.next_run()
    await one_by_one(run, whole, WORDS[:6])

    async def resume_from_every_cut():
        # A client drops an event that was cut, so many cuts leave it with the same frames.
        cuts = {tuple(whole.raw[:n].split(b"\n\n")[:-1]) for n in range(len(whole.raw))}
        kept = [[parse_frame(block) for block in blocks] for blocks in cuts]
        return [(f, await other.follow(whole.turn_id, f[-1].id if f else None)) for f in kept]

    viewers = await resume_from_every_cut()
    await one_by_one(run, whole, WORDS[6:])
    run.finish()
    await whole.finish()
    viewers += await resume_from_every_cut()

    assert len(viewers) == 7 + 14
    for before, after in viewers:
        await after.finish()
        assert [f.data["delta"] for f in before + after.frames if f.event == "text"] == WORDS
        assert names(after)[0] == "turn" and "snapshot" not in names(after)
        assert not before or after.frames[0].id == before[-1].id
    await settled(client, whole.turn_id, *(before + after.frames for before, after in viewers))


async def test_viewers_that_attach_at_any_moment_always_hold_a_prefix(local, scripted):
    clients = [await local.start(scripted), await local.api()]
    turn_id = (await clients[0].submit())["turnId"]
    run, words = await scripted.next_run(), [f"{number} " for number in range(200)]
    moments, attaching = random.Random(1).sample(range(200), 20), []

    for number, word in enumerate(words):
        run.say(word)
        if number in moments:
            attaching.append(asyncio.create_task(clients[number % 2].follow(turn_id)))
        await asyncio.sleep(0.002)
    run.finish()

    viewers = await asyncio.gather(*attaching)
    for viewer in viewers:
        await viewer.finish()
        assert set(names(viewer)) == {"turn", "text", "done"}
        assert viewer.text == "".join(words)
    await settled(clients[0], turn_id, *(viewer.frames for viewer in viewers))


async def test_viewers_of_an_instant_turn_get_all_of_it(local):
    client = await local.start()
    turn_id = (await client.post("/turn", json={"prompt": "Quick"})).headers["x-turn-id"]
    viewers = await asyncio.gather(*(client.follow(turn_id) for _ in range(20)))
    await asyncio.gather(*(viewer.finish() for viewer in viewers))
    assert (await settled(client, turn_id, *(v.frames for v in viewers)))["content"] == "Quick"


async def test_a_cursor_outlives_the_log(local, scripted):
    client = await local.start(scripted, log_retention_s=0.05)
    stream, run = await speaking(client, scripted, "One")
    await one_by_one(run, stream, [Data("n", 1), "Two"])
    run.finish()
    await stream.finish()

    async def expired():
        return not await local.keys(f"log:{stream.turn_id}")

    await eventually(expired)

    for cursor in (None, *(frame.id for frame in stream.frames[:-1])):
        late = await client.follow(stream.turn_id, cursor)
        assert await late.finish() == stream.frames[-1].data
        assert names(late) == ["turn", "snapshot", "done"]
        assert (parts_of(late.frames), late.cursor) == (parts_of(stream.frames), stream.cursor)
    ended = await client.get(
        f"/turn/{stream.turn_id}", headers=SSE | {"last-event-id": stream.cursor}
    )
    assert (ended.status_code, ended.content) == (204, b"")


@pytest.mark.parametrize("finished", [False, True])
async def test_a_cursor_from_the_future_gets_a_snapshot(local, scripted, finished):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, "One")
    if finished:
        run.finish("Two")
        await stream.finish()

    places = ["1-999", "7-0", "7-3", "0-5", "9999999999-1"]
    viewers = [await client.follow(stream.turn_id, f"{stream.turn_id}:{at}") for at in places]

    for viewer in viewers:
        await viewer.until("snapshot")
        assert names(viewer) == ["turn", "snapshot"]
    run.finish("Two")
    await asyncio.gather(*(viewer.finish() for viewer in viewers))
    assert {text_of(viewer.frames) for viewer in viewers} == {"OneTwo"}
    await settled(client, stream.turn_id, *(viewer.frames for viewer in viewers))


async def test_garbage_or_another_turns_cursor_is_refused_and_the_header_wins(local, scripted):
    client = await local.start(scripted)
    (stream, run), (other, _) = await speaking(client, scripted), await speaking(client, scripted)
    path = f"/turn/{stream.turn_id}"

    for cursor in (other.cursor, "7", "1-1", "null", stream.turn_id, stream.cursor + "9" * 30):
        response = await client.get(path, headers=SSE | {"last-event-id": cursor})
        assert refusal(response) == (400, "invalid_cursor")
    by_query = await client.open("GET", path, params={"lastEventId": stream.cursor})
    by_header = await client.open("GET", path, cursor=stream.cursor, params={"lastEventId": "x"})

    run.finish("More")
    for viewer in (by_query, by_header):
        await viewer.finish()
        assert viewer.text == "More"


async def test_the_log_stays_whole_through_a_silence_longer_than_its_retention(local, scripted):
    client = await local.start(scripted, log_retention_s=0.05)
    stream, run = await speaking(client, scripted)
    await one_by_one(run, stream, [ToolUse("c1", "slow", {})])
    redis, key = local.backend.redis.client, f"{local.settings.redis_prefix}log:{stream.turn_id}"
    await stream.close()
    # However long the silence, the expiry never comes, because the worker keeps putting it off.
    await redis.pexpire(key, 30_000)

    async def put_off():
        return await redis.pttl(key) > 30_000

    await eventually(put_off)
    await asyncio.sleep(0.2)

    late = await client.follow(stream.turn_id)
    await late.until("tool_use")
    assert late.frames == stream.frames
    run.finish(ToolResult("c1", "ok"))
    await late.finish()
    await settled(client, stream.turn_id, late.frames)
