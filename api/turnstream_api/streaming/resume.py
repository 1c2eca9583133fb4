"""What a viewer resumes from: its client's cursor, and its turn's row. No I/O."""

from turnstream.protocol import entry
from turnstream.protocol.entry import NOTHING, Entry
from turnstream.protocol.events import Snapshot
from turnstream.store.rows import Row


def from_row(row: Row, *, log_agrees: bool) -> Entry:
    """The entry that a row stands for: the closing one, or a snapshot of the parts so far."""
    turn = row.id.encode()
    if outcome := row.outcome:
        trusted = row.cursor and (log_agrees or not row.parts)
        return entry.closing(turn, row.entry_id if trusted else NOTHING, outcome, row.parts)
    return entry.make(turn, row.entry_id, NOTHING, Snapshot(row.parts))
