"""One reader of one turn: live entries while it keeps up, the log or the row when it does not."""

import asyncio
import contextlib
from collections.abc import Callable

from msgspec.structs import replace

from turnstream.backend import Backend
from turnstream.errors import Unavailable
from turnstream.protocol import chain, entry
from turnstream.protocol.entry import END, START, UNKNOWN, Entry, order
from turnstream.protocol.events import Approval, Event, Snapshot
from turnstream.protocol.parts import ToolPart, size_of
from turnstream.redis.log import after
from turnstream.runtime.outage import retry_outages
from turnstream.store.rows import Row
from turnstream.turns import reading
from turnstream_api.streaming import resume

MAX_INBOX_BYTES = 128 * 1024
"""A viewer this far behind loses its inbox, and reads the log once its client reads again."""
BATCH_BYTES = 32 * 1024
ENTRY_BYTES = 200
"""What an entry takes besides its JSON."""
MAX_ROW_BYTES = 32 * 1024
"""A viewer does not keep a larger row's parts, and reads them again when it needs them."""


class Viewer:
    def __init__(
        self, backend: Backend, channel: str, turn: Row, position: bytes, until_waiting: bool
    ) -> None:
        self.turn = turn.id.encode()
        self.position = UNKNOWN if position == END else position
        self.until_waiting = until_waiting
        self.waiting_row: Row | None = None
        """With `until_waiting`, the row that says that the turn waits."""
        self.is_live = False
        """Whether the last entries came by the subscription, which all viewers share."""
        self.heard = True
        """Whether anything of use has come since the hub's last sweep."""
        self.shortcut: Callable[[Entry], bool] | None = None
        """May send an entry there and then, which saves waking a task. Returns whether it did."""
        self._backend = backend
        self._channel = channel
        self.row = turn
        """The turn's row as last read, perhaps without its parts."""
        self._keep(turn)
        self._verified = position == START or position.decode() == turn.cursor
        """Whether the position is known to be a real one. A client can send any cursor."""
        self._may_wait = until_waiting and turn.status == "waiting"
        self._inbox: list[Entry] = []
        self._inbox_bytes = 0
        self._waiter: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._behind = True
        self._log_seen = self._asking = False
        self._newest = START
        """The last id that is known to have been logged."""
        self._stranded = False
        """The log cannot take it to `_newest`, so only a snapshot can."""
        self._next_page: bytes | None = None
        self._before_batch = self.position

    @property
    def ended(self) -> bool:
        return self.position == END or self.waiting_row is not None

    @property
    def is_in_doubt(self) -> bool:
        """Whether it must read the log again even if the log has nothing new."""
        return self._stranded or not self._verified

    def skip_catch_up(self) -> None:
        """Every entry of the turn is still to come."""
        self._behind = False

    def offer(self, item: Entry) -> None:
        self.heard = not self._stranded
        # Only while `next` waits, since then all that came before has been sent.
        shortcut = self.shortcut
        if self._waiter and item.follows == self.position and shortcut and shortcut(item):
            self.position, self._log_seen = item.id, True
            return
        self._inbox.append(item)
        self._inbox_bytes += item.size + ENTRY_BYTES
        self.shed()
        self.wake()

    def shed(self) -> None:
        """Drop a long inbox, unless the client keeps up."""
        if self._inbox_bytes > MAX_INBOX_BYTES and not self._asking:
            self._newest = self._inbox[-1].id
            self._inbox.clear()
            self._inbox_bytes, self._behind = 0, True

    def nudge(self, row: Row | None = None) -> None:
        """The log, or this newer row, has something that no subscription will bring."""
        if row:
            self._keep(row)
            self._may_wait = self.until_waiting and row.status == "waiting"
        self._behind = True
        self.wake()

    def lose_row(self) -> None:
        self.nudge(reading.deleted(self.row))

    def wake(self) -> None:
        if self._waiter:
            if not self._waiter.done():
                self._waiter.set_result(None)
            self._waiter = None

    async def next(self) -> list[Entry]:
        """The entries to send now. After `wake` there may be none."""
        self._asking = True
        if not (self._inbox or self._behind or self._may_wait):
            self._waiter = self._loop.create_future()
            await self._waiter
        self._before_batch, self.is_live, send = self.position, not self._behind, []
        if self._behind:
            send = await self._catch_up()
        elif self._inbox:
            send = self._take_inbox()
        elif self._may_wait:
            await self._check_waiting()
        if self.until_waiting and any(_asks(item.event) for item in send):
            self._may_wait = True
        self._asking = False
        return send

    def put_back(self) -> None:
        """The entries that `next` has just returned were not sent. It will read them again."""
        self.position, self._next_page, self._behind = self._before_batch, None, True

    def _keep(self, row: Row) -> None:
        if row.unfinished and not self.row.unfinished:
            return  # it was read before the one that is kept
        self._row_is_whole = size_of(row.parts) <= MAX_ROW_BYTES
        self.row = row if self._row_is_whole else replace(row, parts=[])

    def _take_inbox(self) -> list[Entry]:
        inbox, size = [], 0
        for item in self._inbox:
            inbox.append(item)
            if (size := size + item.size + ENTRY_BYTES) >= BATCH_BYTES:
                break
        del self._inbox[: len(inbox)]
        self._inbox_bytes -= size
        send, position, gap = chain.advance(self.position, inbox, whole=self._stranded)
        if position != self.position:
            self.position, self._next_page, self._stranded = position, None, False
        if gap:
            self._newest, self._behind = inbox[-1].id, not self._stranded
        self._log_seen = True
        return send

    async def _catch_up(self) -> list[Entry]:
        self._behind = False
        if self.position == UNKNOWN:
            return await self._start_afresh()
        row, is_whole = self.row, self._row_is_whole
        try:
            start = self._next_page or self.position
            page = await reading.page(self._backend, row, start, self._channel)
        except Unavailable:
            if row.status == "streaming":
                return []  # the hub's sweep will nudge again
            page = reading.Page(row)
        if page.row is not row:
            row, is_whole = page.row, True
            self._keep(row)
        found = page.last != START
        if page.stale or not (self._verified or found):
            self.position, self._newest, self._behind = UNKNOWN, START, True
            return []
        self._verified, self._log_seen = True, self._log_seen or found
        self._newest = max(self._newest, page.last, key=order)
        if found:
            self._next_page = after(page.last)

        send, position, _ = chain.advance(self.position, page.entries, whole=True)
        if page.more:
            self.position, self._behind = position, True
            return send
        if self._row_adds(row, position):
            row = row if is_whole else await self._read_row()
            if page.ending not in (None, reading.fingerprint(row.parts)):
                self.position, self._behind = UNKNOWN, True  # the log leads to another ending
                return []
            item = resume.from_row(row, log_agrees=self._log_seen)
            rest, position, _ = chain.advance(position, [item], whole=True)
            send += rest
        self.position, self._stranded = position, order(position) < order(self._newest)
        if not self._stranded:  # or it would read again all that it has passed over
            self._next_page = None
        if self._stranded or (row.status == "streaming" and not self._log_seen):
            await self._backend.log.ask_to_restate(self.turn)
        return send

    async def _start_afresh(self) -> list[Entry]:
        """One snapshot of the turn as it stands, in place of whatever the client holds."""
        row = self.row if self._row_is_whole else await self._read_row()
        parts, position = row.parts, row.entry_id
        with contextlib.suppress(Unavailable):
            row, parts, position = await reading.latest(self._backend, row)
        self._keep(row)
        self._verified, self._next_page, self._stranded = True, None, False
        if row.unfinished:
            self.position, self._behind = position, True
            return [entry.make(self.turn, position, UNKNOWN, Snapshot(parts))]
        closing = resume.from_row(row, log_agrees=False)
        send, self.position, _ = chain.advance(UNKNOWN, [closing], whole=True)
        return send

    def _row_adds(self, row: Row, position: bytes) -> bool:
        """Whether the row has news for a viewer that has read all that the log has."""
        if not row.unfinished:
            return True
        # A running turn's row can be a moment ahead of its log, which will catch up.
        if self._log_seen and row.status == "streaming":
            return False
        return order(row.entry_id) > order(position)

    async def _read_row(self) -> Row:
        row = await retry_outages(lambda: reading.current(self._backend, self.row))
        self._keep(row)
        return row

    async def _check_waiting(self) -> None:
        self._may_wait = False
        row = await self._read_row()
        if row.status != "waiting":
            self._behind |= not row.unfinished
        # The viewer is ahead if the log was opened again after the row was written.
        elif order(self.position) >= order(row.entry_id):
            self.waiting_row = row


def _asks(event: Event) -> bool:
    """Whether the turn may now wait. A snapshot can stand for the approval that it waits for."""
    if isinstance(event, Snapshot):
        return any(isinstance(p, ToolPart) and p.approval == "pending" for p in event.parts)
    return isinstance(event, Approval)
