"""Run an agent in a test, with no server, Redis or database.

Output goes through the worker's own checks and fold, so a test sees what a viewer would.
"""

import contextlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from turnstream.authoring.agents import Agent
from turnstream.authoring.reply import Record, Reply
from turnstream.authoring.turn import Turn
from turnstream.errors import AgentError
from turnstream.model import http
from turnstream.protocol.events import Approval, Event, Snapshot, Usage
from turnstream.protocol.fold import fold
from turnstream.protocol.history import HistoryMessage, ToolCall
from turnstream.protocol.message import Status, StopReason
from turnstream.protocol.parts import DataPart, FilePart, Part, TextPart, ToolPart, ended, text_of
from turnstream.settings import Settings
from turnstream.text import clean, to_plain

__all__ = ["Chat", "Result"]

_running: set[object] = set()


@dataclass(frozen=True)
class Result:
    """A turn that has ended, or that waits for an approval."""

    status: Status
    events: list[Event] = field(default_factory=list)
    """What a viewer got over all attempts, short of the terminal event."""
    usage: Usage | None = None
    stop_reason: StopReason | None = None
    error_message: str | None = None

    @property
    def parts(self) -> list[Part]:
        return fold(self.events)

    @property
    def text(self) -> str:
        return text_of(self.parts)

    @property
    def tools(self) -> list[ToolPart]:
        return [part for part in self.parts if isinstance(part, ToolPart)]

    @property
    def pending(self) -> list[ToolPart]:
        """The calls that wait for an answer."""
        return [tool for tool in self.tools if tool.approval == "pending"]

    def data(self, name: str) -> list[Any]:
        """The values of the `Data` with this name."""
        return [p.value for p in self.parts if isinstance(p, DataPart) and p.name == name]


class Chat:
    """One conversation with an agent. Other keywords are settings, over the environment's.

    An `AgentError` gives a failed result. Any other exception reaches the test.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        owner: str = "test",
        claims: dict[str, Any] | None = None,
        history: Sequence[HistoryMessage] = (),
        **settings: Any,
    ) -> None:
        self.history = list(history)
        self._agent = agent
        self._blank = Turn(
            "",
            owner=owner,
            claims=to_plain(claims or {}),
            conversation_id=str(uuid.uuid4()),
            settings=Settings.from_env(**settings),
        )
        self._waiting: _Run | None = None

    async def send(
        self,
        prompt: str,
        *,
        context: dict[str, Any] | None = None,
        files: Sequence[FilePart] = (),
        stop_after: int | None = None,
        crash_after: int | None = None,
    ) -> Result:
        """Run a turn. Its owner stops it, or its worker dies, after that many outputs."""
        if self._waiting:
            raise RuntimeError("the last turn still waits for an approval")
        turn = replace(
            self._blank,
            id=str(uuid.uuid4()),
            prompt=clean(prompt),
            files=list(files),
            context=to_plain(context or {}),
            history=self.history[-self._blank.settings.history_messages :],
        )
        self.history.append(HistoryMessage("user", [TextPart(turn.prompt), *files]))
        return await self._go_on(_Run(self._agent, turn), stop_after, crash_after)

    async def answer(
        self,
        call_id: str,
        approved: bool,
        *,
        stop_after: int | None = None,
        crash_after: int | None = None,
    ) -> Result:
        """Allow or deny a call that the last turn waits for, and run the turn on."""
        run = self._waiting
        pending = {call.id: call for call in run.result("waiting").pending} if run else {}
        if not (run and (call := pending.get(call_id))):
            raise ValueError(f"no call with the id {call_id!r} waits for an approval")
        run.store(Record(Approval(call.id, call.name, call.args, approved)))
        run.store(Record(None, call.id, {"approved": approved}))
        return await self._go_on(run, stop_after, crash_after)

    async def _go_on(self, run: "_Run", stop_after: int | None, crash_after: int | None) -> Result:
        if stop_after is not None and crash_after is not None:
            raise ValueError("pass stop_after or crash_after, not both")
        self._waiting = None
        _running.add(run)
        try:
            result = await run.attempt(crash_after if stop_after is None else stop_after)
            if result is None and stop_after is not None:
                result = run.result("stopped", "aborted")
            result = result or await run.recover()
        finally:
            # No worker is there to close the connections that model calls share.
            _running.remove(run)
            if not _running:
                await http.close()
        if result.status == "waiting":
            self._waiting = run
        elif result.parts:
            self.history.append(HistoryMessage("assistant", result.parts, run.stored.calls))
        return result


class _Run:
    """One turn over its attempts. `stored` stands for its row, and `_events` for its log."""

    def __init__(self, agent: Agent, turn: Turn) -> None:
        self.stored = turn
        self._agent = agent
        self._events: list[Event] = []
        self._stored_usage: Usage | None = None
        self._reply = Reply(turn)

    def result(self, status: Status, reason: StopReason | None = None) -> Result:
        events, parts = list(self._events), fold(self._events)
        if status != "waiting" and ended(parts) != parts:
            events.append(Snapshot(ended(parts)))
        return Result(status, events, self._reply.usage, reason)

    async def attempt(self, limit: int | None) -> Result | None:
        """Run the agent once. None if it was cut off at the limit."""
        turn = replace(self.stored, parts=fold(self._events))
        self._reply, count = Reply(turn, self._stored_usage), 0
        if limit == 0:
            return None
        try:
            async with contextlib.aclosing(self._agent(turn)) as outputs:  # type: ignore[type-var]
                async for output in outputs:
                    step = self._reply.take(output)
                    if isinstance(step, Record):
                        self.store(step)
                    elif step is not None:
                        self._events.append(step)
                    if (count := count + 1) == limit:
                        return None
        except AgentError as error:
            return replace(self.result("failed", "error"), error_message=clean(str(error)))
        for approval in self._reply.asked:
            self.store(Record(approval))
        if self._reply.asked:
            return self.result("waiting")
        return self.result("complete", self._reply.stop_reason)

    async def recover(self) -> Result:
        if self._agent.recovery == "interrupt":
            return replace(self.result("interrupted", "interrupted"), usage=self._stored_usage)
        if self._agent.recovery == "redo" and fold(self._events) != self.stored.parts:
            self._events.append(Snapshot(self.stored.parts))
        result = await self.attempt(None)
        assert result
        return result

    def store(self, record: Record) -> None:
        if record.event:
            self._events.append(record.event)
        changes = record.values
        if record.call_id is not None:
            call = replace(self.stored.calls.get(record.call_id, ToolCall()), **record.values)
            changes = {"calls": self.stored.calls | {record.call_id: call}}
        self.stored = replace(self.stored, parts=fold(self._events), **changes)
        self._stored_usage = self._reply.usage
