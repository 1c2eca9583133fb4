"""One worker's go at a turn: claim it, run its agent, commit it."""

import asyncio
import contextlib
import enum
import logging
import time
from dataclasses import replace
from typing import Any

from opentelemetry import propagate, trace

from turnstream import Agent, AgentError, ToolPart, Turn
from turnstream.authoring.reply import Record, Reply
from turnstream.backend import Backend
from turnstream.ops import metrics
from turnstream.protocol import entry
from turnstream.protocol.events import Approval, Done, Error, Outcome, Snapshot
from turnstream.protocol.fold import fold
from turnstream.protocol.jobs import Job
from turnstream.protocol.parts import Part
from turnstream.runtime.outage import retry_outages
from turnstream.runtime.tasks import Tasks
from turnstream.store import attempts, calls, messages
from turnstream.store.attempts import Claim
from turnstream.store.schema import now
from turnstream.text import clean
from turnstream.turns import endings, reading
from turnstream_worker import briefing
from turnstream_worker.holds import Standing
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


class Ending(enum.Enum):
    """Why the agent is no longer running. The first reason to arrive is the one that counts."""

    RETURNED = enum.auto()
    FAILED = enum.auto()
    STOPPED = enum.auto()
    TIMED_OUT = enum.auto()
    CRASHED = enum.auto()
    """An earlier worker died, and the turn may not run again."""
    SHUTDOWN = enum.auto()
    SUPERSEDED = enum.auto()
    """The turn is no longer this attempt's to commit."""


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
        self._log: TurnLog | None = None
        self._task: asyncio.Task[None] | None = None
        self._failure = "The agent failed."
        self._running_calls: set[str | None] = set()
        self._leaving = False

    def end(self, reason: Ending) -> None:
        if not self.ending.done():
            self.ending.set_result(reason)
            if self._task and self._task is not asyncio.current_task():
                self._task.cancel()

    def leave_soon(self) -> None:
        """End for a shutdown as soon as no tool is running, since it could not run again."""
        self._leaving = True
        if not self._running_calls:
            self.end(Ending.SHUTDOWN)

    def mark_broken(self) -> None:
        if self._log:
            self._log.mark_broken()

    async def run(self, claim: Claim) -> bool:
        """Take the claimed turn to its next resting state. Returns whether it must run again."""
        self._claim, self._began = claim, time.monotonic()
        if claim.is_first:
            metrics.QUEUE_WAIT.labels(self.agent.name).observe(self._age_s())
        elif self.lapsed and claim.crashes:
            logger.warning("turn %s: taken over after its worker died", claim.id)
            metrics.TAKEOVERS.labels(self.agent.name).inc()
        parent = propagate.extract(claim.request["trace"])
        attributes = {"turnstream.turn.id": claim.id, "gen_ai.agent.name": self.agent.name}
        with tracer.start_as_current_span("turn", parent, attributes=attributes) as span:
            turn, log = await self._prepare()
            try:
                self._reply = Reply(turn, claim.usage)
                ending = await self._supervise(turn, log)
                span.set_attribute("turnstream.ending", ending.name.lower())
                return await self._conclude(ending, log)
            finally:
                await log.close()

    async def _prepare(self) -> tuple[Turn, TurnLog]:
        claim, backend = self._claim, self._backend
        turn = await retry_outages(lambda: briefing.load_turn(backend.db, claim, backend.settings))
        parts, follows = claim.parts, entry.START
        if not claim.is_first:
            parts, follows = await retry_outages(self._earlier_work)
        if claim.stop:
            self.end(Ending.STOPPED)
        elif claim.crashes >= (1 if self.agent.recovery == "interrupt" else MAX_CRASHES):
            self.end(Ending.CRASHED)
        elif self.agent.recovery == "redo" and parts != claim.parts and not self.ending.done():
            parts, follows = claim.parts, entry.NOTHING

        self._log = log = TurnLog(self._writer, self.hold, parts, self._heed)
        log.open(claim.attempt, follows, lazily=claim.is_first)
        for part in parts:
            if isinstance(part, ToolPart) and part.approval == "pending":
                call = turn.calls.get(part.id)
                if call and call.approved is not None:
                    log.append(Approval(part.id, part.name, part.args, call.approved))
        return replace(turn, parts=log.parts), log

    async def _earlier_work(self) -> tuple[list[Part], bytes]:
        """The parts that earlier attempts streamed, and the entry at which they stand."""
        if row := await self._backend.db.run(messages.by_id, self._claim.id):
            _, parts, position = await reading.latest(self._backend, row)
            return parts, position
        return [], entry.NOTHING  # it was deleted, as this attempt's first write will show

    async def _supervise(self, turn: Turn, log: TurnLog) -> Ending:
        """Nothing waits for the agent itself, which may be slow to die or may refuse to."""
        if not self.ending.done():
            self._task = self._tasks.start(self._generate(turn, log))
        left_s = self._backend.settings.turn_timeout_s - self._claim.spent_s
        timer = asyncio.get_running_loop().call_later(left_s, self.end, Ending.TIMED_OUT)
        try:
            return await self.ending
        finally:
            timer.cancel()

    async def _generate(self, turn: Turn, log: TurnLog) -> None:
        take, ended, count = self._reply.take, self.ending.done, 0
        try:
            async with contextlib.aclosing(self.agent(turn)) as outputs:  # type: ignore[type-var]
                async for output in outputs:
                    if ended():
                        return
                    step = take(output)
                    if isinstance(step, Record):
                        await self._record(step, log)
                        if ended():
                            return
                    elif step is not None:
                        log.append(step)
                    count += 1
                    if count == 1 and self._claim.is_first:
                        metrics.FIRST_TOKEN.labels(self.agent.name).observe(self._age_s())
                    elif count % OUTPUTS_PER_FLUSH == 0 or type(step) is Snapshot:
                        await log.drain()
            self.end(Ending.RETURNED)
        except BaseException as error:  # an agent's SystemExit must not end the worker
            if not ended():
                if isinstance(error, AgentError):
                    with contextlib.suppress(Exception):  # its argument may have no `str`
                        self._failure = str(error)[:2000]
                logger.exception("turn %s: the agent %s failed", turn.id, self.agent.name)
                trace.get_current_span().set_status(trace.StatusCode.ERROR, type(error).__name__)
                self.end(Ending.FAILED)

    async def _record(self, record: Record, log: TurnLog) -> None:
        """SQL first, so that no viewer sees a tool record that a crash could take back."""
        db, events = self._backend.db, [record.event] if record.event else []
        progress = self._progress(log, events)
        if "started" in record.values:
            self._running_calls.add(record.call_id)
        if (call_id := record.call_id) is None:
            held = await retry_outages(
                lambda: db.run(attempts.save, self.hold, **progress, **record.values)
            )
        else:
            held = await retry_outages(
                lambda: db.transact(calls.record, self.hold, call_id, record.values, **progress)
            )
        if not held:
            self.end(Ending.SUPERSEDED)
        for event in events:
            if not self.ending.done():
                log.append(event)
        if "result" in record.values:
            self._running_calls.discard(record.call_id)
            if self._leaving:
                self.leave_soon()

    def _progress(self, log: TurnLog, coming: list[Any]) -> dict[str, Any]:
        """The row's columns as they will stand once the coming events are logged."""
        return {
            "parts": fold(coming, log.parts),
            "cursor": log.mark(len(coming)).decode(),
            **self._spent(),
        }

    def _age_s(self) -> float:
        return (now() - self._claim.created_at).total_seconds()

    def _spent(self) -> dict[str, Any]:
        spent_s = self._claim.spent_s + time.monotonic() - self._began
        return {"usage": self._reply.usage, "spent_s": spent_s}

    def _heed(self, standing: Standing) -> None:
        if standing is Standing.SUPERSEDED:
            self.end(Ending.SUPERSEDED)
        elif standing is Standing.STOPPED:
            self.end(Ending.STOPPED)

    async def _conclude(self, ending: Ending, log: TurnLog) -> bool:
        if ending is Ending.SUPERSEDED:
            return False
        if ending is Ending.RETURNED and self._reply.asked:
            return await self._wait_for_approval(log)
        if ending is Ending.SHUTDOWN and (self.agent.recovery != "interrupt" or not self._task):
            await self._hand_over(log)
            return True
        if ending is Ending.RETURNED:
            # Its last tokens should not wait behind the commit's work, nor the commit for Redis.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LAST_FLUSH_S):
                    await log.drain()
        outcome, parts, cursor = self._outcome(ending), log.parts, log.mark()
        if await retry_outages(
            lambda: endings.commit(self._backend, self.job, self.hold, outcome, parts, cursor)
        ):
            await log.close(outcome)
        return False

    async def _wait_for_approval(self, log: TurnLog) -> bool:
        # The row first, so that whoever sees an approval event can answer it.
        asked, notify = self._reply.asked, bool(self._backend.settings.webhook_url)
        ids, progress = [approval.id for approval in asked], self._progress(log, asked)
        held, again = await retry_outages(
            lambda: self._backend.db.transact(calls.wait, self.hold, ids, notify=notify, **progress)
        )
        for approval in asked if held else ():
            log.append(approval)
        return again

    async def _hand_over(self, log: TurnLog) -> None:
        # The row's parts are where a redo starts, so they stay at the last record.
        values = self._spent() if self.agent.recovery == "redo" else self._progress(log, [])
        await log.close()
        await retry_outages(
            lambda: self._backend.db.run(attempts.release, self.hold, "queued", **values)
        )

    def _outcome(self, ending: Ending) -> Outcome:
        here, usage = self._claim.conversation_id, self._reply.usage
        match ending:
            case Ending.RETURNED:
                return Done(here, self._reply.stop_reason, usage)
            case Ending.STOPPED:
                return Error(here, "aborted", None, usage)
            case Ending.FAILED:
                return Error(here, "error", clean(self._failure), usage)
            case Ending.TIMED_OUT:
                limit = self._backend.settings.turn_timeout_s
                return Error(here, "error", f"The turn passed its limit of {limit:g} s.", usage)
        return Error(here, "interrupted", "The worker stopped before the reply ended.", usage)
