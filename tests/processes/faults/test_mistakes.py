"""An error that waiting will not cure is logged as one, and is not taken for an outage."""

import logging

import pytest
import sqlalchemy as sa

from tests.harness.client import SSE
from tests.harness.processes import eventually, free_port
from turnstream.backend import open_backend
from turnstream.errors import Rejected, Unavailable
from turnstream.runtime.outage import retry_outages
from turnstream.settings import Settings


def levels(caplog):
    return [record.levelno for record in caplog.records if record.levelno > logging.INFO]


@pytest.mark.parametrize(
    ("command", "clue"),
    [
        (("EVAL", "return nothing.x", 0), "nothing"),
        (("EVAL", "return redis.call('PUBLISH', 'barred', 1)", 0), "script"),
        (("PUBLISH", "barred", 1), "permissions"),
        (("LPUSH", "text", 1), "WRONGTYPE"),
        (("NO-SUCH", "private words"), "unknown command"),
    ],
)
async def test_a_command_that_redis_will_always_refuse_is_one_error_and_no_retry(
    redis_server, caplog, command, clue
):
    redis_server.call("SET", "text", "a")
    redis_server.call("ACL", "SETUSER", "default", "resetchannels")
    async with open_backend(Settings(redis_url=redis_server.url)) as backend:
        for _ in range(3):
            with pytest.raises(Rejected):
                await retry_outages(lambda: backend.redis.call(backend.redis.execute(*command)))

    assert levels(caplog) == [logging.ERROR]
    assert clue in caplog.text
    assert "private" not in caplog.text


@pytest.mark.parametrize(
    "trouble",
    [
        ("CONFIG", "SET", "maxmemory", 1),
        ("CONFIG", "SET", "min-replicas-to-write", 1),
        ("REPLICAOF", "127.0.0.1", "PORT"),
    ],
)
async def test_a_redis_that_takes_no_writes_for_now_is_an_outage(redis_server, caplog, trouble):
    redis_server.call(*(free_port() if word == "PORT" else word for word in trouble))
    async with open_backend(Settings(redis_url=redis_server.url)) as backend:
        for command in ("SET", "a", 1), ("EVAL", "return redis.call('SET', 'a', 1)", 0):
            with pytest.raises(Unavailable) as raised:
                await backend.redis.call(backend.redis.execute(*command))
            assert raised.value.status == 503

    assert levels(caplog) == [logging.WARNING]


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("SELEC 1", ()),
        ("SELECT * FROM no_such_table", ()),
        ("SELECT 1", ("private words",)),
        ("SELECT ntile($1::int) OVER ()", ("private words",)),
    ],
)
async def test_a_mistake_in_sql_is_one_error_and_no_retry(urls, caplog, sql, values):
    def mistaken(db):
        db.exec_driver_sql(sql, values)

    async with open_backend(Settings(database_url=urls[1])) as backend:
        for run in backend.db.run, backend.db.transact:
            with pytest.raises(Rejected):
                await retry_outages(lambda run=run: run(mistaken))
        assert await backend.db.run(lambda db: db.scalar(sa.select(1))) == 1

    assert levels(caplog) == [logging.ERROR]
    assert "mistaken" in caplog.text and "private" not in caplog.text


async def test_a_turn_ends_though_its_sql_is_refused_and_a_request_gets_a_500(stage, postgres):
    url = stage.cluster.settings["database_url"]
    await stage.open()
    turn = await stage.turn("once", "a")

    postgres.sql("ALTER TABLE turnstream_steps ADD CHECK (length(kind) / 0 = 1)", url)
    turn.tell("TOOL")
    assert (await turn.stream.finish())["stopReason"] == "error"
    assert (await stage.client.message(turn.id))["status"] == "failed"
    assert "ERROR turn" in stage.workers[0].output
    assert "The database rejected the SQL in save" in stage.workers[0].output

    postgres.sql("ALTER TABLE turnstream_messages RENAME TO other", url)
    resume = await stage.client.get(f"/turn/{turn.id}", headers=SSE)
    assert (resume.status_code, resume.json()) == (500, {"error": "internal_error"})
    await eventually(lambda: '"turnstream_messages" does not exist' in stage.api.output)


@pytest.mark.parametrize(
    "rules", [("resetkeys", "~turnstream:*"), ("-@scripting",), ("-multi",)], ids=" ".join
)
async def test_a_turn_that_redis_will_not_queue_fails_and_the_next_runs_once_it_will(
    stage, redis_server, rules
):
    await stage.open()
    redis_server.call("ACL", "SETUSER", "default", *rules)

    turn = await stage.turn()
    assert (await turn.stream.finish())["stopReason"] == "error"
    assert "Redis rejected" in stage.api.output + stage.workers[0].output
    assert "Redis failed" not in stage.api.output + stage.workers[0].output

    redis_server.call("ACL", "SETUSER", "default", "~*", "+@all")
    assert await turn.outcome() == ("error", "")


async def test_turns_end_when_redis_starts_to_reject_every_script(stage, redis_server):
    await stage.open(queue_timeout_s=2)
    running = await stage.turn("once", "a")
    behind = await stage.turn(sessionId=running.session_id, ifBusy="queue")

    redis_server.call("ACL", "SETUSER", "default", "-@scripting")
    running.tell("b", "END")

    assert (await running.stream.finish())["stopReason"] == "end_turn"
    assert running.words == ["a", "b"]
    assert (await behind.stream.finish())["stopReason"] == "error"
    assert stage.api.alive and stage.workers[0].alive


async def test_viewers_get_the_reply_though_redis_forbids_every_channel(stage, redis_server):
    redis_server.call("ACL", "SETUSER", "default", "resetchannels")
    await stage.open()
    turn = await stage.turn()

    assert await turn.finish("a", "b") == ("end_turn", "a b")
    assert "ERROR Redis rejected a subscription to turnstream:" in stage.api.output
