"""Tells a live worker from one that was killed a moment ago."""

import asyncio
import logging
import time
from datetime import datetime

import sqlalchemy as sa

from turnstream.store import migrate, workers
from turnstream.store.database import Database

logger = logging.getLogger(__name__)

POLL_S = 0.25
LAPSE_S = 3 * workers.HEARTBEAT_S


async def live_worker(db: Database) -> str | None:
    """A live worker's host. A killed one counts as up for a while, so this awaits a heartbeat."""
    beats = first = await db.run(_heartbeats)
    if beats:
        logger.info("A worker has just used this database. Waiting to see whether it is gone.")
    deadline = time.monotonic() + LAPSE_S  # in case the dead worker's clock was ahead of ours
    while beats and time.monotonic() < deadline:
        await asyncio.sleep(POLL_S)
        beats = await db.run(_heartbeats)
        if new := beats - first:
            return min(new)[0]
    return None


def _heartbeats(db: sa.Connection) -> set[tuple[str, datetime]]:
    known = workers.known(db) if migrate.version(db) else []
    return {(worker.host, worker.seen_at) for worker in known if worker.is_up}
