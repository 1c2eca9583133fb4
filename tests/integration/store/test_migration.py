"""The upgrade from schema 0001, on rows that are hard to get from version 0.1.0 itself.

tests/on_demand/upgrade.py runs that version.
"""

import asyncio
import base64
import hashlib
import json
import logging
import random
import secrets
from urllib.parse import quote

import pytest
import sqlalchemy as sa

from tests.harness import first_schema
from tests.harness.first_schema import THEN, conversation, insert, posted, turn
from tests.harness.local import Local, Scripted
from turnstream.backend import open_backend
from turnstream.errors import SetupError
from turnstream.files import posted as posted_files
from turnstream.protocol.parts import FilePart
from turnstream.runtime.tasks import background, every
from turnstream.settings import Settings
from turnstream.store import migrate, rights, schema
from turnstream.store.migrations.split_0002 import rows, values
from turnstream_api.replica import Replica
from turnstream_cli import old_processes
from turnstream_cli.migrate import upgrade
from turnstream_worker.service import run_worker

LONG = "-" + "9" * 4300


class Old:
    def __init__(self, backend):
        self.backend = backend
        self.do = backend.db.transact

    async def add(self, id, *messages, **options):
        await self.do(conversation, id, *messages, **options)

    async def migrate(self):
        await self.backend.db.transact_at_length(migrate.migrate)

    async def select(self, table, names, key="id"):
        """Some columns of each row, by the row's key."""
        query = sa.select(table.c[key], *(table.c[name] for name in names.split()))
        found = await self.do(lambda db: db.execute(query).all())
        return {id: rest[0] if len(rest) == 1 else tuple(rest) for id, *rest in found}

    async def sql(self, text):
        def run(db):
            result = db.exec_driver_sql(text)
            return result.all() if result.returns_rows else None

        return await self.do(run)


@pytest.fixture
async def old(urls, monkeypatch):
    monkeypatch.setattr(rows, "RANGE_MESSAGES", 3)
    async with open_backend(Settings(database_url=urls[1])) as backend:
        await backend.db.transact(first_schema.create)
        yield Old(backend)


on_postgresql = pytest.mark.parametrize("urls", ["redis+postgresql"], indirect=True)


def tool(id, **fields):
    return {"type": "tool", "id": id, "name": "act", "args": {}, **fields}


def file(url, media_type="image/png", **fields):
    return {"type": "file", "mediaType": media_type, "url": url, **fields}


def inline(data, header="data:image/png;base64"):
    return f"{header},{base64.b64encode(data).decode()}"


async def test_messages_form_chains_across_ranges_and_progress_is_shown(old, caplog):
    lengths = {"a": 1, "b": 0, "c": 7, "d": 2, "e": 3}
    for name, length in lengths.items():
        replies = [turn("é", agent_id=f"agent{n}") for n in range(1, length)]
        await old.add(name, *[posted("Hi"), *replies][:length])

    with caplog.at_level(logging.INFO, "turnstream"):
        await old.migrate()

    assert await old.select(schema.messages, "parent_id status parts_bytes") == {
        f"{name}{n}": (f"{name}{n - 1}", None, 29) if n > 1 else (None, "complete", 29)
        for name, length in lengths.items()
        for n in range(1, length + 1)
    }
    assert await old.select(schema.conversations, "head_id first_agent_id") == {
        "a": ("a1", None),
        "b": (None, None),
        "c": ("c7", "agent1"),
        "d": ("d2", "agent1"),
        "e": ("e3", "agent1"),
    }
    assert "Migrated 13 of 13 messages (100%)" in caplog.text


async def test_unfinished_turns_stand_in_line(old):
    await old.add(
        "a",
        turn("So far", status="waiting"),
        turn(status="stopped", stop="asked"),
        turn(status="queued", stop="implied"),
        turn(status="queued"),
    )
    await old.add("b", turn("So far", status="streaming", holder="gone"))

    await old.migrate()

    assert await old.select(schema.turns, "behind followed runnable stopping ended_at steps") == {
        "a1": (None, True, False, False, None, 1),
        "a2": (None, False, False, True, THEN, 0),
        "a3": ("a1", True, True, True, None, 0),
        "a4": ("a3", False, False, False, None, 0),
        "b1": (None, False, True, False, None, 1),
    }
    assert (await old.select(schema.messages, "parts"))["a1"] == []


