"""Reads of large replies, which must not crowd out other owners' requests.

An owner's large reads take turns, so few are under way at any moment. What is read of a finished
turn cannot change, so it is kept for a moment, and a crowd of viewers shares one read.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

from turnstream.backend import Backend
from turnstream.errors import Rejected, Unavailable
from turnstream.protocol.entry import ID
from turnstream.protocol.parts import size_of
from turnstream.store.rows import Row
from turnstream.turns import reading
from turnstream.turns.reading import Page
from turnstream_api.viewers.machine import ENTRY_BYTES

T = TypeVar("T")

KEPT_BYTES = 16 * 2**20


class LargeReads:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._kept: dict[Hashable, tuple[Any, int]] = {}
        """Results and their sizes, the oldest first."""
        self._kept_bytes = 0
        self._outages = Counter[str]()
        """How many reads each service has failed."""

    async def whole(self, row: Row) -> Row:
        """The row with its parts. If they must be read, the row that comes back may be newer."""
        if not row.lacks_parts:
            return row
        return await self._read(
            row, None, lambda: reading.whole(self._backend, row), lambda row: size_of(row.parts)
        )

    async def page(self, row: Row, start: bytes, subscriber: str = "") -> Page:
        def read() -> Awaitable[Page]:
            return reading.page(self._backend, row, start, subscriber)

        # A running turn's log can be far longer than its row, which shows only after a page.
        is_large = row.lacks_parts or not ID.fullmatch(start.decode())
        return await (self._read(row, start, read, _size_of_page) if is_large else read())

    def forget(self) -> None:
        self._kept.clear()
        self._kept_bytes = 0

    async def _read(
        self,
        row: Row,
        start: bytes | None,
        read: Callable[[], Awaitable[T]],
        size_of: Callable[[T], int],
    ) -> T:
        key = row.id, row.updated_at, row.unfinished, start  # an edit changes `updated_at`
        service = "The database" if start is None else "Redis"
        outages = self._outages[service]
        # Even a kept result waits its turn, because its reader goes on to encode all of it.
        async with reading.large_reads_of(row.owner):
            if key in self._kept:
                result: T = self._kept[key][0]
                return result
            if self._outages[service] > outages:  # or each in the line would wait for a time-out
                raise Unavailable(service)
            try:
                result = await read()
            except Unavailable as error:
                self._outages[service] += not isinstance(error, Rejected)
                raise
            if not (row.unfinished or key in self._kept):
                self._keep(key, result, size_of(result))
            return result

    def _keep(self, key: Hashable, result: object, size: int) -> None:
        while self._kept and self._kept_bytes + size > KEPT_BYTES:
            self._kept_bytes -= self._kept.pop(next(iter(self._kept)))[1]
        self._kept[key] = result, size
        self._kept_bytes += size


def _size_of_page(page: Page) -> int:
    """An entry holds its text twice, as JSON and decoded."""
    return sum(2 * item.size + ENTRY_BYTES for item in page.entries)
