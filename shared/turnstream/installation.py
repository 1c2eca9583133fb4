"""Keeps two installations from sharing a Redis prefix.

Each one's workers would take the other's jobs, find no such turn in their database, and drop them.
So every process keeps a short-lived key in Redis that says which database it writes to. The key
lapses within seconds of its last process, which lets a database be restored, moved or failed over.
"""

import asyncio
import logging
import os
import socket
import time

import sqlalchemy as sa

from turnstream.errors import SetupError
from turnstream.redis.client import Redis, Script
from turnstream.runtime.tasks import every
from turnstream.store.database import Database, is_postgresql

logger = logging.getLogger(__name__)

RENEW_S = 1.5
LASTS_S = 5
POLL_S = 0.5

_TAKE = Script("installation")
# The server's start tells a copy of a database from its original, which no stored id could.
_IDENTITY = sa.text(
    "SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_database(),"
    " to_regclass('turnstream_version')::oid), current_database()"
    " WHERE current_setting('transaction_read_only') = 'off'"
)


async def take_prefix(db: Database, redis: Redis) -> None:
    """Raises `SetupError` if a process with another database goes on renewing the key."""
    rival, rival_since = None, 0.0
    while identity := await db.run(_identify):
        mark, name = identity
        described = f"on {socket.gethostname()} with the database {name}"
        asked_at = time.monotonic()
        holder = await redis.run(_TAKE, mark.encode().hex(), described, LASTS_S * 1000)
        if not holder:
            return
        if holder[0] != rival:
            rival, rival_since = holder[0], time.monotonic()
        elif asked_at - rival_since > LASTS_S + POLL_S:
            raise SetupError(
                f"Another installation uses the Redis prefix {redis.prefix!r}: a process "
                f"{holder[1].decode()}, which is not this one's. Give each installation its own "
                "TURNSTREAM_REDIS_PREFIX, or give both the same TURNSTREAM_DATABASE_URL."
            )
        await asyncio.sleep(POLL_S)


async def keep_prefix(db: Database, redis: Redis) -> None:
    """Two may have started while Redis was away. Neither exits, since either may have the users."""

    async def renew() -> None:
        try:
            await take_prefix(db, redis)
        except SetupError as error:
            logger.error("%s", error)

    await every(RENEW_S, renew)


def _identify(db: sa.Connection) -> tuple[str, str] | None:
    """A mark that is the same by any route to this database, and its name. None if read-only."""
    if is_postgresql(db):
        row = db.execute(_IDENTITY).first()
        return None if row is None else (row[0], row[1])
    path = db.exec_driver_sql("PRAGMA database_list").one().file
    return (str(os.stat(path).st_ino), path) if path else None
