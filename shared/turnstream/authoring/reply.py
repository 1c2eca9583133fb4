"""Turns what an agent yields into events and records. No I/O."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec

from turnstream.authoring.outputs import (
    AskApproval,
    Checkpoint,
    File,
    MaxTokens,
    Output,
    ToolResult,
    ToolStart,
)
from turnstream.authoring.turn import Turn
from turnstream.errors import AgentError
from turnstream.protocol import steps
from turnstream.protocol.events import (
    Approval,
    Data,
    Event,
    Snapshot,
    Text,
    Thinking,
    ToolPreview,
    ToolUse,
    Usage,
)
from turnstream.protocol.newer import Extended, Unknown
from turnstream.protocol.parts import FilePart, Part, TextPart, ThinkingPart, ToolPart
from turnstream.text import UnfitJson, clean, cut, to_json, to_plain, to_text

S = TypeVar("S", bound=msgspec.Struct)

MAX_CALL_ID_BYTES = 2500
"""The id is part of a key, and PostgreSQL cannot index one of over 2,704 bytes."""
MAX_STATE_BYTES = 64 * 2**20
"""For a checkpoint or a call's memo, which the limit on the reply does not count."""
MAX_NAME_CHARS = 256
MAX_TOKENS = 2**53


class Record(NamedTuple):
    """A step that must be in the database before the agent goes on."""

    kind: str
    name: str | None = None
    value: Any = None
    events: Sequence[Event] = ()


