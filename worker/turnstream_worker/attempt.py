"""One worker's go at a turn: the I/O around the turn's state machine."""

import asyncio
import contextlib
import logging
import time
from typing import Any

from opentelemetry import propagate, trace

from turnstream import Agent, AgentError, File, Turn
from turnstream.backend import Backend
from turnstream.files import made
from turnstream.ops import metrics
from turnstream.protocol import entry
from turnstream.protocol.events import Snapshot
from turnstream.protocol.jobs import Job
from turnstream.protocol.steps import Saved
from turnstream.runtime.outage import retry_outages
from turnstream.runtime.tasks import Tasks
from turnstream.store import inputs, messages, steps, turns
from turnstream.store.inputs import Waited
from turnstream.store.schema import now
from turnstream.store.turns import Change, Claim, Recorder
from turnstream.turns import endings, reading
from turnstream.turns.machine import Commit, Earlier, Ending, HandOver, Save, TurnMachine, Wait
from turnstream_worker.briefing import Briefing
from turnstream_worker.holds import Standing
from turnstream_worker.memory import Memory
from turnstream_worker.suspects import MAX_CRASHES
from turnstream_worker.turn_log import TurnLog
from turnstream_worker.writer import Writer

logger = logging.getLogger(__name__)
tracer = trace.get_tracer("turnstream")

LAST_FLUSH_S = 0.02
OUTPUTS_PER_FLUSH = 500
"""What an agent may yield before it must let a flush, and the other turns, go by. A snapshot
can be as large as the whole reply, so each one waits for its flush.
"""
SAVE_EVERY_S = 1
"""A Redis inside this process dies with it, so streamed output is then also saved this often."""


