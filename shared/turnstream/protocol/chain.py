"""Which entries continue from a reader's cursor. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from turnstream.protocol import entry
from turnstream.protocol.entry import END, UNKNOWN, Entry, order
from turnstream.protocol.events import Snapshot


class Advance(NamedTuple):
    entries: list[Entry]
    """What the reader must fold, with no gap and no repeat."""
    cursor: bytes
    gap: bool
    """Whether later entries were left out, because something before them is missing."""


def advance(cursor: bytes, entries: Iterable[Entry], *, whole: bool) -> Advance:
    """`whole` says that missing entries cannot be had elsewhere, so a snapshot may bridge a gap.

    That holds for entries from the log or the row. It does not hold for published ones, since the
    log may still have those that the subscription missed.
    """
    taken, gap = [], False
    for item in entries:
        if item.follows == cursor:
            # A reader at the entry that an opening follows holds its parts, and needs no snapshot.
            opens = item.id.endswith(b"-0") and item.id != END
            if not opens:
                taken.append(item)
        elif order(item.id) <= order(cursor):
            continue
        elif not whole:
            return Advance(taken, cursor, True)
        elif item.parts is not None:
            taken += [entry.make(item.turn, UNKNOWN, cursor, Snapshot(item.parts)), item]
        elif isinstance(item.event, Snapshot):
            taken.append(item)
        else:
            gap = True
            continue
        cursor, gap = item.id, False
    return Advance(taken, cursor, gap)
