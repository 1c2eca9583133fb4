"""One attempt at a turn, as a state machine with no I/O.

The worker and `testing.Chat` both drive it:

1. `claimed` and `begin` take what earlier attempts left, and give the turn to call the agent with.
2. `take` turns each output into an event to log, or a `Save` or `File` to store first.
3. `end` says why the agent no longer runs. The first reason is the one that counts.
4. `rest` says what becomes of the turn: `Commit`, `Wait`, `HandOver`, or None if it is not ours.
"""

import contextlib
import enum
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from turnstream.authoring.agents import Recovery
from turnstream.authoring.outputs import File, Output
from turnstream.authoring.reply import Record, Reply
from turnstream.authoring.turn import Turn
from turnstream.errors import AgentError
from turnstream.protocol import steps
from turnstream.protocol.events import Approval, Done, Error, Event, Outcome, Usage
from turnstream.protocol.fold import Journal
from turnstream.protocol.parts import FilePart, Part, ToolPart, ended
from turnstream.protocol.steps import Saved, Step
from turnstream.text import clean

MAX_ERROR_CHARS = 2000


class Ending(enum.Enum):
    RETURNED = enum.auto()
    FAILED = enum.auto()
    STOPPED = enum.auto()
    TIMED_OUT = enum.auto()
    CRASHED = enum.auto()
    """An earlier worker died, and the turn may not run again."""
    SHUTDOWN = enum.auto()
    SUPERSEDED = enum.auto()
    """The turn is no longer this attempt's to commit."""


class Earlier(NamedTuple):
    """What earlier attempts left of the turn."""

    saved: Saved
    streamed: list[Part]
    """The saved parts, and all that viewers were sent after them."""
    usage: Usage | None = None


class Opening(NamedTuple):
    turn: Turn
    parts: list[Part]
    """What this attempt's log starts from. If they are not the streamed ones, viewers need them."""
    answers: list[Approval]
    """Events to log next, for approvals that were answered while the turn waited."""


class Save(NamedTuple):
    """Store the step, and only then log `events`, so that no crash can take them back."""

    step: Step
    events: Sequence[Event] = ()


class Commit(NamedTuple):
    outcome: Outcome
    parts: list[Part]
    usage: Usage | None
    """What was spent since the last step."""


class Wait(NamedTuple):
    """Let go of the turn until one of the approvals that `save` asks for has its answer."""

    save: Save
    call_ids: list[str]


class HandOver(NamedTuple):
    """Let go of the turn, for another worker to go on with."""

    save: Save


class TurnMachine:
    def __init__(self, recovery: Recovery) -> None:
        self.ending: Ending | None = None
        self._recovery = recovery
        self._failure = "The agent failed."
        self._agent_was_called = False
        self._running_calls: set[str | None] = set()
        self._leaving = False

    @property
    def parts(self) -> list[Part]:
        """The fold of every event that has been given out to be logged."""
        return self._journal.parts

    @property
    def usage(self) -> Usage | None:
        return self._reply.usage

    def claimed(self, crashes: int, *, stopping: bool = False) -> None:
        """Ends at once if the turn was told to stop, or may not run again after a crash."""
        if stopping:
            self.end(Ending.STOPPED)
        elif crashes and self._recovery == "interrupt":
            self.end(Ending.CRASHED)

    def begin(self, turn: Turn, earlier: Earlier) -> Opening:
        """Call the agent next, unless the machine has ended."""
        self._agent_was_called = self.ending is None
        redone = self._recovery == "redo" and self._agent_was_called
        parts = earlier.saved.kept if redone else earlier.streamed
        self._journal = Journal(parts, earlier.saved.parts)
        answers = [
            Approval(part.id, part.name, part.args, call.approved)
            for part in parts
            if isinstance(part, ToolPart) and part.approval == "pending"
            if (call := turn.calls.get(part.id)) and call.approved is not None
        ]
        for answer in answers:
            self._journal.add(answer)
        self._turn = replace(turn, parts=self.parts)
        self._reply = Reply(self._turn, earlier.usage)
        return Opening(self._turn, parts, answers)

    def take(self, output: Output) -> Event | Save | File | None:
        """Raises if the output is wrong or past a limit. Pass that on to `fail`."""
        taken = self._reply.take(output)
        if not isinstance(taken, Record):
            if taken is not None and not isinstance(taken, File):
                self._journal.add(taken)
            return taken
        if taken.kind == steps.START:
            self._running_calls.add(taken.name)
        return self._save(Step(taken.kind, taken.name, taken.value), taken.events)

    def file_stored(self, part: FilePart) -> Event:
        """Call this once a `File` from `take` is stored, and log the event that it gives."""
        event = self._reply.file_stored(part)
        self._journal.add(event)
        return event

    def progress(self) -> Save | None:
        """A step with what has been streamed since the last one, if anything has."""
        return self._save(Step(steps.OUTPUT)) if self._journal.has_news else None

    def stored(self, save: Save) -> None:
        """Call this once the step is in the database, and log its events at once."""
        for event in save.events:
            self._journal.add_saved(event)
        if save.step.kind == steps.RESULT:
            self._running_calls.discard(save.step.name)
            if self._leaving:
                self.leave_soon()

    def end(self, reason: Ending) -> None:
        self.ending = self.ending or reason

    def fail(self, error: BaseException) -> None:
        if self.ending is None and isinstance(error, AgentError):
            with contextlib.suppress(Exception):  # its argument may have no `str`
                self._failure = clean(str(error)[:MAX_ERROR_CHARS])
        self.end(Ending.FAILED)

    def leave_soon(self) -> None:
        """End for a shutdown as soon as no tool is running, since a tool could not run again."""
        self._leaving = True
        if not self._running_calls:
            self.end(Ending.SHUTDOWN)

    def rest(self) -> Commit | Wait | HandOver | None:
        """Call this after `end`, once every `Save` is stored."""
        if self.ending is Ending.SUPERSEDED:
            return None
        if self.ending is Ending.RETURNED and (asked := self._reply.asked):
            return Wait(self._save(Step(steps.WAIT), asked), [call.id for call in asked])
        may_run_again = self._recovery != "interrupt" or not self._agent_was_called
        if self.ending is Ending.SHUTDOWN and may_run_again:
            return HandOver(self._save(Step(steps.OUTPUT)))
        return Commit(self._outcome(), ended(self.parts), self._reply.take_new_usage())

    def _save(self, step: Step, events: Sequence[Event] = ()) -> Save:
        news, usage = self._journal.take_news(), self._reply.take_new_usage()
        return Save(step._replace(events=[*news, *events], usage=usage), events)

    def _outcome(self) -> Outcome:
        here, usage = self._turn.conversation_id, self.usage
        match self.ending:
            case Ending.RETURNED:
                return Done(here, self._reply.stop_reason, usage)
            case Ending.STOPPED:
                return Error(here, "aborted", None, usage)
            case Ending.FAILED:
                return Error(here, "error", self._failure, usage)
            case Ending.TIMED_OUT:
                limit = self._turn.settings.turn_timeout_s
                return Error(here, "error", f"The turn passed its limit of {limit:g} s.", usage)
        return Error(here, "interrupted", "The worker stopped before the reply ended.", usage)
