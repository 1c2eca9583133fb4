"""A framework's tool calls as outputs. No I/O."""

from collections.abc import Iterable
from typing import Any

from turnstream.authoring.outputs import AskApproval, ToolResult, ToolStart
from turnstream.authoring.tools import DENIED, NOT_RUN, OUTCOME_UNKNOWN
from turnstream.authoring.turn import Turn
from turnstream.protocol.events import ToolUse
from turnstream.protocol.history import ToolCall
from turnstream.protocol.parts import ToolPart

_REPEAT = "~"


class Calls:
    """Some models number their calls anew at every step, while a turn needs each id once."""

    def __init__(self, turn: Turn) -> None:
        tools = [part for part in turn.parts if isinstance(part, ToolPart)]
        self._records = turn.calls
        self._count = len(tools)
        self._approvals = {tool.id: tool.approval for tool in tools if tool.approval}
        self._used = {tool.id for tool in tools}
        self._open = {t.id.rsplit(_REPEAT, 1)[0]: t.id for t in tools if t.preview is None}
        """The turn's id for each call that has no result yet, by the framework's id."""

    def use(self, their_id: str, name: str, args: Any) -> list[ToolUse]:
        """Nothing for a call that is announced again, as it is after its approval."""
        if their_id in self._open:
            return []
        self._count += 1
        fresh = their_id and their_id not in self._used
        self._open[their_id] = id = their_id if fresh else f"{their_id}{_REPEAT}{self._count}"
        self._used.add(id)
        return [ToolUse(id, name, args)]

    def result(self, their_id: str, result: Any, is_error: bool) -> list[ToolResult]:
        """Nothing for a call that viewers were not shown."""
        id = self._open.pop(their_id, None)
        return [ToolResult(id, result, is_error)] if id else []

    def are_paused(self, their_ids: Iterable[str]) -> bool:
        """Whether the run still stands at these approvals, so that its checkpoint may be resumed.

        A retry can get the checkpoint of a run that went on from it, and whose tools have run.
        """
        ids = [self._open.get(id, "") for id in their_ids]
        return all(id in self._approvals and not self._record(id).started for id in ids)

    def start(self, their_ids: Iterable[str]) -> list[ToolStart]:
        """Yield these before resuming a checkpoint, so that no later attempt resumes it again."""
        answers = self.answers(their_ids)
        return [ToolStart(self._open[id]) for id in answers if answers[id]]

    def give_up(self) -> list[ToolResult]:
        """A result for each call that an earlier attempt left without one. None of them runs."""
        ids, self._open = self._open.values(), {}
        return [ToolResult(id, self._why_no_result(id), is_error=True) for id in ids]

    def _why_no_result(self, id: str) -> str:
        if self._approvals.get(id) == "denied":
            return DENIED
        # A framework does not say when it starts a call that needs no approval.
        return (
            NOT_RUN if id in self._approvals and not self._record(id).started else OUTCOME_UNKNOWN
        )

    def _record(self, id: str) -> ToolCall:
        return self._records.get(id, ToolCall())

    def ask(self, their_ids: Iterable[str]) -> list[AskApproval]:
        """Ask for those of these calls that the owner has not answered."""
        answers = self.answers(their_ids)
        return [AskApproval(self._open[id]) for id in answers if answers[id] is None]

    def answers(self, their_ids: Iterable[str]) -> dict[str, bool | None]:
        return {id: self._record(self._open[id]).approved for id in their_ids}
