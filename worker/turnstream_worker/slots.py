"""A worker's slots: which owners hold them, and what becomes of agents that will not end."""

import asyncio
import contextlib
import logging
from collections import Counter

from turnstream.protocol.jobs import Job
from turnstream.redis.queue import Room
from turnstream.runtime import shares
from turnstream.runtime.tasks import Broken, Tasks

logger = logging.getLogger(__name__)

CLEAN_UP_S = 30
"""How long an agent or a tool may run on after its turn, before it counts as stuck."""
SPARE = 100
"""So many turns' tasks may run on without a slot. Further ones keep theirs, which bounds them."""


class Slots:
    """Owners are given by their tags."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: Counter[str] = Counter()
        self._taken = self._lingering = self._stuck = 0
        self._freed = asyncio.Event()
        self._clogged = asyncio.Event()

    def room(self) -> Room:
        """What the next claim may take. `freed` waits for a change from this."""
        self._freed.clear()
        return Room(self._limit - self._taken, shares.reserve(self._limit), self._held)

    def is_crowded(self) -> bool:
        """Whether some owner may take no further slot."""
        if shares.has_room(self._limit, self._taken, self._taken):
            return False
        return not shares.has_room(self._limit, self._taken, max(self._held.values()))

    async def freed(self, timeout_s: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._freed.wait()

    def take(self, owner: str) -> None:
        self._taken += 1
        self._held[owner] += 1

    async def release(self, job: Job, tasks: Tasks) -> None:
        """Free the slot of a turn that has left, and see to it that the turn's tasks end."""
        keeps_slot = self._lingering >= SPARE
        if not keeps_slot:
            self._free(job.owner_tag)
        self._lingering += not keeps_slot
        try:
            if not await tasks.wait(CLEAN_UP_S):
                logger.error("the agent %s, or a tool of its, runs on after its turn", job.agent)
                await self._cancel_until_ended(tasks, keeps_slot)
        finally:
            self._lingering -= not keeps_slot
            if keeps_slot:
                self._free(job.owner_tag)

    async def watch(self) -> None:
        """A duty that ends when stuck tasks hold every slot outside the reserve."""
        await self._clogged.wait()
        logger.error("agents that will not end hold %d of %d slots", self._stuck, self._limit)
        raise Broken

    async def _cancel_until_ended(self, tasks: Tasks, keeps_slot: bool) -> None:
        if await tasks.cancel():
            return
        self._stuck += keeps_slot
        try:
            if not shares.has_room(self._limit, self._stuck, self._stuck):
                self._clogged.set()
            while not await tasks.wait(CLEAN_UP_S):
                await tasks.cancel()
        finally:
            self._stuck -= keeps_slot

    def _free(self, owner: str) -> None:
        self._taken -= 1
        self._held[owner] -= 1
        if not self._held[owner]:
            del self._held[owner]
        self._freed.set()
