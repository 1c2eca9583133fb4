"""Reading a turn's log as far as its row bears it out.

Redis may hold anything: a log that was trimmed, one from before the database was restored, or a
stranger's key. So the row decides which entries count, and only the row says how a turn ended.
"""

import asyncio
import contextlib
import logging
import sys
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from turnstream.backend import Backend
from turnstream.errors import Unavailable
from turnstream.protocol.chain import advance
from turnstream.protocol.difference import Run
from turnstream.protocol.entry import END, ID, START, Entry, order
from turnstream.protocol.fold import LosslessFold
from turnstream.protocol.parts import Part
from turnstream.redis.log import after
from turnstream.store import messages
from turnstream.store.rows import Row
from turnstream.text import to_json

logger = logging.getLogger(__name__)

SHORT_BYTES = 256 * 1024
"""Folding more of a log than this counts as a large read."""
LARGE_READS_PER_OWNER = 2

_large_reads: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()


class _TooLong(Exception):
    pass


class Page(NamedTuple):
    row: Row
    """The row that was given, or a newer outline if the log was ahead of it."""
    entries: Sequence[Entry] = ()
    """Never the closing entry."""
    ending: int | None = None
    """The `fingerprint` of the closing entry's parts, if the page reached it."""
    cursor: bytes = START
    """The last entry that was looked at, or `START` if there was none."""
    more: bool = False
    stale: bool = False
    """The log was not of this turn as the database knows it, and is now deleted."""


class Progress(NamedTuple):
    row: Row
    """If the turn is unfinished, this may be an outline."""
    parts: list[Part]
    cursor: bytes


def large_reads_of(owner: str) -> asyncio.Semaphore:
    """Each large read takes megabytes and milliseconds, so an owner's take turns."""
    return _large_reads.setdefault(owner, asyncio.Semaphore(LARGE_READS_PER_OWNER))


async def page(backend: Backend, row: Row, start: bytes, subscriber: str = "") -> Page:
    """A page of the log from `start`. The subscriber gets an unfinished turn's later entries."""
    if row.cursor is None:  # the message was edited, so its log leads to other parts
        return Page(row)
    turn, subscriber = row.id.encode(), subscriber if row.unfinished else ""
    entries, cursor, more = await backend.log.read(turn, start, subscriber)
    log_end = cursor
    if more and row.unfinished and ID.fullmatch(start.decode()):
        # Readers use each page as it comes, so the log's end is checked with the first.
        [log_end] = await backend.log.subscribe([turn], subscriber)
        if log_end == START:  # another reader may have just deleted it for what it found there
            return Page(row)
    ending = None
    if entries and entries[-1].id == END:
        ending = fingerprint(entries.pop().parts or [])
    if _is_ahead(log_end, row):
        try:
            row = await current(backend, row)
        except Unavailable:
            return Page(row, entries, None, cursor, more)
        # The database numbers each attempt, and commits each outcome, before the log has it.
        if _is_ahead(log_end, row):
            logger.warning("turn %s: its log disagrees with the database, and is deleted", row.id)
            await backend.log.delete([row.id])
            return Page(row, stale=True)
    if row.cursor is None:
        return Page(row)
    if not row.unfinished and order(cursor) > (end := order(row.entry_id)):
        # A superseded worker may have gone on writing after the parts that were committed.
        entries, more = [item for item in entries if order(item.id) <= end], False
    return Page(row, entries, ending, cursor, more)


def fingerprint(parts: list[Part]) -> int:
    """Stands for parts that may be too large to keep while the row is read."""
    # A string remembers its hash, so this is quick for all but the first viewer of a shared row.
    return hash(
        tuple(
            (type(part).__name__, part.text) if isinstance(part, Run) else to_json(part)
            for part in parts
        )
    )


def _is_ahead(id: bytes, row: Row) -> bool:
    """Whether an entry is of an attempt, or an outcome, that the row does not know."""
    return row.unfinished and order(id)[0] > row.attempt


async def current(backend: Backend, row: Row) -> Row:
    """The row's outline as it is now."""
    return await backend.db.run(messages.outline, row.id) or deleted(row)


async def whole(backend: Backend, row: Row) -> Row:
    """The row as it is now, with all its parts."""
    return await backend.db.run(messages.by_id, row.id) or deleted(row)


def deleted(row: Row) -> Row:
    """To its readers, a turn that was deleted is stopped and empty."""
    empty = replace(row, parts=[], lacks_parts=False, cursor=None, unfinished=False)
    return replace(empty, status="stopped", stop_reason="aborted")


async def latest(backend: Backend, row: Row) -> Progress:
    """A turn's parts: those of its whole row, and all that its log adds to them without a gap."""
    assert not row.lacks_parts
    with contextlib.suppress(_TooLong):
        return await _fold(backend, row, SHORT_BYTES)
    async with large_reads_of(row.owner):
        return await _fold(backend, row, sys.maxsize)


async def _fold(backend: Backend, row: Row, room: int) -> Progress:
    fold = LosslessFold(row.parts)
    cursor = start = row.entry_id
    furthest = START
    while row.unfinished:
        read = await page(backend, row, start)
        row = read.row
        if read.stale or not row.unfinished:
            break
        entries, cursor, _ = advance(cursor, read.entries, whole=True)
        furthest = max(furthest, read.cursor, key=order)
        for item in entries:
            fold.add(item.event)
            room -= item.size
        if not read.more:
            if order(cursor) < order(furthest) or (row.status == "streaming" and furthest == START):
                await backend.log.ask_to_restate(row.id.encode())
            return Progress(row, fold.parts, cursor)
        if room < 0:
            raise _TooLong
        fold.compact()
        start = after(read.cursor)
    row = await whole(backend, row) if row.lacks_parts else row
    return Progress(row, row.parts, row.entry_id)
