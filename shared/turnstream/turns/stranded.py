"""Ends the turns that cannot run because Redis rejects the queue's commands.

An outage passes, so turns wait it out. A rejection lasts until someone mends an ACL or a bug, and
Redis, which keeps the time that a turn has waited, cannot tell when it has been too long.
"""

import logging
import time

from turnstream.backend import Backend
from turnstream.store import turns
from turnstream.turns import endings

logger = logging.getLogger(__name__)

MENDED_S = 60
"""After this long with no rejection, the next one starts every turn's wait anew."""


async def fail(backend: Backend, turn_id: str) -> None:
    logger.error("turn %s: it cannot be run, because Redis rejected its job", turn_id)
    await endings.settle(backend, turn_id, "error", "The turn could not be run.")


class Stranded:
    """Gives each turn all the time that it would have had, since other processes may be well."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._seen_at: dict[tuple[str, bool], float] = {}
        self._swept_at = -float("inf")

    async def sweep(self) -> None:
        """Call this in place of each round of the rescuer that Redis has rejected."""
        runnable, now = await self._backend.db.run(turns.runnable), time.monotonic()
        known = self._seen_at if now - self._swept_at < MENDED_S else {}
        keys = [(job.turn_id, held) for job, held, _ in runnable]
        self._seen_at, self._swept_at = {key: known.get(key, now) for key in keys}, now
        settings = self._backend.settings
        for (turn_id, held), seen_at in self._seen_at.items():
            # A live worker ends its own turn at the turn's time limit.
            if now - seen_at > settings.queue_timeout_s + held * settings.turn_timeout_s:
                await fail(self._backend, turn_id)
