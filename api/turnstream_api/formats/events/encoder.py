"""The event stream: every event, under its own name."""

from collections.abc import Sequence
from typing import get_args

from turnstream.protocol.entry import Entry
from turnstream.protocol.events import Event
from turnstream.protocol.newer import Unknown
from turnstream.text import to_json
from turnstream_api.streaming.encoder import Encoder

_FRAME = b"id: %b:%b\nevent: %b\ndata: %b\n\n"
_NAMES = {kind: str(kind.__struct_config__.tag).encode() for kind in get_args(Event)}


class EventEncoder(Encoder):
    def __init__(self, turn_id: str, conversation_id: str, cursor: bytes) -> None:
        turn = to_json({"type": "turn", "turnId": turn_id, "sessionId": conversation_id})
        self._first = _FRAME % (turn_id.encode(), cursor, b"turn", turn)

    def begin(self) -> bytes:
        return self._first

    def encode(self, entries: Sequence[Entry]) -> bytes:
        return b"".join(map(_frame, entries))


def _frame(entry: Entry) -> bytes:
    name = _NAMES.get(type(entry.event)) or _newer_name(entry.event)
    return _FRAME % (entry.turn, entry.id, name, entry.json)


def _newer_name(event: Event | Unknown) -> bytes:
    name = event["type"] if isinstance(event, Unknown) else event.__struct_config__.tag
    return str(name).encode()
