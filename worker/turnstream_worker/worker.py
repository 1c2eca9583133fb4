"""A worker claims jobs while it has room, keeps their leases, and runs an attempt for each."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass
from typing import Any

from turnstream import Agent
from turnstream.backend import Backend
from turnstream.errors import Rejected, Unavailable
from turnstream.ops import metrics
from turnstream.ops.operator_log import current_turn
from turnstream.protocol.jobs import Job
from turnstream.protocol.message import new_id
from turnstream.redis.client import TIMEOUT_S
from turnstream.redis.queue import CANCEL_CHANNEL, arq_jobs
from turnstream.runtime import threads
from turnstream.runtime.outage import retry_outages
from turnstream.runtime.tasks import Tasks, turn_tasks
from turnstream.store import messages, turns
from turnstream.store.turns import Claim
from turnstream.turns import endings, stranded
from turnstream.turns.machine import Ending
from turnstream_worker.attempt import Attempt
from turnstream_worker.leases import Leases
from turnstream_worker.memory import Memory
from turnstream_worker.slots import Slots
from turnstream_worker.suspects import SUSPECT_CRASHES, Suspects
from turnstream_worker.writer import Writer

logger = logging.getLogger(__name__)

POLL_S = 0.2
"""A new job wakes a worker. This is how soon it notices a lapsed lease."""
CROWDED_POLL_S = 0.05
"""A worker with no room for some owner polls, because that owner's jobs would keep waking it."""
REJECTED_PAUSE_S = 1
REJECTED_S = 30
"""A worker with no turns exits once Redis has rejected its claims for this long."""
CLAIM_BATCH = 32
HEAD_START_S = 0.005
"""New turns get going before the worker looks for more, which it then takes together."""
_NO_CRASH, _ANY_CRASHES = 1, 2**30


@dataclass
class _Held:
    attempt: Attempt
    tasks: Tasks
    again: bool = False