class Attempt:
    def __init__(
        self, backend: Backend, writer: Writer, tasks: Tasks, agent: Agent, job: Job, lapsed: bool
    ) -> None:
        self.agent = agent
        self.job = job
        self.hold = endings.new_hold(job.turn_id)
        self.ending: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        self.lapsed = lapsed
        """Only a lapsed lease entitles a worker to take a turn from another."""
        self._backend = backend
        self._writer = writer
        self._tasks = tasks
        self._machine = TurnMachine(agent.recovery)
        self._log: TurnLog | None = None
        self._generating: asyncio.Task[None] | None = None
        self._saving: asyncio.Task[None] | None = None
        """The latest write of a step. Each waits for the one before it."""

    def end(self, reason: Ending) -> None:
        self._machine.end(reason)
        self._follow_machine()

    def leave_soon(self) -> None:
        self._machine.leave_soon()
        self._follow_machine()

    def mark_broken(self) -> None:
        if self._log:
            self._log.mark_broken()

    def _fail(self, error: BaseException) -> None:
        self._machine.fail(error)
        self._follow_machine()

    def _follow_machine(self) -> None:
        """If the machine has ended, cancel the agent and wake `run`."""
        if self._machine.ending and not self.ending.done():
            self.ending.set_result(self._machine.ending)
            if self._generating and self._generating is not asyncio.current_task():
                self._generating.cancel()

    async def run(self, claim: Claim, memory: Memory) -> bool:
        """Take the claimed turn to its next resting state. Returns whether it must run again."""
        self._claim, self._recorder, self._began = claim, Recorder(claim), time.monotonic()
        if claim.is_first:
            metrics.QUEUE_WAIT.labels(self.agent.name).observe(self._age_s())
        elif self.lapsed and claim.crashes:
            logger.warning("turn %s: taken over after its worker died", claim.id)
            metrics.TAKEOVERS.labels(self.agent.name).inc()
        self._machine.claimed(claim.crashes, stopping=claim.stopping)
        if claim.crashes >= MAX_CRASHES:
            self._machine.end(Ending.CRASHED)
        self._follow_machine()

        briefing = Briefing(self._backend, claim, self.agent.file_copies)
        size = 0
        with contextlib.ExitStack() as stack:
            if not self.ending.done() and (size := await retry_outages(briefing.measure)):
                room = stack.enter_context(memory.request(claim.owner, size))
                if not room.done():
                    briefing.unload()
                    await self._wait_for_room(room)
                memory.collect()
            turn, log = await self._open(briefing)
            try:
                attributes = {"turnstream.turn.id": claim.id, "gen_ai.agent.name": self.agent.name}
                parent = propagate.extract(briefing.trace)
                with tracer.start_as_current_span("turn", parent, attributes=attributes) as span:
                    ending = await self._supervise(turn, log)
                    span.set_attribute("turnstream.ending", ending.name.lower())
                    return await self._come_to_rest(log)
            finally:
                await log.close()
                self._log = None  # it refers back to this, which would keep the turn in memory
                memory.watch(turn, size)

    async def _wait_for_room(self, room: asyncio.Future[None]) -> None:
        patience_s = self._backend.settings.queue_timeout_s
        either: list[asyncio.Future[Any]] = [room, self.ending]
        await asyncio.wait(either, timeout=patience_s, return_when=asyncio.FIRST_COMPLETED)
        self._began = time.monotonic()  # the wait is no part of the turn's own time
        if not room.done():
            self._fail(AgentError(f"No worker had the memory for this turn for {patience_s:g} s."))

    async def _open(self, briefing: Briefing) -> tuple[Turn, TurnLog]:
        claim, turn = self._claim, briefing.bare
        earlier, cursor = await retry_outages(self._earlier_work)
        if not self.ending.done():
            try:
                turn = await retry_outages(lambda: briefing.load(earlier.saved.parts))
            except AgentError as error:
                self._fail(error)
        opening = self._machine.begin(turn, earlier)
        self._log = log = TurnLog(self._writer, self.hold, lambda: self._machine.parts, self._heed)
        follows = cursor if opening.parts == earlier.streamed else entry.NOTHING
        is_news = bool(opening.parts) or not claim.is_first
        log.open(claim.attempt, follows, opening.parts, lazily=not is_news)
        for answer in opening.answers:
            log.append(answer)
        return opening.turn, log

    async def _earlier_work(self) -> tuple[Earlier, bytes]:
        """What earlier attempts left, and the entry at which the parts that they streamed stand."""
        claim, db, saved = self._claim, self._backend.db, Saved([], [])
        if claim.steps:
            saved = await db.run(steps.saved, claim.id, claim.first_step, claim.steps)
        streamed, cursor = saved.parts, claim.cursor.encode()
        # A turn that was deleted has no row, as this attempt's first write will show.
        if not claim.is_first and (row := await db.run(messages.by_id, claim.id)):
            _, streamed, cursor = await reading.latest(self._backend, row)
        return Earlier(saved, streamed, claim.usage), cursor

    async def _supervise(self, turn: Turn, log: TurnLog) -> Ending:
        """Nothing waits for the agent itself, which may be slow to die or may refuse to."""
        if not self.ending.done():
            self._generating = self._tasks.start(self._generate(turn, log))
            if not self._backend.settings.redis_url:
                self._tasks.start(self._keep_saving(log))
        left_s = self._backend.settings.turn_timeout_s - self._claim.spent_s
        timer = asyncio.get_running_loop().call_later(left_s, self.end, Ending.TIMED_OUT)
        try:
            return await self.ending
        finally:
            timer.cancel()

    async def _generate(self, turn: Turn, log: TurnLog) -> None:
        take, ended, count = self._machine.take, self.ending.done, 0
        try:
            async with contextlib.aclosing(self.agent(turn)) as outputs:  # type: ignore[type-var]
                async for output in outputs:
                    if ended():
                        return
                    taken = take(output)
                    if isinstance(taken, Save):
                        await asyncio.shield(self._save(taken, log))
                        if ended():
                            return
                    elif isinstance(taken, File):
                        await self._store_file(taken, log)
                        if ended():
                            return
                    elif taken is not None:
                        log.append(taken)
                    count += 1
                    if count == 1 and self._claim.is_first:
                        metrics.FIRST_TOKEN.labels(self.agent.name).observe(self._age_s())
                    elif count % OUTPUTS_PER_FLUSH == 0 or type(taken) is Snapshot:
                        await log.drain()
            self.end(Ending.RETURNED)
        except BaseException as error:  # an agent's SystemExit must not end the worker
            if not ended():
                logger.exception("turn %s: the agent %s failed", turn.id, self.agent.name)
                trace.get_current_span().set_status(trace.StatusCode.ERROR, type(error).__name__)
                self._fail(error)

    async def _store_file(self, file: File, log: TurnLog) -> None:
        where = self._backend.files, self._claim.owner, self._claim.id
        part = await retry_outages(
            lambda: made.store(*where, file.data, file.media_type, file.name)
        )
        if part is None:
            self.end(Ending.SUPERSEDED)
        elif not self.ending.done():
            log.append(self._machine.file_stored(part))

    async def _keep_saving(self, log: TurnLog) -> None:
        while True:
            await asyncio.wait([self.ending], timeout=SAVE_EVERY_S)
            if self.ending.done():
                return
            if save := self._machine.progress():
                await self._save(save, log)

    def _save(self, save: Save, log: TurnLog) -> asyncio.Task[None]:
        """The write has a task of its own, so that it is never left half-known by a stop."""
        change, before = self._change(save, log), self._saving

        async def write() -> None:
            if before:
                await before
            try:
                held = await retry_outages(
                    lambda: self._backend.db.run(turns.save, self.hold, change)
                )
            except Exception as error:  # no later step would follow on from the stored ones
                logger.exception("turn %s: a step could not be stored", self._claim.id)
                self._fail(error)
                return
            if held:
                self._log_stored(save, log)
            else:
                self.end(Ending.SUPERSEDED)

        self._saving = self._tasks.start(write())
        return self._saving

    def _change(self, save: Save, log: TurnLog) -> Change:
        """The step, and the turn's row as it will stand once the step's events are logged."""
        spent_s = self._claim.spent_s + time.monotonic() - self._began
        cursor, usage = log.cursor(ahead=len(save.events)).decode(), self._machine.usage
        return self._recorder.step(save.step, cursor=cursor, usage=usage, spent_s=spent_s)

    def _log_stored(self, save: Save, log: TurnLog) -> None:
        self._machine.stored(save)
        for event in save.events:
            log.append(event)
        self._follow_machine()

    def _age_s(self) -> float:
        return (now() - self._claim.created_at).total_seconds()

    def _heed(self, standing: Standing) -> None:
        if standing is Standing.SUPERSEDED:
            self.end(Ending.SUPERSEDED)
        elif standing is Standing.STOPPED:
            self.end(Ending.STOPPED)

    async def _come_to_rest(self, log: TurnLog) -> bool:
        if self._saving:
            await self._saving
        match self._machine.rest():
            case Commit() as commit:
                await self._commit(commit, log)
            case Wait(save, call_ids):
                return await self._wait(save, call_ids, log)
            case HandOver(save):
                change = self._change(save, log)
                await log.close()
                await retry_outages(lambda: self._backend.db.run(turns.release, self.hold, change))
                return True
        return False

    async def _commit(self, commit: Commit, log: TurnLog) -> None:
        if self._machine.ending is Ending.RETURNED:
            # Its last tokens should not wait behind the commit's work, nor the commit for Redis.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LAST_FLUSH_S):
                    await log.drain()
        outcome, parts, spent = commit
        cursor, usage = log.cursor(), self._recorder.usage(spent)
        if await retry_outages(
            lambda: endings.commit(
                self._backend, self.job, self.hold, outcome, parts, cursor, usage
            )
        ):
            await log.close(outcome)

    async def _wait(self, save: Save, call_ids: list[str], log: TurnLog) -> bool:
        # The row first, so that whoever sees an approval event can answer it.
        change, notify = self._change(save, log), bool(self._backend.settings.webhook_url)
        waited = await retry_outages(
            lambda: self._backend.db.transact(
                inputs.wait, self.hold, change, self._claim.owner, call_ids, notify
            )
        )
        if waited is not Waited.SUPERSEDED:
            self._log_stored(save, log)
        return waited is Waited.RUNS_AGAIN