async def test_calls_become_steps_and_approvals_inputs(old):
    result = 'a "b"\\\n\x01\u2028😀'
    asked = [tool("yes", approval="pending"), tool("open", approval="pending")]

    def calls():
        done = {"id": "done", "started": True, "result": result, "memo": {"a": 1}}
        return [done, {"id": "yes", "approved": True}, {"id": "open"}]

    await old.add("a", turn(tool("done"), *asked, status="queued", calls=calls()))
    await old.add("b", turn(tool("done"), *asked, status="stopped", calls=calls()))
    lookalike = tool("done", args={"approval": "pending", "url": "data:,x"})
    copy = posted(lookalike, role="assistant", status="failed", calls=calls()[:1])
    await old.add("c", copy, posted("No calls", role="assistant", status="stopped"))

    await old.migrate()

    steps = await old.sql("SELECT * FROM turnstream_steps WHERE turn_id = 'a1' ORDER BY number")
    assert [(s.number, s.kind, s.name, s.value and json.loads(s.value)) for s in steps] == [
        (1, "call", "done", {"a": 1}),
        (2, "call", "open", None),
        (3, "call", "yes", None),
        (4, "start", "done", None),
        (5, "result", "done", result),
        (6, "checkpoint", None, None),
    ]
    assert json.loads(steps[-1].events) == [{"type": "snapshot", "parts": [tool("done"), *asked]}]
    sizes = [sum(len((s._mapping[c] or "").encode()) for s in steps) for c in ("events", "value")]
    counts = await old.select(schema.turns, "steps events_bytes values_bytes")
    assert counts["a1"] == (6, *sizes)
    inputs = await old.do(lambda db: db.execute(schema.inputs.select()).all())
    assert {(i.turn_id, i.name): (i.answer, i.closed_at, i.asked_of) for i in inputs} == {
        ("a1", "yes"): ({"approved": True}, THEN, "ada"),
        ("a1", "open"): (None, None, "ada"),
        ("b1", "yes"): ({"approved": True}, THEN, "ada"),
        ("b1", "open"): (None, THEN, "ada"),
    }
    parts = await old.select(schema.messages, "parts")
    assert [part.approval for part in parts["b1"]] == [None, "lapsed", "lapsed"]
    assert parts["c1"][0].args == lookalike["args"]
    ended = await old.select(schema.turns, "status stop_reason")
    assert (ended["c1"], "c2" in ended) == (("failed", "error"), False)


async def test_files_are_stored_once_for_each_owner_and_type(old):
    photo = random.Random(1).randbytes(2 * 2**20 + 1)
    stay = [file(url) for url in ("https://example.com/a.png", "data:;base64,*", "data:nothing")]
    odd = [file("data:text/plain;charset=utf-8,caf%C3%A9 ☕"), file("data:,", "text/csv")]
    await old.add("a", posted(file(inline(photo), name="a.png"), *stay, *odd))
    await old.add("b", posted(file(inline(photo), name="b.png"), file(inline(photo))))
    await old.add("c", posted(file(inline(photo, "data:image/gif;base64"))))
    await old.add("d", posted(file(inline(photo))), owner="bob")

    await old.migrate()

    parts = await old.select(schema.messages, "parts")
    first, *stayed, text, empty = parts["a1"]
    assert [(part.url, part.id) for part in stayed] == [(part["url"], None) for part in stay]
    assert [(p.id, p.url, p.size, p.name) for p in parts["b1"]] == [
        (first.id, f"/api/files/{first.id}", len(photo), name) for name in ("b.png", None)
    ]
    wanted = {
        first.id: ("ada", "image/png", photo),
        text.id: ("ada", "text/plain;charset=utf-8", "café ☕".encode()),
        empty.id: ("ada", "text/csv", b""),
        parts["c1"][0].id: ("ada", "image/gif", photo),
        parts["d1"][0].id: ("bob", "image/png", photo),
    }
    assert await old.select(schema.files, "owner media_type size digest") == {
        id: (owner, kind, len(data), hashlib.sha256(data).hexdigest())
        for id, (owner, kind, data) in wanted.items()
    }
    chunks = await old.sql("SELECT file_id, data FROM turnstream_file_chunks ORDER BY start")
    assert max(len(data) for _, data in chunks) == 2**20
    for id, (*_, data) in wanted.items():
        assert b"".join(chunk for of, chunk in chunks if of == id) == data
    assert set(await old.sql("SELECT message_id, file_id FROM turnstream_attachments")) == {
        (id, part.id) for id, some in parts.items() for part in some if part.id
    }
    assert (await old.select(schema.messages, "files_bytes"))["a1"] == len(photo) + 9


