"""One hub for each process: one subscription brings the entries of every turn viewed here."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator

from turnstream.backend import Backend
from turnstream.errors import Refusal, Unavailable
from turnstream.ops import metrics
from turnstream.protocol import entry
from turnstream.protocol.entry import START, order
from turnstream.protocol.message import new_id
from turnstream.runtime.tasks import background, every
from turnstream.store import messages
from turnstream.store.rows import Row
from turnstream_api.streaming.seats import Seat, Seats
from turnstream_api.streaming.viewer import Viewer

logger = logging.getLogger(__name__)

SWEEP_S = 1.0
SWEEP_BATCH = 500


class Hub:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._channel = f"replica:{new_id()}"
        self._viewers: dict[bytes, set[Viewer]] = {}
        self._expected: dict[bytes, bool] = {}
        """New turns of which nothing has come yet, and whether a sweep has seen each."""
        self.subscribed = asyncio.Event()
        self.seats = Seats()

    async def enqueue(self, turn: Row, backlog: int) -> int:
        """Enqueue a new turn and follow it at once, so its first viewer need not read the log."""
        key, queue, ttl_ms = turn.id.encode(), self._backend.queue, self._backend.log.ttls_ms[0]
        self._expected[key] = False
        in_time = False
        try:
            length, in_time = await queue.enqueue(turn.job, backlog, self._channel, ttl_ms)
            return length
        finally:
            if not in_time:
                self._expected.pop(key, None)
                for viewer in self._viewers.get(key, ()):  # of a copy of the request
                    viewer.nudge()

    def _admit(self, turn: Row) -> None:
        """Refuse a viewer past its owner's limit.

        A new turn's first viewer is always let in, because the turn has been accepted already.
        """
        limit = self._backend.settings.max_viewers_per_owner
        is_first = turn.status == "queued" and turn.id.encode() not in self._viewers
        if limit and self.seats.count(turn.owner) >= limit and not is_first:
            message = f"An owner may have at most {limit} streams open on one replica."
            raise Refusal(429, "too_many_viewers", message, retry_after=1, turnId=turn.id)

    def viewer(self, turn: Row, position: bytes, until_waiting: bool) -> Viewer:
        self._admit(turn)
        return Viewer(self._backend, self._channel, turn, position, until_waiting)

    @contextlib.contextmanager
    def attach(self, viewer: Viewer, drop: Callable[[], object]) -> Iterator[Seat]:
        if self._expected.pop(viewer.turn, None) is not None and viewer.position == START:
            viewer.skip_catch_up()
        viewers = self._viewers.setdefault(viewer.turn, set())
        viewers.add(viewer)
        metrics.VIEWERS.inc()
        try:
            with self.seats.take(viewer.row.owner, drop) as seat:
                yield seat
        finally:
            metrics.VIEWERS.dec()
            viewers.remove(viewer)
            if not viewers:
                del self._viewers[viewer.turn]

    def has_company(self, viewer: Viewer) -> bool:
        """Whether its turn has other viewers here."""
        return len(self._viewers[viewer.turn]) > 1

    async def run(self) -> None:
        async with background(every(SWEEP_S, self._sweep)):
            await self._backend.redis.listen(self._channel, self._dispatch, self._on_subscribed)

    def _dispatch(self, lines: bytes) -> None:
        viewers_of = self._viewers.get
        try:
            for item in entry.parse(lines):
                if viewers := viewers_of(item.turn):
                    for viewer in viewers:
                        viewer.offer(item)
                else:
                    self._expected.pop(item.turn, None)
        except Exception:
            # The subscription must go on. Viewers fill the gap from the log.
            logger.exception("published entries could not be handed to their viewers")

    def _on_subscribed(self) -> None:
        self.subscribed.set()
        self._expected.clear()
        for viewers in self._viewers.values():
            for viewer in viewers:
                viewer.nudge()

    async def _sweep(self) -> None:
        """Check quiet turns against the log and SQL. Nothing promises that a publish arrives."""
        self._expected = {turn: True for turn, seen in self._expected.items() if not seen}
        quiet = []
        for turn, viewers in self._viewers.items():
            if any(viewer.row.unfinished and not viewer.heard for viewer in viewers):
                quiet.append(turn)
            for viewer in viewers:
                viewer.heard = False
                viewer.shed()
        for start in range(0, len(quiet), SWEEP_BATCH):
            batch = quiet[start : start + SWEEP_BATCH]
            with contextlib.suppress(Unavailable):
                await self._check_logs(batch)
            await self._check_rows(batch)

    async def _check_logs(self, turns: list[bytes]) -> None:
        tails = await self._backend.log.follow(turns, self._channel)
        for turn, tail in zip(turns, tails, strict=True):
            for viewer in self._viewers.get(turn, ()):
                if viewer.is_in_doubt or _is_behind(viewer, tail):
                    viewer.nudge()

    async def _check_rows(self, turns: list[bytes]) -> None:
        db = self._backend.db
        progress = await db.run(messages.progress, [turn.decode() for turn in turns])
        doubtful = []
        for turn in turns:
            status, cursor = progress.get(turn.decode(), (None, ""))
            viewers = self._viewers.get(turn, ())
            if status is None or (
                status == "waiting"
                and any(v.until_waiting or _is_behind(v, cursor.encode()) for v in viewers)
            ):
                doubtful.append(turn.decode())
        if not doubtful:
            return
        rows = {row.id: row for row in await db.run(messages.by_ids, doubtful)}
        for turn_id in doubtful:
            for viewer in self._viewers.get(turn_id.encode(), ()):
                if turn_id in rows:
                    viewer.nudge(rows[turn_id])
                else:
                    viewer.lose_row()


def _is_behind(viewer: Viewer, id: bytes) -> bool:
    return id != viewer.position and order(id) > order(viewer.position)
