"""The event stream: every event, under its own name."""

from collections.abc import Sequence
from typing import get_args

from msgspec.structs import replace

from turnstream.protocol.entry import Entry
from turnstream.protocol.events import Event, Snapshot
from turnstream.protocol.newer import Unknown
from turnstream.protocol.parts import FilePart
from turnstream.store.attachments import stored_in
from turnstream.text import to_json
from turnstream_api.streaming.encoder import Encoder

_FRAME = b"id: %b:%b\nevent: %b\ndata: %b\n\n"
_NAMES = {
    kind: str(kind.__struct_config__.tag).encode()
    for kind in get_args(Event)
    if kind not in (FilePart, Snapshot)
}
"""Of the events that every viewer gets as the worker encoded them, since they name no file."""


class EventEncoder(Encoder):
    def __init__(self, turn_id: str, conversation_id: str, cursor: bytes) -> None:
        turn = to_json({"type": "turn", "turnId": turn_id, "sessionId": conversation_id})
        self._first = _FRAME % (turn_id.encode(), cursor, b"turn", turn)

    def begin(self) -> bytes:
        return self._first

    def encode(self, entries: Sequence[Entry]) -> bytes:
        return b"".join(map(self._frame, entries))

    def _frame(self, entry: Entry) -> bytes:
        if name := _NAMES.get(type(entry.event)):
            return _FRAME % (entry.turn, entry.id, name, entry.json)
        return _FRAME % (entry.turn, entry.id, _name_of(entry.event), self._linked(entry))

    def _linked(self, entry: Entry) -> bytes:
        event = entry.event
        if isinstance(event, FilePart):
            return to_json(self.link(event))
        if isinstance(event, Snapshot) and self.linker and stored_in(event.parts):
            return to_json(replace(event, parts=self.linker.parts(event.parts)))
        return entry.json


def _name_of(event: Event | Unknown) -> bytes:
    name = event["type"] if isinstance(event, Unknown) else event.__struct_config__.tag
    return str(name).encode()
