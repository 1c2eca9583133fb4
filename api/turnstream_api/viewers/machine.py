"""What one viewer of one turn must be sent next. No I/O.

A viewer has three sources. Published entries are cheap, because all viewers share them, but any of
them may be lost. The log has what was not heard, unless Redis lost that too. The row is the truth,
but it is late while the turn runs. The machine uses the cheapest that continues from its cursor.

Its driver calls `next` whenever the client can take more, and does what the returned action says.
The result of a read goes to the method that the action names, which returns the next action. News
(`published`, `nudge` and the sweep's checks) may come at any time, also during a read.
"""

import enum
from collections.abc import Sequence

from msgspec import Struct

from turnstream.protocol import chain, entry
from turnstream.protocol.entry import END, NOTHING, START, UNKNOWN, Entry, order
from turnstream.protocol.events import Approval, Event, Snapshot
from turnstream.protocol.parts import ToolPart
from turnstream.redis.log import after
from turnstream.store.rows import Row
from turnstream.turns.reading import Page, Progress, fingerprint

MAX_INBOX_BYTES = 128 * 1024
"""A viewer this far behind loses its inbox, and reads the log once its client reads again."""
BATCH_BYTES = 32 * 1024
ENTRY_BYTES = 200
"""What an entry takes besides its JSON."""


class State(enum.Enum):
    LIVE = enum.auto()
    """It has all that the log had, and takes entries as they are published."""
    BEHIND = enum.auto()
    """The log or the row may have something that will not be published again."""
    LOST = enum.auto()
    """Nobody knows what its client holds, so it needs a snapshot of the turn as it stands."""
    STRANDED = enum.auto()
    """The log lacks the entries after its cursor. It waits for a snapshot from the worker."""
    CUT_OFF = enum.auto()
    """Redis did not answer. It takes what is published, and reads again after the next sweep."""
    READING_LOG = enum.auto()
    READING_PARTS = enum.auto()
    """It is at the log's end, and reads the row for the parts or the outcome that come after."""
    READING_LATEST = enum.auto()
    READING_STATUS = enum.auto()
    """It has sent a request for approval, and reads the row to see whether the turn waits."""
    WAITING = enum.auto()
    """Final, with `until_waiting`: the turn waits, and the client has all that came before."""
    ENDED = enum.auto()
    """Final: the outcome has been sent."""


class Trust(enum.IntEnum):
    """What shows that a viewer's cursor is a real place in its turn."""

    NOTHING = enum.auto()
    """A client can send any cursor."""
    ROW = enum.auto()
    """It is the start, or a cursor that the row has had."""
    LOG = enum.auto()
    """The log had entries there or later."""


class Send(Struct, frozen=True):
    entries: Sequence[Entry] = ()
    """They continue from the last that were sent, with no gap and no repeat. There may be none."""
    are_shared: bool = False
    """Whether they were published, so that other viewers hold the same objects."""


class AskToRestate(Struct, frozen=True):
    """Ask the turn's worker to log a snapshot."""

    then: Send


class ReadLog(Struct, frozen=True):
    """Subscribe, read a page, and call `log_read` or `log_unavailable`."""

    row: Row
    start: bytes


class ReadRow(Struct, frozen=True):
    """Read the row with all its parts, and call `row_read`."""

    row: Row


class ReadLatest(Struct, frozen=True):
    """Read the turn as it stands, and call `latest_read`."""

    row: Row


class Wait(Struct, frozen=True):
    """Call `next` again when there has been news."""


Action = Send | AskToRestate | ReadLog | ReadRow | ReadLatest | Wait

_WAIT = Wait()
_LISTENING = (State.LIVE, State.STRANDED, State.CUT_OFF)
_FINAL = (State.WAITING, State.ENDED)
# Looking a member up on its class is slow in Python 3.11, and these are used for each token.
_LIVE, _STRANDED, _BY_LOG = State.LIVE, State.STRANDED, Trust.LOG


