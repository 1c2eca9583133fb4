"""The token stream: a turn's text and its outcome, in `data:` lines alone."""

from collections.abc import Sequence
from typing import Any

from turnstream.protocol.entry import Entry
from turnstream.protocol.events import Done, Error, Snapshot, Text
from turnstream.protocol.message import content, status_of
from turnstream.protocol.parts import text_of
from turnstream.text import to_json
from turnstream_api.streaming.encoder import Encoder

_FRAME = b"id: %b:%b\ndata: %b\n\n"


class TokenEncoder(Encoder):
    def begin(self) -> bytes:
        return b":ok\n\n"

    def encode(self, entries: Sequence[Entry]) -> bytes:
        return b"".join([_FRAME % (e.turn, e.id, to_json(d)) for e in entries if (d := _data(e))])


def _data(entry: Entry) -> dict[str, Any] | None:
    event = entry.event
    if type(event) is Text:
        return {"token": event.delta}
    match event:
        case Snapshot():
            return {"replace": text_of(event.parts)}
        case Done() | Error(stop_reason="aborted"):
            text = content("assistant", text_of(entry.parts or []), status_of(event))
            return {"done": True, "messageId": entry.turn.decode(), "content": text}
        case Error():
            return {"error": event.error_message or event.stop_reason}
    return None
