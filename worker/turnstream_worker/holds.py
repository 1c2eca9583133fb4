"""What a worker asks the database when it has to open a turn's log again."""

import asyncio
import enum
from collections.abc import Callable

from turnstream.backend import Backend
from turnstream.runtime.outage import retry_outages
from turnstream.runtime.tasks import Tasks, background, every
from turnstream.store import turns
from turnstream.store.turns import Hold

PROBE_S = 0.2
CHECK_S = 1.0
CHECK_BATCH = 1000


class Standing(enum.Enum):
    HELD = enum.auto()
    STOPPED = enum.auto()
    """Still held, and a stop is recorded."""
    SUPERSEDED = enum.auto()


Heed = Callable[[Standing], None]


def _standing(must_stop: bool | None) -> Standing:
    if must_stop is None:
        return Standing.SUPERSEDED
    return Standing.STOPPED if must_stop else Standing.HELD


class Holds:
    """While Redis takes no writes, one probe and one SQL read serve all of a worker's turns.

    The read is how a turn learns of a stop or a takeover, which Redis would otherwise tell it.
    """

    def __init__(self, backend: Backend, tasks: Tasks) -> None:
        self._backend = backend
        self._tasks = tasks
        self._waiting: dict[Hold, Heed] = {}
        self._outage: asyncio.Task[None] | None = None

    async def renumber(self, hold: Hold, heed: Heed) -> int | None:
        """A new attempt number, once Redis takes writes. None if the turn is someone else's."""
        if self._outage is None or self._outage.done():
            self._outage = self._tasks.start(self._until_writable())
        self._waiting[hold] = heed
        try:
            await asyncio.shield(self._outage)
        finally:
            del self._waiting[hold]
        answer = await retry_outages(lambda: self._backend.db.run(turns.renumber, hold))
        attempt, must_stop = answer or (None, None)
        heed(_standing(must_stop))
        return attempt

    async def _until_writable(self) -> None:
        # Beside the probe, because a probe into a network that drops everything takes seconds.
        async with background(self._keep_checking()):
            while not await self._backend.log.is_writable():
                await asyncio.sleep(PROBE_S)

    async def _keep_checking(self) -> None:
        await asyncio.sleep(PROBE_S)  # most often Redis is well, and the first probe ends this
        await every(CHECK_S, self._check)

    async def _check(self) -> None:
        waiting = list(self._waiting.items())
        for start in range(0, len(waiting), CHECK_BATCH):
            batch = waiting[start : start + CHECK_BATCH]
            turn_ids = [hold.turn_id for hold, _ in batch]
            held = await self._backend.db.run(turns.still_held, turn_ids)
            for hold, heed in batch:
                heed(_standing(held.get(hold)))