async def test_a_file_with_no_type_equals_the_same_file_posted_again(old):
    await old.add("a", posted(file(url := inline(b"notes", "data:text/csv;base64"), "")))

    await old.migrate()

    again = await posted_files.store(old.backend.files, "ada", [[FilePart("", url)]])
    assert again == [(await old.select(schema.messages, "parts"))["a1"]]


async def test_any_bytes_survive_in_any_form_of_data_url(old):
    draw = random.Random(2)
    samples = [draw.randbytes(size) for size in (*range(8), 70_000)]
    forms = [
        inline,
        lambda data: inline(data).rstrip("="),
        lambda data: inline(data, "data:video/webm;codecs=vp8,opus;base64"),
        lambda data: f"data:;BASE64,{base64.urlsafe_b64encode(data).decode()}",
        lambda data: f"data:;base64,{quote(base64.encodebytes(data))}",
        lambda data: f"data:,{quote(data)}",
    ]
    await old.add("a", posted(*(file(form(data)) for data in samples for form in forms)))

    await old.migrate()

    digests = await old.select(schema.files, "digest")
    assert [digests[part.id] for part in (await old.select(schema.messages, "parts"))["a1"]] == [
        hashlib.sha256(data).hexdigest() for data in samples for _ in forms
    ]


async def test_numbers_that_cannot_be_read_back_become_strings(old, urls):
    def long(value):
        return json.dumps(value).replace('"N"', LONG)

    kept = {"in a string": f"x {LONG}", "longest": int(LONG[1:]), "float": 0.5}
    usage = {"input": "N", "output": 10**30, "cacheRead": -1, "cacheWrite": 2, "total": 3}
    message = turn(
        status="waiting",
        parts=long([tool("c", args=["N", kept])]),
        request=long({"context": {"n": "N"}, "claims": {}, "trace": {}}),
        checkpoint=long("N"),
        usage=long(usage),
        calls=[{"id": "c", "memo": long(["N"])}],
    )
    await old.add("a", message)
    await old.add("b", turn(parts=long([tool("c", args=["N", kept])])))
    await old.do(insert, "outbox", id="w", owner="ada", payload=long(["N"]), due_at=THEN)

    await old.migrate()

    request, checkpoint = (await old.select(schema.turns, "request checkpoint"))["a1"]
    assert (request["context"], checkpoint) == ({"n": LONG}, LONG)
    assert (await old.select(schema.steps, "value", "kind"))["call"] == [LONG]
    assert await old.select(schema.outbox, "payload") == {"w": [LONG]}
    counted = await old.select(schema.usage, "input output cache_read cache_write total", "turn_id")
    assert counted == {"a1": (0, rows.MAX_TOKENS, 0, 2, 3)}
    async with Local(*urls) as local:
        client = await local.api()
        for id in "a1", "b1":
            assert (await client.stop(id))["parts"][0]["args"] == [LONG, kept]


