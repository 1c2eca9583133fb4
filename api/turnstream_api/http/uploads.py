"""Request bodies, within a bound on the time that each takes and the memory that all take.

A body has two stages. While it arrives it costs its bytes, for as long as its sender likes, so a
replica that is full refuses a body of whichever owner holds the most. Once it is whole it costs
several times that, but only until it is stored, so a replica that is busy lets it wait.

A file has only the first stage, and costs only the piece that has not been stored yet.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from fastapi import Request

from turnstream.errors import Refusal
from turnstream.files.storage import PIECE_BYTES
from turnstream.settings import Settings

MIN_BYTES_PER_S = 500
FULL_BODIES = 6
"""How many bodies of the largest size a replica has room to receive at once."""
MIN_ROOM_BYTES = 16 * 2**20
SMALL_BYTES = 2**20
WORKING_BYTES = 96 * 2**20
"""For whole bodies that are handled side by side. Those that do not fit go one at a time."""


@dataclass(eq=False)
class _Upload:
    owner: str
    deadline: asyncio.Timeout
    data: bytearray = field(default_factory=bytearray)
    pushed_out: bool = False


class _Tally:
    """Bytes held, by owner and in all."""

    def __init__(self) -> None:
        self.by_owner = Counter[str]()
        self.total = 0

    def add(self, owner: str, size: int) -> None:
        self.total += size
        self.by_owner[owner] += size
        if not self.by_owner[owner]:
            del self.by_owner[owner]


class Uploads:
    def __init__(self, settings: Settings) -> None:
        self._max_bytes = settings.max_body_bytes
        self._timeout_s = settings.receive_timeout_s
        self._room = max(FULL_BODIES * self._max_bytes, MIN_ROOM_BYTES)
        self._arriving: dict[_Upload, None] = {}
        """Oldest first. A whole body stays here until it may be handled."""
        self._received, self._working = _Tally(), _Tally()
        self._overflow = asyncio.Lock()
        self._overflow_of = WeakValueDictionary[str, asyncio.Lock]()

    @contextlib.asynccontextmanager
    async def receive(self, request: Request, owner: str) -> AsyncIterator[bytearray]:
        """The whole body. The block has room to parse and store it, and must keep none of it."""
        self._check_size(int(request.headers.get("content-length", 0)))
        async with contextlib.AsyncExitStack() as stack:
            async with self._arrival(owner, stack) as upload:
                async for chunk in request.stream():
                    self._check_size(len(upload.data) + len(chunk))
                    self._add(upload, chunk, len(chunk))
                _pause(upload)
                await stack.enter_async_context(self._working_room(owner, _cost(upload.data)))
            yield upload.data

    async def pass_on(
        self,
        request: Request,
        owner: str,
        decode: Callable[[bytes], bytes],
        write: Callable[[bytearray], Awaitable[None]],
    ) -> None:
        """Hand a file on as it arrives. `write` takes the first `PIECE_BYTES` of what it is given.

        The sender's deadline stands still during a write, since that wait is not its fault.
        """
        now = asyncio.get_running_loop().time

        async def write_while(least: int) -> None:
            while len(upload.data) >= least:
                left_s = _pause(upload)
                await write(upload.data)
                _check_in_time(upload)
                self._received.add(owner, -min(len(upload.data), PIECE_BYTES))
                del upload.data[:PIECE_BYTES]
                upload.deadline.reschedule(now() + left_s)

        async with contextlib.AsyncExitStack() as stack, self._arrival(owner, stack) as upload:
            async for chunk in request.stream():
                self._add(upload, decode(chunk), len(chunk))
                await write_while(PIECE_BYTES)
            await write_while(1)

    @contextlib.asynccontextmanager
    async def _arrival(self, owner: str, keep: contextlib.AsyncExitStack) -> AsyncIterator[_Upload]:
        """The block has a deadline, and may be pushed out. The data lasts as long as `keep`."""
        upload = _Upload(owner, asyncio.timeout(self._timeout_s))
        keep.callback(upload.data.clear)  # a refusal's traceback may outlive the request
        try:
            async with upload.deadline:
                self._arriving[upload] = None
                yield upload
                _check_in_time(upload)
        except TimeoutError:
            raise _no_room() if upload.pushed_out else self._too_slow() from None
        finally:
            self._forget(upload)

    def _add(self, upload: _Upload, data: bytes, sent_bytes: int) -> None:
        """Each byte buys a little time, so a slow sender goes on and one that drips does not."""
        _check_in_time(upload)
        earned = (upload.deadline.when() or 0) + sent_bytes / MIN_BYTES_PER_S
        upload.deadline.reschedule(min(earned, asyncio.get_running_loop().time() + self._timeout_s))
        upload.data += data
        self._received.add(upload.owner, len(data))
        while self._received.total > self._room:
            self._push_one_out()

    def _push_one_out(self) -> None:
        """Of the owner that holds most, the newest large body: the older are nearer their end."""
        [(owner, _)] = self._received.by_owner.most_common(1)
        theirs = (upload for upload in reversed(self._arriving) if upload.owner == owner)
        upload = max(theirs, key=lambda upload: min(len(upload.data), SMALL_BYTES))
        self._forget(upload)
        upload.pushed_out = True
        upload.data.clear()
        if not upload.deadline.expired():
            upload.deadline.reschedule(0)

    def _forget(self, upload: _Upload) -> None:
        if upload in self._arriving:
            del self._arriving[upload]
            self._received.add(upload.owner, -len(upload.data))

    @contextlib.asynccontextmanager
    async def _working_room(self, owner: str, cost: int) -> AsyncIterator[None]:
        # An owner may take no more than it leaves free, so there is always room for another.
        if self._working.by_owner[owner] + cost <= WORKING_BYTES - self._working.total - cost:
            self._working.add(owner, cost)
            try:
                yield
            finally:
                self._working.add(owner, -cost)
        else:
            # The owner's own lock comes first, so that owners take turns at the shared one.
            async with self._overflow_of.setdefault(owner, asyncio.Lock()), self._overflow:
                yield

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise too_large(self._max_bytes)

    def _too_slow(self) -> Refusal:
        message = (
            f"The body paused for {self._timeout_s:g} s, or came slower than"
            f" {MIN_BYTES_PER_S} bytes a second."
        )
        return Refusal(408, "request_timeout", message)


def _check_in_time(upload: _Upload) -> None:
    if upload.pushed_out or upload.deadline.expired():
        raise TimeoutError


def _pause(upload: _Upload) -> float:
    """Stop the sender's deadline, and return the seconds that it had left."""
    _check_in_time(upload)
    left_s = (upload.deadline.when() or 0) - asyncio.get_running_loop().time()
    upload.deadline.reschedule(None)
    return left_s


def too_large(limit: int) -> Refusal:
    return Refusal(413, "body_too_large", f"A body may have at most {limit} bytes.")


def _no_room() -> Refusal:
    message = "Too many large bodies are arriving at once. Send this one again."
    return Refusal(429, "too_many_uploads", message, retry_after=1)


def _cost(data: bytearray) -> int:
    """Roughly the most memory that a body takes on its way into the database.

    Its text is copied a few times, and one emoji makes Python hold a string in 4 bytes a character.
    """
    copies = 6 if data.isascii() and b"\\u" not in data else 16
    return copies * len(data) + 200 * sum(map(data.count, b",:["))
