"""A framework's tool calls as outputs. No I/O."""

from collections.abc import Iterable
from typing import Any

from turnstream.authoring.outputs import AskApproval, ToolResult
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

    def ask(self, their_ids: Iterable[str]) -> list[AskApproval]:
        """Ask for those of these calls that the owner has not answered."""
        answers = self.answers(their_ids)
        return [AskApproval(self._open[id]) for id in answers if answers[id] is None]

    def answers(self, their_ids: Iterable[str]) -> dict[str, bool | None]:
        return {id: self._records.get(self._open[id], ToolCall()).approved for id in their_ids}