class Reply:
    """One attempt's output: cleaned, checked against the limits, and tallied."""

    def __init__(self, turn: Turn, usage: Usage | None = None) -> None:
        self.usage = usage
        self.stop_reason: Literal["end_turn", "max_tokens"] = "end_turn"
        self.asked: list[Approval] = []
        self._settings = turn.settings
        self._room = turn.settings.max_output_chars - _size(turn.parts)
        self._tools = {p.id: (p.name, p.args) for p in turn.parts if isinstance(p, ToolPart)}
        self._shown = set(self._tools)
        """The calls that the reply has a part for. A snapshot can take one away."""
        self._recorded = set(turn.calls)
        """The calls of earlier attempts, even those whose parts are gone."""
        self._answered = {id for id, call in turn.calls.items() if call.approved is not None}
        self._files = {part.id for part in turn.parts if isinstance(part, FilePart)}
        self._unknown = [part for part in turn.parts if isinstance(part, Unknown)]
        self._half = ""
        self._new_usage: Usage | None = None

    def take_new_usage(self) -> Usage | None:
        """What has been spent since the last call."""
        new, self._new_usage = self._new_usage, None
        return new

    def take(self, output: Output) -> Event | Record | File | None:
        if isinstance(output, str):
            return self._delta(Text, output)
        match output:
            case Text() | Thinking():
                return self._delta(type(output), output.delta)
            case Data():
                return self._checked(Data(output.name, output.value))  # not a subclass's own fields
            case File():
                return self._file(output)
            case Snapshot():
                return self._snapshot(output)
            case ToolUse():
                return self._use(output)
            case ToolStart():
                return Record(steps.START, self._known(output.id))
            case ToolResult():
                return self._result(output)
            case AskApproval():
                self._ask(self._known(output.id))
            case Checkpoint():
                return Record(steps.CHECKPOINT, value=_state(output, output.state))
            case Usage():
                spent = _countable(output)
                self.usage = (self.usage or Usage()) + spent
                self._new_usage = (self._new_usage or Usage()) + spent
            case MaxTokens():
                self.stop_reason = "max_tokens"
            case _:
                raise TypeError(
                    f"an agent yields str or one of turnstream's outputs, not {type(output)}"
                )
        return None

    def _delta(self, kind: type[Text | Thinking], delta: str) -> Text | Thinking | None:
        if self._half or type(delta) is not str or not delta.isascii() or "\0" in delta:
            # `join` makes a plain string of a subclass, whose own `+` might escape the next delta.
            delta, self._half = "".join((self._half, delta)), ""
            # The other half of a surrogate pair may come in the next delta.
            if "\ud800" <= delta[-1:] <= "\udbff":
                delta, self._half = delta[:-1], delta[-1]
            delta = clean(delta)
        self._room -= len(delta)
        if self._room < 0:
            raise self._too_long()
        return kind(delta) if delta else None

    def _file(self, file: File) -> File:
        """It has yet to be stored. `file_stored` then gives its event."""
        if len(file.data) > (limit := self._settings.max_file_bytes):
            raise AgentError(f"A file may have at most {limit} bytes.")
        name = None if file.name is None else clean(str(file.name))[:MAX_NAME_CHARS]
        return File(file.data, file.media_type, name)

    def file_stored(self, part: FilePart) -> FilePart:
        self._files.add(part.id)
        return self._checked(part)

    def _snapshot(self, snapshot: Snapshot) -> Snapshot:
        """It replaces the reply, so what it replaces no longer counts toward the limit."""
        parts = [self._part(snapshot, part) for part in snapshot.parts]
        self._room = self._settings.max_output_chars - _size(parts)
        if self._room < 0:
            raise self._too_long()
        # Readers get a link to any stored file that a part names, whoever owns it.
        if any(isinstance(p, FilePart) and p.id and p.id not in self._files for p in parts):
            raise AgentError("A snapshot may name only the stored files of its own reply.")
        self._shown = {part.id for part in parts if isinstance(part, ToolPart)}
        for approval in self.asked:
            self._require_shown(approval.id)
        return Snapshot(parts)

    def _part(self, snapshot: Snapshot, part: Part) -> Part:
        """An agent may keep a part that a newer version wrote in its turn, but not invent one."""
        if isinstance(part, Unknown) and part in self._unknown:
            return part
        plain = _plain(snapshot, part, -1)
        checked: Part = msgspec.convert(plain, type(part) if isinstance(part, Extended) else Part)
        return checked

    def _ask(self, call_id: str) -> None:
        if call_id in self._answered:  # the turn would find the answer and run again, without end
            raise AgentError(
                f"The agent asked for approval of the call {call_id!r}, which has its answer."
            )
        self._require_shown(call_id)
        self.asked.append(Approval(call_id, *self._tools[call_id]))

    def _require_shown(self, call_id: str) -> None:
        if call_id not in self._shown:  # nobody could see it or answer it
            raise AgentError(
                f"The agent asked for approval of the call {call_id!r}, which a snapshot removed."
            )

    def _use(self, use: ToolUse) -> Record:
        event = self._checked(ToolUse(use.id, use.name, use.args))
        if event.id in self._tools or event.id in self._recorded:
            raise ValueError(f"the tool call id {event.id!r} is used twice in one turn")
        if len(event.id.encode()) > MAX_CALL_ID_BYTES:
            raise AgentError(f"A tool call's id may have at most {MAX_CALL_ID_BYTES} bytes.")
        self._tools[event.id] = event.name, event.args
        self._shown.add(event.id)
        return Record(steps.CALL, event.id, _state(use, use.memo), [event])

    def _result(self, output: ToolResult) -> Record:
        call_id, text = self._known(output.id), to_text(output.result)
        shown = text if output.preview is None else clean(output.preview)
        preview = cut(shown, self._settings.tool_preview_bytes)
        event = self._checked(ToolPreview(call_id, bool(output.is_error), preview))
        return Record(steps.RESULT, call_id, cut(text, self._settings.max_output_chars), [event])

    def _known(self, call_id: str) -> str:
        if (call_id := clean(call_id)) not in self._tools:
            raise ValueError(f"no ToolUse with the id {call_id!r} was yielded")
        return call_id

    def _checked(self, event: S) -> S:
        event = _valid(event)
        self._room -= len(to_json(event).decode())
        if self._room < 0:
            raise self._too_long()
        return event

    def _too_long(self) -> AgentError:
        limit = self._settings.max_output_chars
        return AgentError(f"The reply passed the limit of {limit} characters.")


def _valid(struct: S) -> S:
    """A clean copy. A field of the wrong type fails here, not in every reader of the log."""
    return msgspec.convert(_plain(struct, struct, -1), type(struct))


def _plain(output: object, value: Any, depth: int = 0) -> Any:
    try:
        return to_plain(value, depth)
    except UnfitJson as error:
        raise AgentError(f"The agent's {type(output).__name__} was refused. {error}") from None


def _state(output: object, value: Any) -> Any:
    plain = _plain(output, value)
    if len(to_json(plain)) > MAX_STATE_BYTES:
        raise AgentError(f"A checkpoint or a memo may have at most {MAX_STATE_BYTES} bytes.")
    return plain


def _countable(usage: Usage) -> Usage:
    """Metrics and most clients hold a count as a double."""
    usage = _valid(usage)
    if max(map(abs, msgspec.structs.astuple(usage))) > MAX_TOKENS:
        raise AgentError(f"A count in the agent's Usage may be at most {MAX_TOKENS}.")
    return usage


def _size(parts: Iterable[Part]) -> int:
    """Text counts by its characters, as a delta does, and any other part by those of its JSON."""
    return sum(
        len(part.text) or 1
        if isinstance(part, TextPart | ThinkingPart)
        else len(to_json(part).decode())
        for part in parts
    )
