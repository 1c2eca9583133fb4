"""Limits on a replica's viewers: how many an owner has, and the memory that they hold together."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

FREE_BYTES = 128 * 1024
"""What any viewer may hold. Only the rest counts against the limits."""
OWNER_BYTES = 32 * 2**20
REPLICA_BYTES = 256 * 2**20
PATIENCE_S = 3
"""How long a viewer that makes no progress may keep memory that another is waiting for. It
is divided among those that wait, so a crowd of stalled viewers delays a good one only for seconds.
"""
LEAST_PATIENCE_S = 0.1
POLL_S = 0.01


@dataclass(eq=False)
class _Owner:
    seats: set["Seat"] = field(default_factory=set)
    excess: int = 0
    waiting: int = 0
    line: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(eq=False, slots=True)
class Seat:
    owner: _Owner
    drop: Callable[[], object]
    """Aborts the viewer's connection. Its client can resume."""
    excess: int = 0
    blocked_at: float | None = None
    """Since when it has waited, for its client to read or for memory."""


class Seats:
    def __init__(self) -> None:
        self._owners: dict[str, _Owner] = {}
        self._heavy: set[Seat] = set()
        self._excess = 0

    def count(self, owner: str) -> int:
        return len(self._owners[owner].seats) if owner in self._owners else 0

    @contextlib.contextmanager
    def take(self, owner: str, drop: Callable[[], object]) -> Iterator[Seat]:
        if owner not in self._owners:
            self._owners[owner] = _Owner()
        seat = Seat(self._owners[owner], drop)
        seat.owner.seats.add(seat)
        try:
            yield seat
        finally:
            self.hold(seat, 0)
            seat.owner.seats.remove(seat)
            if not seat.owner.seats:
                del self._owners[owner]

    def hold(self, seat: Seat, size: int) -> None:
        """Record what a viewer holds, whether or not that fits."""
        excess = max(0, size - FREE_BYTES)
        if change := excess - seat.excess:
            seat.excess = excess
            seat.owner.excess += change
            self._excess += change
            if excess:
                self._heavy.add(seat)
            else:
                self._heavy.remove(seat)

    def try_hold(self, seat: Seat, size: int) -> bool:
        fits = size <= FREE_BYTES or not self._in_the_way(seat, size)
        if fits:
            self.hold(seat, size)
        return fits

    async def wait_to_hold(self, seat: Seat, size: int) -> None:
        """An owner's viewers wait in line, and drop those that are stalled in their way."""
        owner = seat.owner
        owner.waiting += 1
        try:
            async with owner.line:
                while others := self._in_the_way(seat, size):
                    overdue = time.monotonic() - max(PATIENCE_S / owner.waiting, LEAST_PATIENCE_S)
                    stalled = (o for o in others if o.blocked_at and o.blocked_at < overdue)
                    if victim := next(stalled, None):
                        victim.drop()
                    await asyncio.sleep(POLL_S)
                self.hold(seat, size)
        finally:
            owner.waiting -= 1

    def _in_the_way(self, seat: Seat, size: int) -> list[Seat]:
        """The viewers whose memory leaves no room. Any one reply fits if it is alone."""
        growth = size - FREE_BYTES - seat.excess
        if growth <= 0:
            return []
        if seat.owner.excess + growth > OWNER_BYTES and seat.owner.excess > seat.excess:
            return [
                other for other in self._heavy if other.owner is seat.owner and other is not seat
            ]
        if self._excess + growth > REPLICA_BYTES:
            return [other for other in self._heavy if other is not seat]
        return []