async def test_a_migration_that_is_cut_short_changes_nothing(old, monkeypatch):
    await old.add("a", posted(file(inline(b"a"))), turn(tool("c"), calls=[{"id": "c"}]))
    queries = [f"SELECT * FROM turnstream_{name}" for name in ("messages", "tool_calls", "version")]
    before = [await old.sql(query) for query in queries]

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(values, "quote_long_numbers_in_webhooks", lambda db: 1 / 0)
        await old.migrate()

    assert [await old.sql(query) for query in queries] == before
    await old.migrate()
    assert len(await old.select(schema.files, "size")) == 1


async def test_a_host_apps_rows_keep_pointing_at_their_messages(old):
    await old.add("a", posted("Hi"))
    await old.sql("CREATE TABLE likes (id text REFERENCES turnstream_messages ON DELETE CASCADE)")
    await old.sql("INSERT INTO likes VALUES ('a1')")

    await old.migrate()

    assert await old.sql("SELECT * FROM likes") == [("a1",)]
    await old.sql("DELETE FROM turnstream_conversations")
    assert await old.sql("SELECT * FROM likes") == []


async def test_new_processes_and_a_host_apps_reads_do_not_refuse_the_upgrade(old, urls):
    """A process that starts while the database is away is not stopped by the old schema."""

    async def report():
        await old.sql("SELECT count(*) FROM turnstream_messages")

    settings = Settings(redis_url=urls[0], database_url=urls[1])
    async with (
        open_backend(settings) as waiting,
        open_backend(settings) as backend,
        Replica(waiting).running(),
        run_worker(waiting, {"new": Scripted("new")}),
        background(every(0.05, report)),
    ):
        await upgrade(backend)

    assert await old.do(migrate.version) == migrate.LATEST


@on_postgresql
async def test_a_view_on_a_column_that_moves_is_named(old):
    await old.sql("CREATE VIEW report AS SELECT status FROM turnstream_messages")

    with pytest.raises(SetupError, match="view report depends on column status"):
        await old.migrate()


@pytest.fixture
def role(postgres, urls):
    """`role()` makes a user, and returns its name and its URL."""

    def make():
        name = f"User {secrets.token_hex(4)}"
        postgres.sql(f'CREATE ROLE "{name}" LOGIN')
        return f'"{name}"', urls[1].replace("postgres@", f"{name.replace(' ', '%20')}@")

    return make


@on_postgresql
async def test_limited_users_get_their_rights_on_the_new_tables(old, role):
    (app, url), (analyst, _) = role(), role()
    await old.sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {app}")
    await old.sql(f"GRANT SELECT ON turnstream_messages TO {analyst}")

    await old.migrate()

    async with open_backend(Settings(database_url=url)) as backend:
        await backend.db.run(rights.try_writing)
    cases = [("turns", "SELECT", True), ("turns", "DELETE", False), ("secrets", "SELECT", False)]
    for table, right, has in cases:
        asked = f"SELECT has_table_privilege('{analyst[1:-1]}', 'turnstream_{table}', '{right}')"
        assert await old.sql(asked) == [(has,)]


@on_postgresql
async def test_another_users_reads_refuse_the_upgrade_and_its_other_work_does_not(
    old, role, monkeypatch
):
    """PostgreSQL hides their text from the tables' owner, who has no Redis to ask either."""
    monkeypatch.setattr(old_processes, "ROUND_S", 1)
    owner, url = role()
    await old.sql(f"GRANT CREATE ON SCHEMA public TO {owner}")
    for (table,) in await old.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        await old.sql(f"ALTER TABLE {table} OWNER TO {owner}")

    async def upgrade_beside(query):
        done = asyncio.Event()

        async def repeat():
            while not done.is_set():
                await old.sql(query)

        async with open_backend(Settings(database_url=url)) as backend:
            reader = asyncio.create_task(repeat())
            try:
                await upgrade(backend)
            finally:
                done.set()
                await reader

    with pytest.raises(SetupError, match="it reads the messages as postgres"):
        await upgrade_beside("SELECT turnstream_messages.unfinished FROM turnstream_messages")
    await upgrade_beside("SELECT pg_sleep(0.01)")

    assert await old.do(migrate.version) == migrate.LATEST