class Worker:
    def __init__(self, backend: Backend, agents: Mapping[str, Agent]) -> None:
        self.id = new_id()
        self.agents = agents
        self.running = 0
        self._held: dict[str, _Held] = {}
        metrics.RUNNING.set_function(lambda: self.running)
        self._backend = backend
        self._tasks = Tasks()
        self._runner = arq_jobs.Runner(backend.redis, self._run_turn)
        self._writer = Writer(backend, self._tasks)
        self._leases = Leases(backend, self.id, self._on_renewal)
        self._suspects = Suspects(backend.queue, backend.settings.queue_timeout_s)
        self._slots = Slots(backend.settings.worker_concurrency)
        self._memory = Memory(backend.settings.worker_memory_bytes)
        self._turn_left = asyncio.Event()
        self._claiming = True

    def duties(self) -> list[Coroutine[Any, Any, None]]:
        """Each runs until it is cancelled. Call `leave` before that."""
        cancels = self._backend.redis.listen(CANCEL_CHANNEL, self._on_cancel, lambda: None)
        return [self._writer.run(), self._leases.run(), self._slots.watch(), cancels, self.main()]

    async def main(self) -> None:
        claimed_at = time.monotonic()
        while self._claiming:
            try:
                await self._claim_jobs()
            except Rejected:
                if time.monotonic() - claimed_at > REJECTED_S and not self._held:
                    raise
                await asyncio.sleep(REJECTED_PAUSE_S)
                continue
            except Unavailable:
                await asyncio.sleep(POLL_S)
            claimed_at = time.monotonic()
        await asyncio.Future()

    async def leave(self) -> None:
        """Hand over or interrupt every turn at once, and cancel whatever is left."""
        try:
            await self.drain(0, 0)
        finally:
            await self._tasks.cancel()

    async def drain(self, finish_s: float, grace_s: float) -> None:
        """Claim no more, and return once no turn is left here.

        Turns get `finish_s` to end. Then those that can recover go to other workers, and the
        rest are interrupted only at `grace_s`.
        """
        self._claiming = False
        await self._until_idle(min(finish_s, grace_s))
        for held in self._held.values():
            if held.attempt.agent.recovery != "interrupt":
                held.attempt.leave_soon()
        await self._until_idle(grace_s - finish_s)
        for held in self._held.values():
            held.attempt.end(Ending.SHUTDOWN)
        await self._until_idle(2 * TIMEOUT_S)

    async def _until_idle(self, timeout_s: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self.running or self._held:
                    self._turn_left.clear()
                    await self._turn_left.wait()

    async def _claim_jobs(self) -> None:
        queue, names, room = self._backend.queue, list(self.agents), self._slots.room()
        if not (batch := min(room.free, CLAIM_BATCH)):
            await self._slots.freed()
            return
        crowded = self._slots.is_crowded()
        claimed = await queue.claim(self.id, names, batch, room)
        for job, lapsed in claimed:
            if job.turn_id in self._held:  # our own lease had lapsed, or Redis had forgotten it
                continue
            if self._claiming:
                self._start(job, lapsed)
            else:
                await queue.finish(self.id, job, again=True)
        if len(claimed) < batch:
            crowded = crowded or self._slots.is_crowded()
            if claimed:
                await asyncio.sleep(HEAD_START_S)
            if crowded:
                await self._slots.freed(CROWDED_POLL_S)
            else:
                await queue.wait(names, POLL_S)

    def _start(self, job: Job, lapsed: bool) -> None:
        agent, tasks = self.agents[job.agent], Tasks(self._tasks)
        attempt = Attempt(self._backend, self._writer, tasks, agent, job, lapsed)
        self._slots.take(job.owner_tag)
        # Listed before the SQL claim, so a stop is on the claimed row or is heard here.
        self._held[job.turn_id] = held = _Held(attempt, tasks)
        self._leases.add(job)
        self._tasks.start(self._run_job(held))

    async def _run_job(self, held: _Held) -> None:
        job = held.attempt.job
        current_turn.set(job.turn_id)
        turn_tasks.set(held.tasks)
        self.running += 1
        try:
            try:
                await self._runner.run(job.turn_id)
            except Rejected:  # as each new claim of it would be
                await stranded.fail(self._backend, job.turn_id)
                return
            finally:
                # Before it goes back to its queue, from where it may be ours again at once.
                del self._held[job.turn_id]
                self._leases.remove(job)
            await self._backend.queue.finish(self.id, job, again=held.again)
        except Unavailable:
            pass  # the lease lapses, and the job is claimed anew
        finally:
            self.running -= 1
            self._turn_left.set()
            await self._slots.release(job, held.tasks)

    async def _run_turn(self, turn_id: str) -> None:
        held = self._held[turn_id]
        try:
            await self._claim_and_run(held)
        except Exception:
            # Not an outage and not the agent's doing, so every later attempt would meet it too.
            logger.exception("turn %s: it cannot be run", turn_id)
            held.attempt.end(Ending.SUPERSEDED)
            await retry_outages(
                lambda: endings.settle(
                    self._backend, turn_id, "error", "The turn could not be run."
                )
            )

    async def _claim_and_run(self, held: _Held) -> None:
        attempt, turn_id, db = held.attempt, held.attempt.job.turn_id, self._backend.db
        if not attempt.lapsed:
            if claim := await retry_outages(lambda: db.run(turns.claim, attempt.hold, _NO_CRASH)):
                await self._run_claimed(held, claim)
                return
            # Redis may have forgotten a live worker's claim. That worker will renew its lease,
            # and if it is dead after all, the rescuer will make one that lapses.
            row = await retry_outages(lambda: db.run(messages.by_id, turn_id))
            if not row or row.status != "queued":
                return
        limit = _ANY_CRASHES if attempt.agent.recovery == "interrupt" else SUSPECT_CRASHES
        if claim := await retry_outages(lambda: db.run(turns.claim, attempt.hold, limit)):
            await self._run_claimed(held, claim)
        elif (crashes := await retry_outages(lambda: db.run(turns.crashes, turn_id))) is not None:
            await self._run_suspect(held, max(crashes, SUSPECT_CRASHES))

    async def _run_suspect(self, held: _Held, crashes: int) -> None:
        """It is claimed only once its time has come, so waiting cannot cost it a crash."""
        attempt, turn_id, db = held.attempt, held.attempt.job.turn_id, self._backend.db
        if await self._suspects.is_guilty(turn_id, crashes):
            attempt.end(Ending.CRASHED)
        async with self._suspects.wait_in_line(turn_id, crashes, attempt.ending):
            if not self._claiming:
                held.again = True
            elif claim := await retry_outages(
                lambda: db.run(turns.claim, attempt.hold, crashes + 1)
            ):
                await self._run_claimed(held, claim)

    async def _run_claimed(self, held: _Held, claim: Claim) -> None:
        threads.current_owner.set(claim.owner)
        held.again = await held.attempt.run(claim, self._memory)

    def _on_cancel(self, turn: bytes) -> None:
        if held := self._held.get(turn.decode()):
            held.attempt.end(Ending.STOPPED)

    def _on_renewal(self, stopped: list[bytes], doubtful: list[bytes]) -> None:
        for turn in stopped:
            self._on_cancel(turn)
        for turn in doubtful:
            if held := self._held.get(turn.decode()):
                held.attempt.mark_broken()
