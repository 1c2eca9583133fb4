"""One writer for each worker: the events of all its turns go to Redis together."""

import asyncio
import contextlib
import time

from turnstream.backend import Backend
from turnstream.errors import Unavailable
from turnstream.redis.log.budget import LogBudget
from turnstream.runtime.tasks import Tasks, background, every
from turnstream_worker.holds import Holds
from turnstream_worker.turn_log import Flush, TurnLog

LINGER_PER_TURN_S = 40e-6
MAX_LINGER_S = 0.005
MAX_FLUSH_BYTES = 2**20
COUNT_EVERY_BYTES = 16 * 1024
"""A running turn's log is counted against the budget in steps of this size."""
SETTLE_S = 0.5


class Writer:
    """An idle writer flushes at once. A busy one lingers, so that each flush carries more."""

    def __init__(self, backend: Backend, tasks: Tasks) -> None:
        self.tasks = tasks
        self.holds = Holds(backend, tasks)
        self._log = backend.log
        self._budget = LogBudget(backend.redis, backend.log, backend.settings)
        self._open: dict[bytes, TurnLog] = {}
        self._dirty: list[TurnLog] = []
        self._wanted = asyncio.Event()

    def add(self, log: TurnLog) -> None:
        self._open[log.turn] = log

    def remove(self, log: TurnLog) -> None:
        if self._open.get(log.turn) is log:
            del self._open[log.turn]
        self._budget.count(log.turn, log.uncounted_bytes, running=False)

    def schedule(self, log: TurnLog) -> None:
        if not self._dirty:
            self._wanted.set()
        self._dirty.append(log)

    async def discard(self, log: TurnLog) -> None:
        with contextlib.suppress(Unavailable):  # its next opening is refused, and asks again
            await self._log.delete([log.turn.decode()])

    async def run(self) -> None:
        asks = self._log.hear_asks_to_restate(self._restate)
        async with background(asks, every(SETTLE_S, self._budget.settle)):
            while True:
                await self._wanted.wait()
                began = time.monotonic()
                await self._flush()
                if self._budget.unsettled_bytes > MAX_FLUSH_BYTES:
                    await self._budget.settle()
                linger_s = min(len(self._open) * LINGER_PER_TURN_S, MAX_LINGER_S)
                if (left_s := began + linger_s - time.monotonic()) > 0.001:
                    await asyncio.sleep(left_s)

    def _restate(self, turn: bytes) -> None:
        if log := self._open.get(turn):
            log.restate()

    async def _flush(self) -> None:
        batch, lines, size = [], [], 0
        for log in self._dirty:
            batch.append(log)
            lines.append(taken := log.take())
            size += len(taken)
            log.uncounted_bytes += len(taken)
            if log.uncounted_bytes > COUNT_EVERY_BYTES:
                self._budget.count(log.turn, log.uncounted_bytes, running=True)
                log.uncounted_bytes = 0
            if size > MAX_FLUSH_BYTES:
                break
        del self._dirty[: len(batch)]
        if not self._dirty:
            self._wanted.clear()
        try:
            refused = await self._log.append(b"".join(lines))
        except Unavailable:
            for log in batch:
                log.flushed(Flush.UNKNOWN)
            return
        landed = Flush.LANDED
        for log in batch:
            log.flushed(Flush.REFUSED if log.turn in refused else landed)
