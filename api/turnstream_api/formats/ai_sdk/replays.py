"""Whether a client that resumes by counting chunks can be given the same chunks again."""

from turnstream.errors import Unavailable
from turnstream.protocol.chain import advance
from turnstream.protocol.entry import START
from turnstream.protocol.events import Snapshot
from turnstream.redis.log import after
from turnstream.store.rows import Row
from turnstream_api.replica import Replica


async def has_no_snapshot(replica: Replica, turn: Row) -> bool:
    """Whether the log, read from the start, has only added to the turn so far."""
    cursor, start = START, START
    while True:
        try:
            page = await replica.hub.reads.page(turn, start)
        except Unavailable:
            return False
        entries, cursor, gap = advance(cursor, page.entries, whole=True)
        if gap or any(isinstance(entry.event, Snapshot) for entry in entries):
            return False
        if not page.more:
            return page.ending is None or cursor == page.row.entry_id
        turn, start = page.row, after(page.cursor)
