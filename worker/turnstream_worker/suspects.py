"""Finding the turn that kills its workers, among turns that were only beside it.

A turn that has been on two dying workers is a suspect. A worker runs its suspects in groups that
shrink with each further crash, so innocent ones finish many at a time, while a turn that kills
every worker is left with ever fewer neighbours. A turn is given up after a crash in which it was
the only suspect running on its worker.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, field
from typing import Any

from turnstream.errors import Unavailable
from turnstream.redis.queue import Queue
from turnstream.runtime.outage import retry_outages

SUSPECT_CRASHES = 2
MAX_CRASHES = 5
"""A turn ends at this many, even if Redis has lost the record that it ran alone."""
FEW, FEW_S = 4, 15
"""So few suspects run one at a time, for so long. That finds the cause with one more crash."""
GATHER_S = 0.1
"""How long the turns of one takeover get to arrive, so that they start in order."""


@dataclass(order=True)
class Suspect:
    """Fewer crashes go first, since they run in larger groups. Then older, as ids start so."""

    crashes: int
    turn_id: str
    has_waited: bool = field(default=False, compare=False)
    """For `FEW_S`."""
    called: asyncio.Event = field(default_factory=asyncio.Event, compare=False)

    def group_size(self, suspects: int) -> int:
        """The most that may run while this one does, on a worker that has so many suspects."""
        if self.crashes >= MAX_CRASHES - 1 or (suspects <= FEW and not self.has_waited):
            return 1
        return max(64 if self.crashes == SUSPECT_CRASHES else 8, suspects // 8)


def next_to_run(suspects: Collection[Suspect]) -> list[Suspect]:
    """Those that wait and may start now."""
    running = [suspect for suspect in suspects if suspect.called.is_set()]
    size = min((suspect.group_size(len(suspects)) for suspect in running), default=len(suspects))
    starting: list[Suspect] = []
    for suspect in sorted(suspect for suspect in suspects if not suspect.called.is_set()):
        size = min(size, suspect.group_size(len(suspects)))
        if len(running) + len(starting) >= size:
            break
        starting.append(suspect)
    return starting


class Suspects:
    def __init__(self, queue: Queue, patience_s: float) -> None:
        """A suspect that has waited for `patience_s` runs, whatever else does."""
        self._queue = queue
        self._patience_s = patience_s
        self._here: dict[str, Suspect] = {}
        self._marked: Suspect | None = None
        self._marking = asyncio.Lock()

    async def is_guilty(self, turn_id: str, crashes: int) -> bool:
        if crashes >= MAX_CRASHES:
            return True
        return await retry_outages(lambda: self._queue.ran_alone_at(turn_id)) == crashes - 1

    @contextlib.asynccontextmanager
    async def wait_in_line(
        self, turn_id: str, crashes: int, ending: asyncio.Future[Any]
    ) -> AsyncIterator[None]:
        """Enters once the turn may run, which it may until the block ends, or at its `ending`."""
        loop = asyncio.get_running_loop()
        self._here[turn_id] = suspect = Suspect(crashes, turn_id)

        def hurry() -> None:
            suspect.has_waited = True
            self._call_next()

        timers = [
            loop.call_later(GATHER_S, self._call_next),
            loop.call_later(FEW_S, hurry),
            loop.call_later(self._patience_s, suspect.called.set),
        ]
        ending.add_done_callback(lambda _: suspect.called.set())
        try:
            await suspect.called.wait()
            if not ending.done():
                await retry_outages(self._mark)
            yield
        finally:
            for timer in timers:
                timer.cancel()
            del self._here[turn_id]
            self._call_next()
        with contextlib.suppress(Unavailable):  # a missing mark costs only a further crash
            await self._mark()

    def _call_next(self) -> None:
        for suspect in next_to_run(self._here.values()):
            suspect.called.set()

    async def _mark(self) -> None:
        """Keep in Redis which suspect runs alone, if one does, for whoever takes it over."""
        async with self._marking:
            running = [suspect for suspect in self._here.values() if suspect.called.is_set()]
            alone = running[0] if len(running) == 1 else None
            if self._marked and self._marked is not alone:
                await self._queue.mark_alone(self._marked.turn_id, None)
            # Before the write, which may land even if its reply is lost.
            self._marked = alone
            if alone:
                await self._queue.mark_alone(alone.turn_id, alone.crashes)
