"""Whatever Redis holds under a turn's key, a viewer ends with the stored message."""

import asyncio

import pytest

from tests.harness.checks import settled, speaking
from tests.harness.client import text_of
from tests.harness.processes import eventually
from turnstream import AskApproval, Text, ToolUse
from turnstream.protocol import entry
from turnstream.redis.log import Log
from turnstream.store.schema import messages, steps, turns

WORDS = [f"{number} " for number in range(12)]


def key_of(local, turn_id):
    return f"{local.settings.redis_prefix}log:{turn_id}"


async def trimmed(redis, key):
    await redis.xtrim(key, 5, approximate=False)


async def emptied(redis, key):
    await redis.xtrim(key, 0, approximate=False)


async def holed(redis, key):
    await redis.xdel(key, (await redis.xrange(key))[6][0])


async def deleted(redis, key):
    await redis.delete(key)


async def _rewrite(redis, key, change):
    entries = await redis.xrange(key)
    await redis.delete(key)
    for index, (id, fields) in enumerate(entries):
        await redis.xadd(key, {"e": change(index, fields[b"e"])}, id)
    await redis.expire(key, 600)


async def garbled(redis, key):
    await _rewrite(redis, key, lambda index, line: line[:-9] + b"\xff\n" if index == 6 else line)


async def of_another_turn(redis, key):
    await _rewrite(redis, key, lambda _, line: b"other" + line.replace(b'"delta":"', b'"delta":"X'))


async def with_a_strangers_entry(redis, key):
    await redis.xadd(key, {"who": "me"})


async def of_another_type(redis, key):
    await redis.set(key, "a string", ex=600)


DAMAGE = [trimmed, emptied, holed, deleted, garbled]
DAMAGE += [of_another_turn, with_a_strangers_entry, of_another_type]


@pytest.fixture
def reads(monkeypatch):
    """The turn of each read of a log."""
    turns, read = [], Log.read

    def counting(self, turn, *rest):
        turns.append(turn)
        return read(self, turn, *rest)

    monkeypatch.setattr(Log, "read", counting)
    return turns


async def word_by_word(client, scripted):
    """Each word is read before the next is made, so that each has an entry of its own."""
    stream, run = await speaking(client, scripted, WORDS[0])
    for word in WORDS[1:]:
        run.say(word)
        await stream.until("text")
    return stream, run


async def resumed(client, stream, kept):
    """What a client holds that had read `kept` frames, and its new connection."""
    frames = stream.frames[:kept]
    return frames, await client.follow(stream.turn_id, frames[-1].id if frames else None)


@pytest.mark.parametrize("damage", DAMAGE)
async def test_viewers_of_a_silent_turn_get_all_its_text_and_then_the_rest(
    local, scripted, reads, damage
):
    client = await local.start(scripted)
    stream, run = await word_by_word(client, scripted)
    await damage(local.backend.redis.client, key_of(local, stream.turn_id))

    viewers = [await resumed(client, stream, kept) for kept in (0, 3)]

    async with asyncio.timeout(20):
        for held, viewer in viewers:
            while text_of(held + viewer.frames) != "".join(WORDS):
                await viewer.next()
                assert "".join(WORDS).startswith(text_of(held + viewer.frames))
    assert (await client.message(stream.turn_id))["content"] == "".join(WORDS).strip()
    run.finish("end")
    await asyncio.gather(stream.finish(), *(viewer.finish() for _, viewer in viewers))
    assert len(reads) < 40
    stored = await settled(
        client, stream.turn_id, stream.frames, *(h + v.frames for h, v in viewers)
    )
    assert stored["content"] == "".join(WORDS) + "end"


async def test_a_message_is_made_whole_when_its_trimmed_log_ends_with_a_full_page(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, "a")
    for _ in range(4):
        run.say("x" * 2**14)
        await stream.until("text")
    await local.backend.redis.client.xtrim(key_of(local, stream.turn_id), 4, approximate=False)

    async def is_whole():
        return (await client.message(stream.turn_id))["content"] == stream.text

    await eventually(is_whole)


@pytest.mark.parametrize("damage", DAMAGE)
async def test_viewers_of_a_finished_turn_get_the_stored_message(local, scripted, reads, damage):
    client = await local.start(scripted)
    stream, run = await word_by_word(client, scripted)
    run.finish()
    await stream.finish()
    await damage(local.backend.redis.client, key_of(local, stream.turn_id))

    viewers = [await resumed(client, stream, kept) for kept in (0, 3, 13)]

    await asyncio.gather(*(viewer.finish() for _, viewer in viewers))
    assert len(reads) < 10
    await settled(client, stream.turn_id, *(held + viewer.frames for held, viewer in viewers))


@pytest.mark.parametrize("damage", [trimmed, emptied, of_another_type])
async def test_viewers_of_a_waiting_turn_get_its_approval(local, scripted, damage):
    client = await local.start(scripted)
    stream, run = await word_by_word(client, scripted)
    run.finish(ToolUse("c1", "pay", {}), AskApproval("c1"))
    await stream.until("approval")
    await damage(local.backend.redis.client, key_of(local, stream.turn_id))

    held, viewer = await resumed(client, stream, 3)

    assert (await viewer.until("snapshot")).data["parts"][1]["approval"] == "pending"
    await client.json("POST", f"/turn/{stream.turn_id}/approvals/c1", json={"approved": True})
    (await scripted.next_run()).finish("end")
    await viewer.finish()
    stored = await settled(client, stream.turn_id, held + viewer.frames)
    assert stored["content"] == "".join(WORDS) + "end"


