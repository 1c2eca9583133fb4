"""The memory that a worker lets its turns' prompts, files and histories take together."""

import asyncio
import contextlib
import gc
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

LARGE_BYTES = 2**20
GARBAGE_BYTES = 32 * 2**20
"""The room of ended turns that may still be in memory before a collection is worth its pause."""


@dataclass(eq=False)
class _Request:
    owner: str
    size: int
    granted: asyncio.Future[None]


class Memory:
    """An owner may hold no more than they leave free, so there is always room for another."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._free = limit
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, dict[_Request, None]] = {}
        self._ended: list[tuple[weakref.ref[object], int]] = []

    def watch(self, turn: object, size: int) -> None:
        """Note a turn that has ended, and the room that it had."""
        if size >= LARGE_BYTES:
            self._ended.append((weakref.ref(turn), size))

    def collect(self) -> None:
        """Free the ended turns that a reference cycle still holds, before another one loads.

        Frameworks and tracebacks make such cycles. Python's collector counts objects and not their
        sizes, so it would let hundreds of megabytes of files pile up.
        """
        self._ended = [(turn, size) for turn, size in self._ended if turn() is not None]
        if sum(size for _, size in self._ended) >= GARBAGE_BYTES:
            self._ended.clear()
            gc.collect()

    @contextlib.contextmanager
    def request(self, owner: str, size: int) -> Iterator[asyncio.Future[None]]:
        """The future is done once there is room, which then lasts until the block ends.

        A turn that needs over half of the limit counts as half, so that it can run at all.
        """
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        request = _Request(owner, min(size, self._limit // 2), granted)
        self._waiting.setdefault(owner, {})[request] = None
        self._grant()
        try:
            yield granted
        finally:
            if granted.done():
                self._free += request.size
                self._held -= Counter({owner: request.size})
            else:
                self._withdraw(request)
            self._grant()

    def _grant(self) -> None:
        """Owners who hold least come first, and each one's turns in the order that they asked."""
        for owner in sorted(self._waiting, key=self._held.__getitem__):
            for request in list(self._waiting[owner]):
                held, left = self._held[owner], self._free - request.size
                if left < (held + request.size if held else 0):
                    break
                self._free, self._held[owner] = left, held + request.size
                self._withdraw(request)
                request.granted.set_result(None)

    def _withdraw(self, request: _Request) -> None:
        del self._waiting[request.owner][request]
        if not self._waiting[request.owner]:
            del self._waiting[request.owner]
