"""Refuses to migrate from schema 0001 while a process of version 0.1.0 is alive.

Such a worker has a heartbeat. A replica has none, but even an idle one takes its turn at the
rescuer's round: it sets a key in Redis, and then reads the messages. So this watches for both.
Neither is done by newer processes, or by a host app.
"""

import asyncio
import contextlib
import logging
import time
from typing import NoReturn

import sqlalchemy as sa

from turnstream.backend import Backend
from turnstream.errors import SetupError, Unavailable
from turnstream.redis.client import Redis
from turnstream.store import migrate
from turnstream.store.database import is_postgresql, lock
from turnstream_cli import heartbeats

logger = logging.getLogger(__name__)

OLD_SCHEMA = "0001"
POLL_S = 0.05
ROUND_S = 4
"""A round comes every 3 s at most."""
PURGE_S = 62
"""Without Redis there are no rounds, but the purge still reads the messages every minute."""
OLD_COLUMN = "%turnstream_messages.unfinished%"

_OTHER_SESSIONS = (
    "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    " AND usename IS NOT NULL"
)
# PostgreSQL shows a session's query only to its own user.
_SEEMS_OLD = "(query LIKE :column OR query = '<insufficient privilege>')"
_RECENT_OLD_SESSION = sa.text(
    f"SELECT EXISTS (SELECT {_OTHER_SESSIONS} AND query LIKE :column"
    f" AND query_start > clock_timestamp() - interval '{PURGE_S} s')"
).bindparams(column=OLD_COLUMN)
_BLOCKED_OLD_SESSION = sa.text(
    f"SELECT pid, usename, host(client_addr) {_OTHER_SESSIONS} AND {_SEEMS_OLD} AND pid IN ("
    "SELECT pid FROM pg_locks WHERE NOT granted AND relation = to_regclass('turnstream_messages'))"
).bindparams(column=OLD_COLUMN)


def _refuse(sign: str) -> NoReturn:
    raise SetupError(
        f"A process of turnstream 0.1.0 is still running: {sign}. That version cannot use the new "
        "schema, so nothing was changed. Stop all its workers and API replicas, and any app that "
        "embeds it, then run this again."
    )


async def refuse_by_beats(backend: Backend) -> bool:
    """Watch the workers' heartbeats and the rescuer's key. Returns whether Redis answered."""
    if await backend.db.run(migrate.version) != OLD_SCHEMA:
        return False
    logger.info("Making sure that no process of turnstream 0.1.0 is running.")
    host, has_round = await asyncio.gather(heartbeats.live_worker(backend.db), _has_round(backend))
    # Another copy of this command may have finished meanwhile, and new workers may be up.
    if await backend.db.run(migrate.version) == OLD_SCHEMA:
        if host:
            _refuse(f"a worker on {host}")
        if has_round:
            _refuse(f"a replica or worker that uses the Redis prefix {backend.redis.prefix!r}")
    return has_round is not None


async def _has_round(backend: Backend) -> bool | None:
    """None if there is no Redis to ask."""
    if not backend.settings.redis_url:
        return None
    with contextlib.suppress(Unavailable):
        first, deadline = await _round_ends_at(backend.redis), time.monotonic() + ROUND_S
        while time.monotonic() < deadline:
            await asyncio.sleep(POLL_S)
            if await _round_ends_at(backend.redis) > max(first, 0):
                return True
        return False
    return None


async def _round_ends_at(redis: Redis) -> int:
    """Negative between rounds."""
    return int(await redis.call(redis.execute("PEXPIRETIME", f"{redis.prefix}rescuer")))


def refuse_by_queries(db: sa.Connection, redis_answered: bool) -> None:
    """Lock the messages, and see who comes to read them. Call it in the migration's transaction.

    Unlike a list of connections, this is true behind a pooler, and for one schema among several.
    """
    if not is_postgresql(db) or migrate.version(db) != OLD_SCHEMA:
        return
    db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    lock(db, "migrate")
    if migrate.version(db) != OLD_SCHEMA:
        return
    db.exec_driver_sql("LOCK TABLE turnstream_messages")
    deadline = time.monotonic() + ROUND_S
    while time.monotonic() < deadline or (not redis_answered and db.scalar(_RECENT_OLD_SESSION)):
        # A transaction keeps its first view of the sessions until it is told to forget it.
        db.exec_driver_sql(f"SELECT pg_sleep({POLL_S}), pg_stat_clear_snapshot()")
        if session := db.execute(_BLOCKED_OLD_SESSION).first():
            pid, user, address = session
            origin = f" from {address}" if address else ""
            _refuse(f"it reads the messages as {user}{origin}, in PostgreSQL's process {pid}")
