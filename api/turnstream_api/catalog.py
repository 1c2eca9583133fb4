"""The agents that workers have announced, and how long each one's queue is."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial

from turnstream.backend import Backend
from turnstream.errors import Refusal, Unavailable
from turnstream.runtime import shares
from turnstream.store import workers

FRESH_S = 2
FIRST_WORKER_S = 5
"""How long a request waits for the first worker ever, which may be starting beside this replica."""
_LAST_CHOICES = {"model": 1, "echo": 2}


class Catalog:
    def __init__(self, backend: Backend) -> None:
        self.agents: dict[str, str | None] = {}
        """Descriptions by name, the default agent first."""
        self.queue_lengths: dict[str, int] = {}
        self._backend = backend
        self._loaded_at = -float("inf")

    async def refresh(self, wanted: str | None = None) -> None:
        """Call this before `check`, which cannot wait."""
        stale = time.monotonic() - self._loaded_at > FRESH_S
        if stale or not self.agents or (wanted and wanted not in self.agents):
            await self._load()

    async def admission(self, owner: str, wanted: str | None) -> Callable[[str | None], str]:
        """A function, for use inside a transaction, that gives a new turn's agent or refuses it."""
        await self.refresh(wanted)
        queue, limit, full = self._backend.queue, self._backend.settings.max_queued, set()
        for agent, length in list(self.queue_lengths.items()):
            if not shares.has_room(limit, length, length):  # even for one who had them all
                with contextlib.suppress(Unavailable):
                    self.queue_lengths[agent] = length = await queue.length(agent)
                    if not shares.has_room(limit, length, await queue.length(agent, owner)):
                        full.add(agent)
        return partial(self._admit, full)

    async def _load(self) -> None:
        self._loaded_at = began = time.monotonic()
        while not (known := await self._backend.db.run(workers.known)):
            if time.monotonic() - began > FIRST_WORKER_S:
                raise Refusal(503, "no_worker", "No worker has started yet.", retry_after=5)
            await asyncio.sleep(0.1)
        known.sort(key=lambda w: (not w.is_up, _LAST_CHOICES.get(next(iter(w.agents)), 0)))
        agents: dict[str, str | None] = {}
        for worker in known:
            agents |= {name: about for name, about in worker.agents.items() if name not in agents}
        self.agents = agents

    def check(self, agent_id: str) -> None:
        if agent_id not in self.agents:
            raise Refusal(404, "agent_not_found")

    def _admit(self, full: set[str], wanted: str | None) -> str:
        agent = wanted or next(iter(self.agents))
        self.check(agent)
        if agent in full:
            raise Refusal(503, "queue_full", "Too many turns wait for a worker.", retry_after=5)
        return agent
