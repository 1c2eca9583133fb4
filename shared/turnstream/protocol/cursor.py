"""A place in a turn's log, as a client sends it."""

from typing import NamedTuple

from turnstream.errors import Refusal
from turnstream.protocol import entry


class Cursor(NamedTuple):
    turn_id: str
    position: bytes

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        turn_id, _, position = text.strip().partition(":")
        if not turn_id or not entry.ID.fullmatch(position):
            raise Refusal(400, "invalid_cursor")
        return cls(turn_id, position.encode())