async def test_a_viewer_that_no_worker_helps_waits_without_spinning(
    local, scripted, reads, monkeypatch
):
    asked = []

    async def unheard(_, turn):
        asked.append(turn)

    monkeypatch.setattr(Log, "ask_to_restate", unheard)
    client = await local.start(scripted)
    stream, run = await word_by_word(client, scripted)
    await trimmed(local.backend.redis.client, key_of(local, stream.turn_id))
    reads.clear()
    held, viewer = await resumed(client, stream, 3)

    for _ in range(100):
        run.say("more ")
        await stream.until("text")
    await eventually(lambda: len(reads) == len(asked) >= 3)  # each read is followed by its ask

    assert len(reads) < 30
    run.finish()
    await viewer.finish()
    await settled(client, stream.turn_id, held + viewer.frames)


async def backup(local, turn_id):
    """A function that puts the turn back as it is now, as restoring the database would."""
    these = {messages: messages.c.id, turns: turns.c.id, steps: steps.c.turn_id}

    def read(db):
        queries = {table: table.select().where(id == turn_id) for table, id in these.items()}
        return {table: db.execute(query).mappings().all() for table, query in queries.items()}

    def restore(db):
        db.execute(messages.delete().where(messages.c.id == turn_id))
        for table, rows in saved.items():
            for row in rows:
                db.execute(table.insert(), dict(row))

    saved = await local.backend.db.run(read)
    return lambda: local.backend.db.transact(restore)


@pytest.mark.parametrize("repeats", [1, 10_000])
async def test_the_row_wins_over_a_log_that_ended_before_a_restore(local, scripted, repeats):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, "Kept.")
    run.say(ToolUse("c1", "look", {}))
    await stream.until("tool_use")
    restore = await backup(local, stream.turn_id)
    run.finish("Not in the backup." * repeats)
    await stream.finish()

    await restore()

    viewers = [await resumed(client, stream, kept) for kept in (0, 4, 5)]
    assert (await client.message(stream.turn_id))["content"] == "Kept."
    outcomes = await asyncio.gather(*(viewer.finish() for _, viewer in viewers))
    assert {outcome["stopReason"] for outcome in outcomes} == {"interrupted"}
    assert not any(b"Not in" in viewer.raw for _, viewer in viewers)
    stored = await settled(client, stream.turn_id, *(h[:4] + v.frames for h, v in viewers))
    assert stored["content"] == "Kept."


async def test_a_turn_that_runs_again_after_a_restore_repeats_no_id(local, scripted):
    client = await local.api()
    await local.worker(scripted)
    blocker, first = await speaking(client, scripted)
    body = {"sessionId": blocker.session_id, "ifBusy": "queue"}
    stream = await client.start(**body)
    restore = await backup(local, stream.turn_id)
    first.finish()
    (await scripted.next_run()).finish("Lost with the database.")
    await stream.finish()
    # Attempts are numbered by the second, and no restore is quicker than that.
    await asyncio.sleep(2)

    await restore()
    # Only this turn was put back, so the end of the one before it has to release it again.
    release = turns.update().where(turns.c.id == stream.turn_id).values(behind=None, runnable=True)
    await local.backend.db.run(lambda db: db.execute(release).rowcount)

    run = await scripted.next_run()
    run.say("The new answer.")
    live = await client.follow(stream.turn_id)
    while live.text != "The new answer.":
        await live.next()
    held, old = await resumed(client, stream, 2)
    run.finish(" It ends.")
    await asyncio.gather(live.finish(), old.finish())
    assert b"Lost" not in live.raw
    stored = await settled(client, stream.turn_id, live.frames, held + old.frames)
    assert stored["content"] == "The new answer. It ends."


async def test_a_log_that_leads_to_other_parts_than_the_row_is_not_replayed(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, "A secret.")
    run.finish()
    await stream.finish()
    redact = messages.update().where(messages.c.id == stream.turn_id).values(parts=[])

    await local.backend.db.run(lambda db: db.execute(redact).rowcount)

    viewers = [await resumed(client, stream, kept) for kept in (0, 2)]
    await asyncio.gather(*(viewer.finish() for _, viewer in viewers))
    assert not any(b"secret" in viewer.raw for _, viewer in viewers)
    await settled(client, stream.turn_id, *(held + viewer.frames for held, viewer in viewers))


async def test_entries_past_the_committed_cursor_are_not_replayed(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, "Stored.")
    run.finish()
    await stream.finish()
    redis, key = local.backend.redis.client, key_of(local, stream.turn_id)
    *entries, _ = await redis.xrange(key)
    attempt, number = entry.order(last := entries[-1][0])
    late = entry.line(stream.turn_id.encode(), b"%d-%d" % (attempt, number + 1), last, Text("No"))
    await redis.delete(key)
    assert not await local.backend.log.append(b"".join(f[b"e"] for _, f in entries) + late)

    viewer = await client.follow(stream.turn_id)

    await viewer.finish()
    assert viewer.frames == stream.frames
