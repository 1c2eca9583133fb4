"""One writer for each worker: the events of all its turns go to Redis together."""

import asyncio
import contextlib
import math
import time

from turnstream.backend import Backend
from turnstream.errors import Unavailable
from turnstream.redis.log.budget import LogBudget
from turnstream.runtime.tasks import Tasks, background, every
from turnstream_worker.holds import Holds
from turnstream_worker.turn_log import Flush, TurnLog

LINGER_PER_TURN_S = 150e-6
MAX_LINGER_S = 0.025
SHORTEST_TIMER_S = 0.001
MAX_FLUSH_BYTES = 2**20
COUNT_EVERY_BYTES = 16 * 1024
"""A running turn's log is counted against the budget in steps of this size."""
SETTLE_S = 0.5


class Writer:
    """Flushes at once when idle, and lingers between flushes when it has many turns.

    While it lingers, a turn's deltas merge into one entry. From here to the viewer's socket, an
    entry costs nearly the same however many tokens it has. A log that someone is waiting for, as
    at a turn's first token and at its end, can `hurry`: it is then flushed ahead of the others.
    """

    def __init__(self, backend: Backend, tasks: Tasks) -> None:
        self.tasks = tasks
        self.holds = Holds(backend, tasks)
        self._log = backend.log
        self._budget = LogBudget(backend.redis, backend.log, backend.settings)
        self._open: dict[bytes, TurnLog] = {}
        self._dirty: dict[TurnLog, None] = {}
        """The logs that have entries to flush, in the order in which they asked."""
        self._hurried: dict[TurnLog, None] = {}
        self._emptied_at = -math.inf
        """When a flush last left no log behind. The linger is counted from then."""
        self._wake = asyncio.Event()

    def add(self, log: TurnLog) -> None:
        self._open[log.turn] = log

    def remove(self, log: TurnLog) -> None:
        if self._open.get(log.turn) is log:
            del self._open[log.turn]
        self._budget.count(log.turn, log.uncounted_bytes, running=False)

    def schedule(self, log: TurnLog) -> None:
        if not self._dirty:
            self._wake.set()
        self._dirty[log] = None

    def hurry(self, log: TurnLog) -> None:
        """Flush a scheduled log without lingering."""
        if log in self._dirty:
            self._hurried[log] = None
            self._wake.set()

    async def discard(self, log: TurnLog) -> None:
        with contextlib.suppress(Unavailable):  # it is called again at the next refusal
            await self._log.delete([log.turn.decode()])

    async def run(self) -> None:
        asks = self._log.hear_asks_to_restate(self._restate)
        async with background(asks, every(SETTLE_S, self._budget.settle)):
            while True:
                await self._flush(self._take(await self._next_due()))
                if self._budget.unsettled_bytes > MAX_FLUSH_BYTES:
                    await self._budget.settle()

    async def _next_due(self) -> list[TurnLog]:
        """Wait until some logs are due: all of them after the linger, or else the hurried ones."""
        while True:
            linger_s = min(len(self._open) * LINGER_PER_TURN_S, MAX_LINGER_S)
            left_s = self._emptied_at + linger_s - time.monotonic()
            if self._dirty and left_s < SHORTEST_TIMER_S:
                return list(self._dirty)
            if self._hurried:
                return list(self._hurried)
            self._wake.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left_s if self._dirty else None):
                    await self._wake.wait()

    def _restate(self, turn: bytes) -> None:
        if log := self._open.get(turn):
            log.restate()

    def _take(self, logs: list[TurnLog]) -> dict[TurnLog, bytes]:
        """The lines of as many of these logs as fit in one flush."""
        batch, size = {}, 0
        for log in logs:
            del self._dirty[log]
            self._hurried.pop(log, None)
            batch[log] = taken = log.take()
            size += len(taken)
            log.uncounted_bytes += len(taken)
            if log.uncounted_bytes > COUNT_EVERY_BYTES:
                self._budget.count(log.turn, log.uncounted_bytes, running=True)
                log.uncounted_bytes = 0
            if size > MAX_FLUSH_BYTES:
                break
        if not self._dirty:
            self._emptied_at = time.monotonic()
        return batch

    async def _flush(self, batch: dict[TurnLog, bytes]) -> None:
        try:
            refused = await self._log.append(b"".join(batch.values()))
        except Unavailable:
            for log in batch:
                log.flushed(Flush.UNKNOWN)
            return
        landed = Flush.LANDED
        for log in batch:
            log.flushed(Flush.REFUSED if log.turn in refused else landed)
