"""Changes to a long conversation on PostgreSQL: the rows that they touch, and their locks."""

import asyncio

import pytest
import sqlalchemy as sa
from sqlalchemy.util import await_

from tests.harness.checks import conversation, speaking
from turnstream.redis.queue import Queue
from turnstream.store import conversations, line, messages, schema, tree
from turnstream.turns import endings

pytestmark = pytest.mark.parametrize("urls", ["redis+postgresql"], indirect=True)


def counted(db, table, counters, work, *args):
    """How far `work` moves these counters of a table."""
    query = sa.text(f"SELECT {counters} FROM pg_stat_xact_user_tables WHERE relname = '{table}'")
    before = db.scalar(query)
    work(db, *args)
    return db.scalar(query) - before


async def test_a_walk_reads_each_message_a_few_times_whatever_the_statistics_say(
    local, monkeypatch
):
    monkeypatch.setattr(messages, "REMOVED_AT_ONCE", 250)
    client, count = await local.start(), 600
    here, _ = await conversation(client)

    def fill(db):
        db.exec_driver_sql(f"ALTER TABLE {schema.messages} SET (autovacuum_enabled = false)")
        for _ in range(50):
            messages.add(db, "ada", conversations.create(db, "ada").id, "user", [])
        db.exec_driver_sql("ANALYZE")
        row = messages.insertion(messages.add(db, "ada", here, "user", [])).values
        ids = [row["id"], *map(str, range(1, count))]
        links = [
            {"id": ids[n], "parent_id": ids[n - 1], "position": n + 1} for n in range(1, count)
        ]
        db.execute(schema.messages.insert(), [row | link for link in links])
        return ids

    ids = await local.backend.db.transact(fill)

    for walk in [
        (tree.branch_down_to, here, ids[-1], 0),
        (tree.newest_through, here, ids[0]),
        (messages.remove_after, "ada", here, ids[0]),
    ]:
        read = "seq_tup_read + idx_tup_fetch"
        assert await local.backend.db.transact(counted, schema.messages, read, *walk) < 10 * count
    assert [message["id"] for message in await client.history(here)] == ids[:1]
    assert await local.backend.db.run(tree.descendants, here, ids[0]) == []


async def test_removing_a_line_writes_each_turn_once_and_frees_another_branch(local, scripted):
    client, count = await local.start(scripted), 20
    stream, _ = await speaking(client, scripted)
    here, prompt_id = stream.session_id, (await client.message(stream.turn_id))["parentId"]
    for _ in range(count):
        await client.submit(sessionId=here, ifBusy="queue")
    await client.submit("Edited", replaces=prompt_id, ifBusy="queue")

    removal = messages.remove_after, "ada", here, prompt_id
    written = await local.backend.db.transact(counted, schema.turns, "n_tup_upd", *removal)

    assert written < 2 * count
    assert (await scripted.next_run()).turn.prompt == "Edited"


async def test_removing_a_turn_as_its_stop_commits_is_no_deadlock(local):
    client = await local.start()
    db, locked = local.backend.db, asyncio.Event()
    turn_id = (await client.post("/turn", json={"prompt": "a"})).headers["x-turn-id"]
    turn = await client.message(turn_id)
    here, this_turn = turn["conversationId"], schema.turns.update()

    def commit_slowly(db):
        """Takes a commit's two locks, and has the removal arrive between them."""
        db.execute(this_turn.values(followed=False))
        locked.set()
        while not db.scalar(sa.text("SELECT count(*) FROM pg_locks WHERE NOT granted")):
            await_(asyncio.sleep(0.01))
        db.execute(schema.messages.update().where(schema.messages.c.id == turn_id).values(parts=[]))

    stopping = this_turn.values(stopping=True, ended_at=None, stop_reason=None)
    await db.run(lambda db: db.execute(stopping))
    committing = asyncio.create_task(db.transact(commit_slowly))
    await locked.wait()
    removed = await db.transact(messages.remove_after, "ada", here, turn["parentId"])
    await committing

    assert removed.turn_ids == [turn_id]
    assert await db.run(line.unfinished, "ada", here) == []


async def test_stopping_a_long_line_leaves_connections_for_others(local, scripted, monkeypatch):
    client = await local.start(scripted)
    stream, _ = await speaking(client, scripted)
    for _ in range(30):
        await client.submit(sessionId=stream.session_id, ifBusy="queue")
    stop, under_way, counts = endings.stop, set(), []

    async def counting(backend, turn):
        under_way.add(turn.id)
        counts.append(len(under_way))
        row = await stop(backend, turn)
        under_way.remove(turn.id)
        return row

    monkeypatch.setattr(endings, "stop", counting)
    stopped = await client.json("POST", f"/api/conversations/{stream.session_id}/stop")

    assert [message["status"] for message in stopped["items"]] == ["stopped"] * 31
    assert max(counts) < local.settings.database_pool_size / 2


async def test_the_rescuer_ends_a_stopped_line_without_making_jobs(local, scripted, monkeypatch):
    client = await local.start(scripted)
    stream, _ = await speaking(client, scripted)
    for _ in range(5):
        last = await client.submit(sessionId=stream.session_id, ifBusy="queue")
    rescue, offered = Queue.rescue, set()

    def noting(queue, jobs, patience_s):
        offered.update(job.turn_id for job, _ in jobs)
        return rescue(queue, jobs, patience_s)

    monkeypatch.setattr(Queue, "rescue", noting)
    await local.backend.db.transact(messages.stop_turns, "ada", stream.session_id)

    assert (await (await client.follow(last["turnId"])).finish())["stopReason"] == "aborted"
    assert offered == {stream.turn_id}
