"""What a record costs the database, counted in bytes and rows."""

import pytest
import sqlalchemy as sa

from tests.harness.checks import speaking
from turnstream import (
    AskApproval,
    Checkpoint,
    Snapshot,
    TextPart,
    ToolResult,
    ToolStart,
    ToolUse,
    Usage,
)
from turnstream.store import history, schema, turns
from turnstream.turns import erasure

on_postgresql = pytest.mark.parametrize("urls", ["redis+postgresql"], indirect=True)
WRITTEN = """
CREATE TABLE written (bytes bigint);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN INSERT INTO written VALUES (octet_length(NEW::text)); RETURN NEW; END';
"""


def count_writes(postgres, url):
    """Returns a function for the bytes of all row versions written since its last call.

    The write-ahead log would do, but it belongs to the server, which other tests use too.
    """
    tables = (schema.conversations, schema.messages, schema.turns, schema.steps)
    trigger = "CREATE TRIGGER t AFTER INSERT OR UPDATE ON {} FOR EACH ROW EXECUTE FUNCTION note();"
    postgres.sql(WRITTEN + "".join(trigger.format(table.name) for table in tables), url)
    total = "WITH gone AS (DELETE FROM written RETURNING bytes) SELECT sum(bytes) FROM gone"
    return lambda: int(postgres.sql(total, url))


def calls(count, result="r" * 500):
    for id in map(str, range(count)):
        yield from ("Next. ", ToolUse(id, "look", {"n": id}), ToolStart(id), ToolResult(id, result))


async def run_turn(client, scripted, *outputs, **body):
    stream = await client.start(**body)
    (run := await scripted.next_run()).finish(*outputs)
    assert (await stream.finish())["stopReason"] == "end_turn"
    return run.turn


@on_postgresql
async def test_ten_times_the_tool_calls_write_ten_times_the_bytes(local, scripted, postgres, urls):
    client = await local.start(scripted)
    written, sizes = count_writes(postgres, urls[1]), []
    for count in (10, 100):
        await run_turn(client, scripted, *calls(count))
        sizes.append(written())

    assert sizes[1] < 11 * sizes[0]


@on_postgresql
async def test_ten_times_the_queued_turns_write_ten_times_the_bytes(
    local, scripted, postgres, urls
):
    client = await local.start(scripted)
    written, sizes = count_writes(postgres, urls[1]), []
    for count in (8, 80):
        stream, run = await speaking(client, scripted)
        for _ in range(count - 1):
            last = await client.submit(sessionId=stream.session_id, ifBusy="queue", agentId="echo")
        run.finish()
        await (await client.follow(last["turnId"])).finish()
        sizes.append(written())

    assert sizes[1] < 11 * sizes[0]


@on_postgresql
async def test_the_rescuer_reads_no_turn_that_waits_or_is_behind_one(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted)
    run.finish(ToolUse("c", "pay", {}), AskApproval("c"))
    await stream.until("approval")
    await client.submit(sessionId=stream.session_id, ifBusy="queue")

    def multiply(db):
        for table in (schema.messages, schema.turns):
            rows = db.execute(table.select()).mappings().all()
            copies = [
                {**row, "id": f"{row['id']} {n}", "position": row["position"] + 4 * n}
                for n in range(1, 1000)
                for row in rows
            ]
            db.execute(table.insert(), copies)
        db.exec_driver_sql("ANALYZE")

    await local.backend.db.transact(multiply)
    running, _ = await speaking(local.client("bob"), scripted)

    def rows_read(db):
        read = sa.text(
            "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables"
            " WHERE relname = 'turnstream_turns'"
        )
        before, found = db.scalar(read), turns.runnable(db)
        return [job.turn_id for job, *_ in found], db.scalar(read) - before

    assert await local.backend.db.transact(rows_read) == ([running.turn_id], 1)


async def test_a_reader_skips_the_steps_that_a_snapshot_replaced(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted)
    for letter in "abc":
        run.say(Snapshot([TextPart(letter * 1000)]), Checkpoint(letter))
    run.finish(ToolUse("c", "pay", {}), AskApproval("c"))
    await stream.until("approval")
    await local.empty_redis()

    size = await local.backend.db.run(lambda db: db.scalar(sa.select(schema.turns.c.events_bytes)))

    assert 1000 < size < 2000
    assert (await client.message(stream.turn_id))["content"] == "c" * 1000


async def test_history_counts_tool_results_and_cuts_the_oldest_first(local, scripted, monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 100_000)
    client = await local.start(scripted, tool_preview_bytes=4)
    first = await run_turn(client, scripted, *calls(10, "r" * 30_000))

    turn = await run_turn(client, scripted, sessionId=first.conversation_id)

    results = [call.result for call in turn.history[1].calls.values()]
    assert results == ["rrrr…[truncated]"] * 7 + ["r" * 30_000] * 3


async def test_usage_outlives_its_message_until_its_owner_is_erased(local, scripted):
    client = await local.start(scripted)
    turn = await run_turn(client, scripted, Usage(input=3), *calls(1), Usage(output=4))
    prompt, _ = await client.history(turn.conversation_id)
    u = schema.usage.c

    async def ledger():
        query = sa.select(u.owner, u.turn_id, u.input, u.output).order_by(u.output)
        return await local.backend.db.run(lambda db: db.execute(query).all())

    await client.delete(f"/api/conversations/{turn.conversation_id}/messages/after/{prompt['id']}")
    assert await ledger() == [("ada", turn.id, 3, 0), ("ada", turn.id, 0, 4)]
    await erasure.erase(local.backend, "ada")
    assert await ledger() == []