class Machine:
    state: State

    def __init__(self, row: Row, cursor: bytes, *, until_waiting: bool) -> None:
        self.turn = row.id.encode()
        # A client that had the outcome of a turn that is unfinished saw it before a restore.
        self.cursor = UNKNOWN if cursor == END else cursor
        self.row = row
        """The outline of the turn's row as last read. A viewer never keeps large parts."""
        self._keep(row)
        self._fall_behind()
        self._trust = Trust.ROW if cursor in (START, row.entry_id) else Trust.NOTHING
        self._until_waiting = until_waiting
        self._may_wait = until_waiting and row.status == "waiting"

        self._inbox: list[Entry] = []
        self._inbox_bytes = 0
        self._client_is_ready = False
        self._heard_since_sweep = True
        self._nudged_during_read = False

        self._furthest = START
        """The last entry that is known to have been logged."""
        self._next_page: bytes | None = None
        """Where to go on reading, if that is past the cursor because of a gap."""
        self._row_before_page = self.row
        self._last_page: Page | None = None
        """Held back in `READING_PARTS`, since the row may show that it must not be sent."""
        self._cursor_before_send = self.cursor

    @property
    def is_over(self) -> bool:
        return self.state in _FINAL

    # The client

    def next(self) -> Action:
        """The client can take more."""
        self._client_is_ready, self._cursor_before_send = True, self.cursor
        if self.state in _LISTENING:
            if self._inbox:
                return self._take_inbox()
            if not self._may_wait:
                return _WAIT
            self.state, self._may_wait = State.READING_STATUS, False
            return ReadRow(self.row)
        if self.state is State.LOST:
            self.state = State.READING_LATEST
            return ReadLatest(self.row)
        assert self.state is State.BEHIND, self.state
        self.state, self._row_before_page = State.READING_LOG, self.row
        return ReadLog(self.row, self._next_page or self.cursor)

    def put_back(self) -> None:
        """The entries of the last `Send` were not sent. They will be read again."""
        self.cursor, self._next_page = self._cursor_before_send, None
        self._fall_behind()

    def sent_directly(self, item: Entry) -> None:
        """During a `Wait`, the driver has itself sent a delta that follows the cursor."""
        self.cursor, self._trust, self._heard_since_sweep = item.id, _BY_LOG, True

    # News

    def published(self, item: Entry) -> None:
        self._heard_since_sweep = self.state is not _STRANDED
        self._inbox.append(item)
        self._inbox_bytes += item.size + ENTRY_BYTES
        if self._inbox_bytes > MAX_INBOX_BYTES:
            self._drop_inbox_if_stalled()

    def nudge(self, row: Row | None = None) -> None:
        """The log, or this newer row, may have something that will not be published."""
        if row:
            self._keep(row)
            self._may_wait = self._until_waiting and row.status == "waiting"
        if self.state in _LISTENING:
            self._fall_behind()
        elif self.state not in (State.BEHIND, State.LOST):
            self._nudged_during_read = True

    def sweep(self) -> bool:
        """Whether it has heard nothing since the last sweep, and so may have missed something."""
        if self._inbox_bytes > MAX_INBOX_BYTES:
            self._drop_inbox_if_stalled()
        heard, self._heard_since_sweep = self._heard_since_sweep, False
        return self.row.unfinished and not heard

    def needs_log(self, log_end: bytes) -> bool:
        """Whether a sweep that finds the log ending there must nudge it."""
        return self.state in (State.STRANDED, State.CUT_OFF) or self._is_before(log_end)

    def needs_waiting_row(self, row_cursor: bytes) -> bool:
        """Whether a sweep that finds the turn waiting there must nudge it with the row."""
        return self._until_waiting or self._is_before(row_cursor)

    # The results of reads

    def log_read(self, page: Page) -> Action:
        if page.row is not self._row_before_page:
            self._keep(page.row)
        found = page.cursor != START
        if page.stale or not (found or self._trust > Trust.NOTHING):
            self._furthest = START
            return self._get_lost()
        if found:
            self._trust, self._next_page = Trust.LOG, after(page.cursor)
            self._furthest = max(self._furthest, page.cursor, key=order)
        entries, cursor, _ = chain.advance(self.cursor, page.entries, whole=True)
        if page.more:
            return self._send(entries, cursor, State.BEHIND)
        if not self._row_adds(cursor):
            return self._caught_up(entries, cursor)
        if not self.row.lacks_parts:
            return self._finish_from(self.row, page)
        self.state, self._last_page = State.READING_PARTS, page
        return ReadRow(self.row)

    def log_unavailable(self) -> Action:
        if self.row.status == "streaming":  # its row lacks the latest text, so wait for Redis
            return self._send((), self.cursor, State.CUT_OFF)
        return self.log_read(Page(self.row))

    def row_read(self, row: Row) -> Action:
        self._keep(row)
        if page := self._last_page:
            self._last_page = None
            return self._finish_from(row, page)
        # The viewer is past the row if the log was opened again after the row was written.
        if row.status == "waiting" and not self._is_before(row.entry_id):
            self.state = State.WAITING
            return Send()
        state = State.STRANDED if self._is_before(self._furthest) else State.LIVE
        return self._send((), self.cursor, state if row.unfinished else State.BEHIND)

    def latest_read(self, latest: Progress) -> Action:
        row, parts, cursor = latest
        self._keep(row)
        self._trust, self._next_page = max(self._trust, Trust.ROW), None
        if row.unfinished:
            snapshot = entry.make(self.turn, cursor, UNKNOWN, Snapshot(parts))
            return self._send([snapshot], cursor, State.BEHIND)
        entries, _, _ = chain.advance(UNKNOWN, [_entry_of(row, log_agrees=False)], whole=True)
        return self._send(entries, END, State.ENDED)

    # Transitions

    def _take_inbox(self) -> Send:
        batch, size = [], 0
        for item in self._inbox:
            batch.append(item)
            if (size := size + item.size + ENTRY_BYTES) >= BATCH_BYTES:
                break
        del self._inbox[: len(batch)]
        self._inbox_bytes -= size
        state = self.state
        entries, cursor, gap = chain.advance(self.cursor, batch, whole=state is _STRANDED)
        if cursor != self.cursor:
            state, self._trust, self._next_page = _LIVE, _BY_LOG, None
        if gap:
            self._furthest = batch[-1].id
            state = state if state is _STRANDED else State.BEHIND
        return self._send(entries, cursor, state, are_shared=True)

    def _drop_inbox_if_stalled(self) -> None:
        if not self._client_is_ready:
            self._furthest = self._inbox[-1].id
            self._inbox.clear()
            self._inbox_bytes = 0
            self.nudge()

    def _row_adds(self, cursor: bytes) -> bool:
        """Whether the row has news for a viewer that has read the whole log, up to this cursor."""
        if not self.row.unfinished:
            return True
        # A running turn's row can be a moment ahead of its log, which will catch up.
        if self._trust is Trust.LOG and self.row.status == "streaming":
            return False
        return order(self.row.entry_id) > order(cursor)

    def _finish_from(self, row: Row, last_page: Page) -> Action:
        """Send the log's last page, and what the row adds to it."""
        if last_page.ending is not None and last_page.ending != fingerprint(row.parts):
            return self._get_lost()  # the log leads to other parts than were committed
        rest = _entry_of(row, log_agrees=self._trust is Trust.LOG)
        entries, cursor, _ = chain.advance(self.cursor, [*last_page.entries, rest], whole=True)
        return self._caught_up(entries, cursor)

    def _caught_up(self, entries: list[Entry], cursor: bytes) -> Action:
        """These entries are all that the log and the row have for it."""
        if order(cursor) < order(self._furthest):
            return AskToRestate(self._send(entries, cursor, State.STRANDED))
        self._next_page = None
        send = self._send(entries, cursor, State.LIVE)
        has_no_log = self.row.status == "streaming" and self._trust < Trust.LOG
        return AskToRestate(send) if has_no_log else send

    def _get_lost(self) -> Send:
        return self._send((), UNKNOWN, State.LOST)

    def _send(
        self, entries: Sequence[Entry], cursor: bytes, state: State, *, are_shared: bool = False
    ) -> Send:
        self.cursor, self.state, self._client_is_ready = cursor, state, False
        if cursor == END:
            self.state = State.ENDED
        elif self._nudged_during_read:
            self._nudged_during_read = False
            self._fall_behind()
        if self._until_waiting and any(_asks(item.event) for item in entries):
            self._may_wait = True
        return Send(entries, are_shared)

    def _fall_behind(self) -> None:
        self.state = State.LOST if self.cursor == UNKNOWN else State.BEHIND

    def _is_before(self, cursor: bytes) -> bool:
        return cursor != self.cursor and order(self.cursor) < order(cursor)

    def _keep(self, row: Row) -> None:
        if row.unfinished and not self.row.unfinished:
            return  # it was read before the one that is kept
        self.row = row.outline()


def _entry_of(row: Row, *, log_agrees: bool) -> Entry:
    """The entry that a row stands for: the closing one, or a snapshot of the parts so far."""
    turn = row.id.encode()
    if outcome := row.outcome:
        trusted = row.cursor and (log_agrees or not row.parts)
        return entry.closing(turn, row.entry_id if trusted else NOTHING, outcome, row.parts)
    return entry.make(turn, row.entry_id, NOTHING, Snapshot(row.parts))


def _asks(event: Event) -> bool:
    """Whether the turn may now wait. A snapshot can stand for the approval that it waits for."""
    if isinstance(event, Snapshot):
        return any(isinstance(p, ToolPart) and p.approval == "pending" for p in event.parts)
    return isinstance(event, Approval)
