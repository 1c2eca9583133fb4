"""An event's id on the wire, `TURN:CURSOR`, which a client sends back to resume after it."""

from typing import NamedTuple

from turnstream.errors import Refusal
from turnstream.protocol import entry


class EventId(NamedTuple):
    turn_id: str
    cursor: bytes

    @classmethod
    def parse(cls, text: str) -> "EventId":
        turn_id, _, cursor = text.strip().partition(":")
        if not turn_id or not entry.ID.fullmatch(cursor):
            raise Refusal(400, "invalid_cursor")
        return cls(turn_id, cursor.encode())
