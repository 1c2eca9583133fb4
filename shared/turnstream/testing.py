"""Run an agent in a test, with no server, Redis or database.

It drives the worker's own state machine, so a test sees what a viewer would.
"""

import base64
import contextlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from turnstream.authoring.agents import Agent
from turnstream.authoring.outputs import File
from turnstream.authoring.turn import Turn
from turnstream.errors import AgentError
from turnstream.files.links import ROUTE
from turnstream.model import http
from turnstream.protocol import steps
from turnstream.protocol.events import Error, Event, Snapshot, Usage
from turnstream.protocol.fold import fold
from turnstream.protocol.history import HistoryMessage, ToolCall
from turnstream.protocol.message import Status, StopReason, status_of
from turnstream.protocol.parts import DataPart, FilePart, Part, TextPart, ToolPart, text_of
from turnstream.protocol.steps import Step
from turnstream.settings import Settings
from turnstream.text import clean, to_plain
from turnstream.turns.machine import Commit, Earlier, Ending, Save, TurnMachine, Wait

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
    _stored: dict[str | None, FilePart] = field(default_factory=dict, repr=False)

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
    def files(self) -> list[FilePart]:
        """With `data:` URLs, as a later turn's history has them."""
        return [part for part in self._loaded_parts if isinstance(part, FilePart)]

    @property
    def _loaded_parts(self) -> list[Part]:
        return [self._stored.get(p.id, p) if isinstance(p, FilePart) else p for p in self.parts]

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
        self._last: _Run | None = None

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
        if self._last and self._last.result.status == "waiting":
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
        run = self._last
        if not (run and any(call.id == call_id for call in run.result.pending)):
            raise ValueError(f"no call with the id {call_id!r} waits for an approval")
        run.approved[call_id] = approved
        return await self._go_on(run, stop_after, crash_after)

    async def retry(
        self, *, stop_after: int | None = None, crash_after: int | None = None
    ) -> Result:
        """Go on from the last step of the last turn, which must have failed or been interrupted."""
        run = self._last
        if not (run and run.result.status in ("failed", "interrupted")):
            raise ValueError("only a failed or interrupted turn can be retried")
        if run.result.parts:
            self.history.pop()
        return await self._go_on(run.retried(), stop_after, crash_after)

    async def _go_on(self, run: "_Run", stop_after: int | None, crash_after: int | None) -> Result:
        if stop_after is not None and crash_after is not None:
            raise ValueError("pass stop_after or crash_after, not both")
        self._last = None
        _running.add(run)
        try:
            await run.attempt(stop_after, crash_after)
        finally:
            # No worker is there to close the connections that model calls share.
            _running.remove(run)
            if not _running:
                await http.close()
        self._last, result = run, run.result
        if result.status != "waiting" and result.parts:
            self.history.append(HistoryMessage("assistant", result._loaded_parts, run.calls))
        return result


class _Run:
    """One turn over its attempts, with lists in place of the database and the log."""

    def __init__(self, agent: Agent, turn: Turn) -> None:
        self.result = Result("queued")
        self.approved: dict[str, bool] = {}
        self._agent = agent
        self._turn = turn
        self._steps: list[Step] = []
        self._log: list[Event] = []
        self._files: dict[str | None, FilePart] = {}
        self._usage: Usage | None = None
        self._crashes = 0

    @property
    def calls(self) -> dict[str, ToolCall]:
        return steps.tool_calls(self._steps, self.approved)

    def retried(self) -> "_Run":
        run = _Run(self._agent, replace(self._turn, id=str(uuid.uuid4())))
        run.approved, run._steps, run._files = self.approved, self._steps, self._files
        if kept := steps.saved(self._steps).kept:
            run._log.append(Snapshot(kept))
        return run

    async def attempt(self, stop_after: int | None, crash_after: int | None) -> None:
        machine = TurnMachine(self._agent.recovery)
        machine.claimed(self._crashes)
        turn = self._begin(machine)
        if not machine.ending:
            await self._generate(machine, turn, crash_after if stop_after is None else stop_after)
        if not machine.ending and stop_after is None:
            self._crashes += 1
            await self.attempt(None, None)
            return
        machine.end(Ending.STOPPED)
        match machine.rest():
            case Wait(save):
                self._store(machine, save)
                self.result = Result("waiting", list(self._log), machine.usage, _stored=self._files)
            case Commit(outcome, parts):
                lapsed = [Snapshot(parts)] if parts != machine.parts else []
                message = outcome.error_message if isinstance(outcome, Error) else None
                about = outcome.usage, outcome.stop_reason, message, self._files
                self.result = Result(status_of(outcome), [*self._log, *lapsed], *about)

    def _begin(self, machine: TurnMachine) -> Turn:
        states = (step.value for step in reversed(self._steps) if step.kind == steps.CHECKPOINT)
        turn = replace(self._turn, calls=self.calls, checkpoint=next(states, None))
        earlier = Earlier(steps.saved(self._steps), fold(self._log), self._usage)
        opening = machine.begin(turn, earlier)
        if opening.parts != earlier.streamed:
            self._log.append(Snapshot(opening.parts))
        self._log += opening.answers
        return opening.turn

    async def _generate(self, machine: TurnMachine, turn: Turn, limit: int | None) -> None:
        """If the agent is cut off after `limit` outputs, the machine has not ended."""
        if limit == 0:
            return
        count = 0
        try:
            async with contextlib.aclosing(self._agent(turn)) as outputs:  # type: ignore[type-var]
                async for output in outputs:
                    taken = machine.take(output)
                    if isinstance(taken, Save):
                        self._store(machine, taken)
                    elif isinstance(taken, File):
                        self._log.append(machine.file_stored(self._store_file(taken)))
                    elif taken is not None:
                        self._log.append(taken)
                    if (count := count + 1) == limit:
                        return
            machine.end(Ending.RETURNED)
        except AgentError as error:
            machine.fail(error)

    def _store_file(self, file: File) -> FilePart:
        id, url = str(uuid.uuid4()), f"data:{file.media_type};base64,"
        url += base64.b64encode(file.data).decode()
        self._files[id] = FilePart(file.media_type, url, file.name)
        return FilePart(file.media_type, f"{ROUTE}/{id}", file.name, id=id, size=len(file.data))

    def _store(self, machine: TurnMachine, save: Save) -> None:
        self._steps.append(save.step)
        self._usage = machine.usage
        machine.stored(save)
        self._log += save.events
