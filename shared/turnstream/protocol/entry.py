"""A log entry, and the line of bytes that carries it through Redis.

An entry's id is `ATTEMPT-N`, and a reader's cursor is the id of the last entry that it has. Each
entry names the id that it follows, so a gap shows at once.

`ATTEMPT-0` opens an attempt with its starting parts, and `END` closes the turn with its final
parts. Both restate everything, so they can be read from any cursor.
"""

import re

import msgspec

from turnstream.protocol.decoding import decode_event, decode_parts
from turnstream.protocol.events import Event, Outcome
from turnstream.protocol.parts import Part, ToolPart, ended, size_of
from turnstream.text import to_json

START = b"0-0"
END = b"4294967295-0"
UNKNOWN = b"0-1"
"""The cursor of a viewer whose parts match no entry. No entry has or continues it."""
NOTHING = b"-"
"""What an entry follows when everyone needs a snapshot."""

ID = re.compile(r"(?:0|[1-9][0-9]{0,9})-(?:0|[1-9][0-9]{0,11})")

_decode_known_event = msgspec.json.Decoder(Event).decode


class Entry(msgspec.Struct, frozen=True, gc=False):
    turn: bytes
    id: bytes
    follows: bytes
    event: Event
    json: bytes
    """The event as the worker encoded it, once for every viewer."""
    size: int
    """About how many bytes it holds, parts included."""
    parts: list[Part] | None = None
    """The committed parts, on the closing entry."""
    is_newer: bool = False
    """Whether `json` has a type or a field that this version does not know."""


def make(turn: bytes, id: bytes, follows: bytes, event: Event) -> Entry:
    json = to_json(event)
    return Entry(turn, id, follows, event, json, len(json))


def closing(
    turn: bytes, follows: bytes, outcome: Event, parts: list[Part], json: bytes | None = None
) -> Entry:
    parts, json = ended(parts), json or to_json(outcome)
    if any(isinstance(part, ToolPart) and part.approval == "lapsed" for part in parts):
        follows = NOTHING  # no event says that an approval lapsed, so a snapshot must
    return Entry(turn, END, follows, outcome, json, len(json) + size_of(parts), parts)


def line(turn: bytes, id: bytes, follows: bytes, event: Event) -> bytes:
    return b"%b %b %b %b\n" % (turn, id, follows, to_json(event))


def closing_line(turn: bytes, follows: bytes, outcome: Event, parts: list[Part]) -> bytes:
    return b"%b %b %b %b\t%b\n" % (turn, END, follows, to_json(outcome), to_json(parts))


def parse(lines: bytes) -> list[Entry]:
    """A line that cannot be read is left out, which readers notice as they would any gap."""
    entries = []
    for text in lines.split(b"\n")[:-1]:
        try:
            turn, id, follows, json = text.split(b" ", 3)
            if id == END:
                json, _, parts = json.partition(b"\t")
                if isinstance(outcome := decode_event(json), Outcome):
                    entries.append(closing(turn, follows, outcome, decode_parts(parts), json))
                continue
            try:
                item = Entry(turn, id, follows, _decode_known_event(json), json, len(json))
            except msgspec.ValidationError:
                item = Entry(turn, id, follows, decode_event(json), json, len(json), is_newer=True)
            entries.append(item)
        except (ValueError, msgspec.DecodeError, RecursionError):
            continue
    return entries


def order(id: bytes) -> tuple[int, int]:
    attempt, _, number = id.partition(b"-")
    return int(attempt), int(number)
