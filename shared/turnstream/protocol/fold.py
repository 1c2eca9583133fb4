"""The one function from events to parts."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from turnstream.protocol.events import (
    Approval,
    Data,
    Event,
    Snapshot,
    Text,
    Thinking,
    ToolPreview,
    ToolUse,
)
from turnstream.protocol.parts import DataPart, Part, TextPart, ThinkingPart, ToolPart

_PART_OF: dict[type, type[TextPart | ThinkingPart]] = {Text: TextPart, Thinking: ThinkingPart}
_APPROVAL = {None: "pending", True: "approved", False: "denied"}


class Fold:
    """Parts that grow event by event, in time linear in the text."""

    def __init__(self, parts: Iterable[Part] = ()) -> None:
        self._restart(parts)
        # The latest run of deltas of one kind, joined only when someone asks for the parts.
        self._kind: type = Text
        self._deltas: list[str] = []
        self._compacted = 0

    @property
    def parts(self) -> list[Part]:
        self._join()
        return list(self._parts)

    def add(self, event: Event) -> None:
        if type(event) is Text or type(event) is Thinking:
            if type(event) is not self._kind:
                self._join()
                self._kind = type(event)
            self._deltas.append(event.delta)
            return
        self._join()
        match event:
            case ToolUse():
                self._tool_at[event.id] = len(self._parts)
                self._parts.append(ToolPart(event.id, event.name, event.args))
            case ToolPreview():
                self._update_tool(event.id, is_error=event.is_error, preview=event.preview)
            case Approval():
                self._update_tool(event.id, approval=_APPROVAL[event.approved])
            case Data():
                self._parts.append(DataPart(event.name, event.value))
            case Snapshot():
                self._restart(event.parts)

    def compact(self) -> None:
        """Join the deltas since the last call. Apart, short ones take many times their size."""
        if new := self._deltas[self._compacted :]:
            self._deltas[self._compacted :] = ["".join(new)]
            self._compacted += 1

    def _restart(self, parts: Iterable[Part]) -> None:
        self._parts = list(parts)
        self._tool_at = {p.id: at for at, p in enumerate(self._parts) if isinstance(p, ToolPart)}

    def _join(self) -> None:
        if not self._deltas:
            return
        kind = _PART_OF[self._kind]
        if self._parts and isinstance(last := self._parts[-1], kind):
            self._deltas.insert(0, last.text)
            self._parts.pop()
        self._parts.append(kind("".join(self._deltas)))
        self._deltas.clear()
        self._compacted = 0

    def _update_tool(self, call_id: str, **changes: Any) -> None:
        if (at := self._tool_at.get(call_id)) is not None:
            self._parts[at] = replace(self._parts[at], **changes)


def fold(events: Iterable[Event], start: Iterable[Part] = ()) -> list[Part]:
    result = Fold(start)
    for event in events:
        result.add(event)
    return result.parts
