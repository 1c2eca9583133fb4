"""The one function from events to parts."""

from collections.abc import Iterable
from typing import Any, cast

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
from turnstream.protocol.newer import Unknown, unknown_fields, with_fields
from turnstream.protocol.parts import DataPart, FilePart, Part, TextPart, ThinkingPart, ToolPart

_PART_OF: dict[type, type[TextPart | ThinkingPart]] = {Text: TextPart, Thinking: ThinkingPart}
_APPROVAL = {None: "pending", True: "approved", False: "denied"}


class Fold:
    """Parts that grow event by event, in time linear in the text."""

    _keeps_unknown = False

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
        self._note(event)
        match event:
            case ToolUse():
                self._tool_at[event.id] = len(self._parts)
                self._append(event, ToolPart(event.id, event.name, event.args))
            case ToolPreview():
                self._update_tool(event, is_error=event.is_error, preview=event.preview)
            case Approval():
                self._update_tool(event, approval=_APPROVAL[event.approved])
            case Data():
                self._append(event, DataPart(event.name, event.value))
            case FilePart():
                self._parts.append(event)
            case Snapshot():
                self._restart(event.parts)
            case Unknown() if self._keeps_unknown:
                self._parts.append(cast(Part, event))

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
        kind, text = _PART_OF[self._kind], "".join(self._deltas)
        self._note(self._kind(text))
        if self._parts and isinstance(last := self._parts[-1], kind):
            self._parts[-1] = replace(last, text=last.text + text)
        else:
            self._parts.append(kind(text))
        self._deltas.clear()
        self._compacted = 0

    def _note(self, event: Event) -> None:
        """Hears of each event as it takes effect, with a run of deltas as one."""

    def _extended(self, part: Part, event: Event) -> Part:
        return with_fields(part, unknown_fields(event)) if self._keeps_unknown else part

    def _append(self, event: Event, part: Part) -> None:
        self._parts.append(self._extended(part, event))

    def _update_tool(self, event: ToolPreview | Approval, **changes: Any) -> None:
        if (at := self._tool_at.get(event.id)) is not None:
            part = replace(self._parts[at], **changes)
            self._parts[at] = self._extended(part, event)


class LosslessFold(Fold):
    """The fold for parts that may be stored, of events that a newer version may have written.

    A client skips what it does not know. This keeps an unknown event as a part, and gives a part
    the unknown fields of its events. So a new event that adds a part should have that part's JSON,
    as `data` and `file` do. Then a turn loses nothing when an older process ends it.
    """

    _keeps_unknown = True


class Journal(Fold):
    """A fold that also keeps its news: the events that lead from the saved parts to its own."""

    def __init__(self, parts: list[Part], saved: list[Part]) -> None:
        super().__init__(parts)
        self._news: list[Event] = [] if parts == saved else [Snapshot(parts)]

    @property
    def has_news(self) -> bool:
        return bool(self._news or self._deltas)

    def take_news(self) -> list[Event]:
        self._join()
        news, self._news = self._news, []
        return news

    def add_saved(self, event: Event) -> None:
        """An event that is no delta, and that was saved before it was added."""
        self.add(event)
        self._news.pop()

    def _note(self, event: Event) -> None:
        if isinstance(event, Snapshot):
            self._news.clear()
        self._news.append(event)


def fold(
    events: Iterable[Event], start: Iterable[Part] = (), kind: type[Fold] = Fold
) -> list[Part]:
    result = kind(start)
    for event in events:
        result.add(event)
    return result.parts
