"""One hub for each process: one subscription brings the entries of every turn viewed here."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator

from turnstream.backend import Backend
from turnstream.errors import Refusal, Unavailable
from turnstream.ops import metrics
from turnstream.protocol import entry
from turnstream.protocol.message import new_id
from turnstream.runtime.tasks import background, every
from turnstream.store import messages
from turnstream.store.rows import Row
from turnstream.turns import reading
from turnstream_api.viewers.large_reads import LargeReads
from turnstream_api.viewers.machine import Machine
from turnstream_api.viewers.seats import Seat, Seats
from turnstream_api.viewers.viewer import Viewer

logger = logging.getLogger(__name__)

SWEEP_S = 1.0
SWEEP_BATCH = 500


class Hub:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._subscriber = f"replica:{new_id()}"
        """This replica's name among a turn's subscribers, which is also its channel."""
        self._viewers: dict[bytes, set[Viewer]] = {}
        self.subscribed = asyncio.Event()
        self.seats = Seats()
        self.reads = LargeReads(backend)

    def viewer(self, turn: Row, cursor: bytes, until_waiting: bool) -> Viewer:
        """A new viewer, unless its owner has too many. It hears nothing until it is attached."""
        limit = self._backend.settings.max_viewers_per_owner
        # A new turn's first viewer is always let in, because the turn has been accepted already.
        is_first = turn.status == "queued" and turn.id.encode() not in self._viewers
        if limit and self.seats.count(turn.owner) >= limit and not is_first:
            message = f"An owner may have at most {limit} streams open on one replica."
            raise Refusal(429, "too_many_viewers", message, retry_after=1, turnId=turn.id)
        machine = Machine(turn, cursor, until_waiting=until_waiting)
        return Viewer(self._backend, self.reads, self._subscriber, machine)

    @contextlib.contextmanager
    def attach(self, viewer: Viewer, drop: Callable[[], object]) -> Iterator[Seat]:
        turn = viewer.machine.turn
        viewers = self._viewers.setdefault(turn, set())
        viewers.add(viewer)
        metrics.VIEWERS.inc()
        try:
            with self.seats.take(viewer.machine.row.owner, drop) as seat:
                yield seat
        finally:
            metrics.VIEWERS.dec()
            viewers.remove(viewer)
            if not viewers:
                del self._viewers[turn]

    def has_company(self, viewer: Viewer) -> bool:
        """Whether its turn has other viewers here."""
        return len(self._viewers[viewer.machine.turn]) > 1

    async def run(self) -> None:
        async with background(every(SWEEP_S, self._sweep)):
            await self._backend.redis.listen(self._subscriber, self._dispatch, self._on_subscribed)

    def _dispatch(self, lines: bytes) -> None:
        viewers_of = self._viewers.get
        try:
            for item in entry.parse(lines):
                for viewer in viewers_of(item.turn, ()):
                    viewer.offer(item)
        except Exception:
            # The subscription must go on. Viewers fill the gap from the log.
            logger.exception("published entries could not be handed to their viewers")

    def _on_subscribed(self) -> None:
        """Whatever was published while the connection was down is lost, so all read the log."""
        self.subscribed.set()
        for viewers in self._viewers.values():
            for viewer in viewers:
                viewer.nudge()

    async def _sweep(self) -> None:
        """Check quiet turns against the log and SQL. Nothing promises that a publish arrives."""
        self.reads.forget()
        quiet = [
            turn
            for turn, viewers in self._viewers.items()
            if sum(viewer.machine.sweep() for viewer in viewers)  # `any` would leave some unswept
        ]
        for start in range(0, len(quiet), SWEEP_BATCH):
            batch = quiet[start : start + SWEEP_BATCH]
            with contextlib.suppress(Unavailable):
                await self._check_logs(batch)
            await self._check_rows(batch)

    async def _check_logs(self, turns: list[bytes]) -> None:
        log_ends = await self._backend.log.subscribe(turns, self._subscriber)
        for turn, log_end in zip(turns, log_ends, strict=True):
            for viewer in self._viewers.get(turn, ()):
                if viewer.machine.needs_log(log_end):
                    viewer.nudge()

    async def _check_rows(self, turns: list[bytes]) -> None:
        """Give viewers the rows of those turns that have ended, or begun to wait, unheard."""
        db = self._backend.db
        progress = await db.run(messages.progress, [turn.decode() for turn in turns])
        changed = []
        for turn in turns:
            status, cursor = progress.get(turn.decode(), (None, ""))
            viewers = self._viewers.get(turn, ())
            if status is None or (
                status == "waiting"
                and any(v.machine.needs_waiting_row(cursor.encode()) for v in viewers)
            ):
                changed.append(turn.decode())
        if not changed:
            return
        rows = {row.id: row for row in await db.run(messages.outlines, changed)}
        for turn_id in changed:
            for viewer in self._viewers.get(turn_id.encode(), ()):
                viewer.nudge(rows.get(turn_id) or reading.deleted(viewer.machine.row))
