"""Keeps `turnstream dev` with an in-process Redis away from a database that others use.

Their leases are in a Redis that it cannot see, so it would take their running turns for abandoned.
"""

import contextlib
import fcntl
from collections.abc import AsyncIterator

import sqlalchemy as sa

from turnstream.backend import Backend
from turnstream.errors import SetupError
from turnstream.store.database import is_postgresql
from turnstream_cli import heartbeats

IN_USE = (
    "{who}, and with no Redis in common each would interrupt the other's turns. "
    "Set another TURNSTREAM_DATABASE_URL, or the same TURNSTREAM_REDIS_URL for both."
)


@contextlib.asynccontextmanager
async def of_database(backend: Backend) -> AsyncIterator[None]:
    if backend.settings.redis_url:
        yield
    elif path := await backend.db.run(_sqlite_file):
        with open(f"{path}.lock", "w") as lock:
            try:
                # Unlike `flock`, this ends with the process even if an agent has forked.
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                who = f"Another `turnstream dev` uses {path}"
                raise SetupError(IN_USE.format(who=who)) from None
            yield
    else:
        if host := await heartbeats.live_worker(backend.db):
            raise SetupError(IN_USE.format(who=f"A worker on {host} uses this database"))
        yield


def _sqlite_file(db: sa.Connection) -> str | None:
    return None if is_postgresql(db) else db.exec_driver_sql("PRAGMA database_list").one().file
