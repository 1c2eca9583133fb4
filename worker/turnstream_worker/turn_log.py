"""One running turn's side of its log."""

import asyncio
import enum
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from turnstream.protocol import entry
from turnstream.protocol.events import Event, Outcome, Snapshot, Text, Thinking
from turnstream.protocol.parts import Part
from turnstream.runtime.outage import backoff
from turnstream.store.turns import Hold
from turnstream_worker.holds import Heed

if TYPE_CHECKING:
    from turnstream_worker.writer import Writer

MAX_DELTA_CHARS = 16 * 1024
"""Longer text is logged in pieces, so that a viewer never has to hold all of it."""


def _pieces(text: str) -> Iterator[str]:
    """Each ends with a whole word, unless its second half has no space."""
    start = 0
    while (limit := start + MAX_DELTA_CHARS) < len(text):
        end = text.rfind(" ", limit - MAX_DELTA_CHARS // 2, limit) + 1 or limit
        yield text[start:end]
        start = end
    yield text[start:]


class Flush(enum.Enum):
    LANDED = enum.auto()
    REFUSED = enum.auto()
    """The log did not end where its writer expected."""
    UNKNOWN = enum.auto()
    """Redis did not answer, or could not write."""


class TurnLog:
    """One turn's entries that Redis does not have yet.

    When a write is refused, or its fate is unknown, nothing is retried or queued up. The log is
    broken until the database gives a new attempt number, and then opens again from the parts.
    """

    def __init__(
        self, writer: "Writer", hold: Hold, parts: Callable[[], list[Part]], heed: Heed
    ) -> None:
        """`parts` gives the fold of all that has been appended.

        `heed` is told what the database says of the turn whenever it is asked.
        """
        self.turn = hold.turn_id.encode()
        self.uncounted_bytes = 0
        """What it has written that the log budget has not been told of."""
        self._writer = writer
        self._hold = hold
        self._heed = heed
        self._parts = parts
        self._attempt = self._number = 0
        self._taken = entry.START
        """The id of the last entry that is encoded."""
        self._encoded: list[bytes] = []
        self._pending: list[Event] = []
        self._mergeable = False
        self._kinds_begun: set[type] = set()
        self._scheduled = self._in_flight = self._broken = self._closed = False
        self._written = False
        self._opening_encoded = self._opening_in_flight = self._opening_refused = False
        self._drained: asyncio.Future[None] | None = None
        self._reopening: asyncio.Task[None] | None = None
        self._delays = backoff()
        writer.add(self)

    def cursor(self, ahead: int = 0) -> bytes:
        """The id at which the parts stand, or will after `ahead` more entries."""
        self._mergeable = False  # that id must go on meaning these parts
        return b"%d-%d" % (self._attempt, self._number + len(self._pending) + ahead)

    def open(
        self, attempt: int, follows: bytes, parts: list[Part], *, lazily: bool = False
    ) -> None:
        """Start an attempt. A viewer at `follows` already holds its starting parts.

        An opening that tells no viewer anything can go `lazily`, with the first event.
        """
        self._encode()
        self._attempt, self._number, self._taken = attempt, 0, b"%d-0" % attempt
        self._encoded.append(entry.line(self.turn, self._taken, follows, Snapshot(parts)))
        self._broken, self._opening_encoded = False, True
        if not lazily:
            self._schedule()

    def append(self, event: Event) -> None:
        if self._broken:
            self._number += 1  # an id that no viewer will see, so all will get a snapshot
            return
        if type(event) is Text or type(event) is Thinking:
            kind, delta, pending = type(event), event.delta, self._pending
            if (
                self._mergeable
                and type(last := pending[-1]) is kind
                and len(last.delta) + len(delta) <= MAX_DELTA_CHARS
            ):
                pending[-1] = kind(last.delta + delta)
            elif len(delta) <= MAX_DELTA_CHARS:
                pending.append(event)
            else:
                pending += map(kind, _pieces(delta))
            self._mergeable = True
        else:
            self._pending.append(event)
            self._mergeable = False
        self._schedule()
        if type(event) not in self._kinds_begun:  # such as the first token of the answer
            self._kinds_begun.add(type(event))
            self._writer.hurry(self)

    async def close(self, outcome: Outcome | None = None) -> None:
        """Send what is left, and the outcome if there is one. Never raises for an outage."""
        if self._closed:
            return
        self._closed = True
        if self._reopening:
            self._reopening.cancel()
        if outcome:
            self._encode()
            self._encoded.append(
                entry.closing_line(self.turn, self.cursor(), outcome, self._parts())
            )
            self._schedule()
        try:
            await self.drain()
        finally:
            self._writer.remove(self)

    async def drain(self) -> None:
        """Wait until Redis has answered for everything appended so far."""
        if self._scheduled or self._in_flight:
            self._drained = asyncio.get_running_loop().create_future()
            self._writer.hurry(self)
            await self._drained
        else:
            await asyncio.sleep(0)

    def mark_broken(self) -> None:
        """Redis may not have what was sent, or someone else may have the turn."""
        if self._broken or self._closed:
            return
        self._encode()
        self._broken, self._encoded, self._opening_encoded = True, [], False
        self._reopen_soon()

    def restate(self) -> None:
        """Log all the parts again, for a reader that finds some missing. Others notice nothing."""
        if self._written and not self._closed:
            self._reopen_soon()

    def take(self) -> bytes:
        self._encode()
        lines = b"".join(self._encoded)
        self._encoded.clear()
        self._scheduled, self._in_flight = False, True
        self._opening_in_flight, self._opening_encoded = self._opening_encoded, False
        return lines

    def flushed(self, flush: Flush) -> None:
        self._in_flight, self._written = False, True
        if flush is not Flush.LANDED:
            self._opening_refused = self._opening_in_flight and flush is Flush.REFUSED
            self.mark_broken()
        if self._drained and not (self._scheduled or self._drained.done()):
            self._drained.set_result(None)

    def _encode(self) -> None:
        for event in self._pending:
            self._number += 1
            follows, self._taken = self._taken, b"%d-%d" % (self._attempt, self._number)
            self._encoded.append(entry.line(self.turn, self._taken, follows, event))
        self._pending.clear()
        self._mergeable = False

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._writer.schedule(self)

    def _reopen_soon(self) -> None:
        if not self._reopening:
            self._reopening = self._writer.tasks.start(self._reopen())

    async def _reopen(self) -> None:
        await asyncio.sleep(next(self._delays))
        if (attempt := await self._writer.holds.renumber(self._hold, self._heed)) is None:
            return
        if self._opening_refused:
            # The turn is still ours, so what stood in the way is from before the database was
            # restored, or is not a log at all.
            self._opening_refused = False
            await self._writer.discard(self)
        self._reopening = None
        self.open(attempt, self.cursor(), self._parts())
