"""The upgrade from schema 0001, on a large database."""

import asyncio
import contextlib
import json
import resource
import shutil
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path

import sqlalchemy as sa

from bench.lab import Lab
from bench.results import Figure
from bench.system import System
from tests.harness import first_schema
from tests.harness.cluster import TURNSTREAM, environment
from tests.harness.processes import Process
from turnstream.backend import open_backend
from turnstream.settings import Settings

LENGTH = 20
"""Messages in a conversation. Every other one is a turn, and one of those has a tool call."""
FILE_EVERY = 1000
FILE_BYTES = 150_000

NUMBERS = (
    "WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {})"
)
ID = "'01900000-0000-7000-8000-' || CAST(100000000000 + {} AS text)"
TIME = "'2026-01-02 03:04:05.000000'"
CONVERSATIONS = f"""
INSERT INTO turnstream_conversations (id, owner, title, last_position, created_at, updated_at)
SELECT {ID.format("n")}, 'owner' || n % 500, 'Topic ' || n, {LENGTH}, {TIME}, {TIME} FROM numbers
"""
MESSAGES = f"""
INSERT INTO turnstream_messages (
    id, conversation_id, position, owner, role, status, created_at, updated_at, parts,
    agent_id, request_hash, request, cursor, stop_reason, usage, attempt
)
SELECT {ID.format("n")}, {ID.format(f"n / {LENGTH}")}, n % {LENGTH} + 1,
    'owner' || n / {LENGTH} % 500, CASE n % 2 WHEN 0 THEN 'user' ELSE 'assistant' END, 'complete',
    {TIME}, {TIME},
    CASE WHEN n % {FILE_EVERY} = 0 THEN replace(:photo, '#', CAST(100000000000 + n AS text))
        WHEN n % 2 = 0 THEN :prompt WHEN n % {LENGTH} = 1 THEN :with_call ELSE :reply END,
    agent_id, request_hash, request, cursor, stop_reason, usage, n % 2
FROM numbers LEFT JOIN (
    SELECT 'echo' AS agent_id, '{"f" * 64}' AS request_hash, CAST(:request AS text) AS request,
        '1-99' AS cursor, 'end_turn' AS stop_reason, CAST(:usage AS text) AS usage
) AS turn ON n % 2 = 1
"""
CALLS = """
INSERT INTO turnstream_tool_calls (turn_id, id, started, result)
SELECT id, 'call', TRUE, :result FROM turnstream_messages WHERE position = 2
"""


def _fill(db: sa.Connection, messages: int) -> None:
    def words(count: int) -> dict[str, str]:
        return {"type": "text", "text": "Some ordinary words. " * count}

    call = {"type": "tool", "id": "call", "name": "find", "args": {}, "preview": "Found."}
    url = "data:image/png;base64,#" + "A" * (FILE_BYTES // 3 * 4 - 12)
    values = {
        "prompt": [words(5)],
        "reply": [words(30)],
        "with_call": [call, words(30)],
        "photo": [words(5), {"type": "file", "mediaType": "image/png", "url": url}],
        "request": {"context": {}, "claims": {}, "notes": {}, "trace": {}},
        "usage": {"input": 900, "output": 150, "cacheRead": 0, "cacheWrite": 0, "total": 1050},
    }
    texts = {name: json.dumps(value, separators=(",", ":")) for name, value in values.items()}
    first_schema.create(db)
    db.execute(sa.text(NUMBERS.format(messages // LENGTH - 1) + CONVERSATIONS))
    db.execute(sa.text(NUMBERS.format(messages - 1) + MESSAGES), texts)
    db.execute(sa.text(CALLS), {"result": "Found. " * 140})


def _bytes_of(paths: Iterable[Path]) -> int:
    total = 0
    for path in paths:
        with contextlib.suppress(OSError):
            total += path.stat().st_size
    return total


def _unnamed_files(pid: int) -> Iterator[Path]:
    """SQLite's temporary files have no name, and only their process shows them."""
    with contextlib.suppress(OSError):
        for path in Path(f"/proc/{pid}/fd").iterdir():
            if str(path.readlink()).endswith("(deleted)"):
                yield path


def _peak_memory(pid: int) -> int:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM"):
                return 1024 * int(line.split()[1])
    return 0


async def _migrate(lab: Lab, url: str, *folders: Path) -> dict[str, float]:
    """`folders` hold the database's files."""
    server = System("PostgreSQL", [], {"server": [lab.postgres]})

    def cpu_s() -> float:
        return server.cpu_s()["server"] + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def stored() -> int:
        return _bytes_of(path for folder in folders for path in folder.rglob("*"))

    before = most = stored()
    memory, began, cpu_before, folder = 0, time.monotonic(), cpu_s(), lab.new_folder()
    with lab.server_core():
        env = environment(database_url=url)
        run = Process([*TURNSTREAM, "migrate"], folder / "log", env=env, cwd=folder).spawn()
    try:
        while run.alive:
            memory = max(memory, _peak_memory(run.pid))
            most = max(most, stored() + _bytes_of(_unnamed_files(run.pid)))
            await asyncio.sleep(0.2)
    finally:
        run.kill()
    if run.popen.returncode:
        raise RuntimeError(run.output)
    return {
        "Time, s": time.monotonic() - began,
        "CPU of the command and the server, s": cpu_s() - cpu_before,
        "Peak memory of the command, MB": memory / 1e6,
        "Disk before, MB": before / 1e6,
        "Disk at most, MB": most / 1e6,
        "Disk after, MB": stored() / 1e6,
    }


async def migration(lab: Lab) -> AsyncIterator[Figure]:
    """`turnstream migrate` on a million messages of version 0.1.0: time, memory and disk."""
    folder, sql = lab.new_folder(), lab.postgres.sql
    on_sqlite, on_postgresql = f"sqlite:///{folder}/old.db", lab.postgres.new_database()
    for url in on_sqlite, on_postgresql:
        async with open_backend(Settings(database_url=url)) as backend:
            await backend.db.transact_at_length(lambda db: _fill(db, lab.size(1_000_000, 2000)))
    for statement in "VACUUM ANALYZE", "CHECKPOINT":
        sql(statement, on_postgresql)

    base, log_start = lab.postgres.folder / "data" / "base", sql("SELECT pg_current_wal_lsn()")
    oid = sql("SELECT oid FROM pg_database WHERE datname = current_catalog", on_postgresql)
    figures = await _migrate(lab, on_postgresql, base / oid, base / "pgsql_tmp")
    figures["WAL written, MB"] = int(sql(f"SELECT pg_current_wal_lsn() - '{log_start}'")) / 1e6
    lab.postgres.drop(on_postgresql)
    for row, value in figures.items():
        yield Figure(row, "PostgreSQL", value)
    for row, value in (await _migrate(lab, on_sqlite, folder)).items():
        yield Figure(row, "SQLite", value)
    shutil.rmtree(folder)
