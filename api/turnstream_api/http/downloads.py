"""A stored file as a response: its headers, its ranges, and a bound on what slow readers hold."""

import asyncio
import contextlib
import re
from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from urllib.parse import quote

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from turnstream.errors import Refusal
from turnstream.files.storage import PIECE_BYTES, Files
from turnstream.store.files import StoredFile
from turnstream_api.http.requests import wait_for_disconnect

MAX_PER_OWNER = 500
ROOM_BYTES = 32 * 2**20
"""For whole pieces. Past it, a download reads only as much as it sends at once."""
SLICE_BYTES = 64 * 1024

_BODY = "http.response.body"
_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})", re.IGNORECASE)
# Opened by itself, any other type is saved and not shown. An `<img>` still shows an SVG.
_SHOWN = re.compile(r"image/(png|jpeg|gif|webp|avif|bmp)|(audio|video)/[a-z0-9.-]+|text/plain")
# A page that trusts scripts and styles from its own origin must not be able to load these.
_CODE = re.compile(r".*script.*|text/css")
_HEADERS = {
    "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "accept-ranges": "bytes",
    "x-accel-buffering": "no",
}


class Downloads:
    def __init__(self, files: Files) -> None:
        self.stall_timeout_s = files.settings.stall_timeout_s
        self._files = files
        self._open = Counter[str]()
        self._held_bytes = 0

    def response(self, request: Request, file: StoredFile, headers: dict[str, str]) -> Response:
        tag = f'"{file.digest}"'
        headers = _HEADERS | headers | {"etag": tag}
        if tag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        headers |= _describing(file)
        asked = request.headers.get("range", "") if request.method == "GET" else ""
        span = byte_range(asked, file.size) if request.headers.get("if-range", tag) == tag else None
        if span is None:
            return _Download(self, file, range(file.size), 200, headers)
        if not span:
            return Response(status_code=416, headers={"content-range": f"bytes */{file.size}"})
        headers["content-range"] = f"bytes {span.start}-{span.stop - 1}/{file.size}"
        return _Download(self, file, span, 206, headers)

    async def slices(self, file: StoredFile, span: range) -> AsyncGenerator[bytes, None]:
        position = span.start
        with self._counted(file.owner):
            while position < span.stop:
                with self._room_for(span.stop - position) as length:
                    data = await self._files.read(file, position, length)
                    for start in range(0, len(data), SLICE_BYTES):
                        yield data[start : start + SLICE_BYTES]
                    position += len(data)
                    del data

    @contextlib.contextmanager
    def _counted(self, owner: str) -> Iterator[None]:
        if self._open[owner] >= MAX_PER_OWNER:
            message = f"A replica sends at most {MAX_PER_OWNER} of an owner's files at once."
            raise Refusal(429, "too_many_downloads", message, retry_after=1)
        self._open[owner] += 1
        try:
            yield
        finally:
            self._open[owner] -= 1
            if not self._open[owner]:
                del self._open[owner]

    @contextlib.contextmanager
    def _room_for(self, wanted: int) -> Iterator[int]:
        length = min(wanted, PIECE_BYTES if self._held_bytes < ROOM_BYTES else SLICE_BYTES)
        self._held_bytes += length
        try:
            yield length
        finally:
            self._held_bytes -= length


class _Download(Response):
    def __init__(
        self, source: Downloads, file: StoredFile, span: range, status: int, headers: dict[str, str]
    ) -> None:
        super().__init__(None, status, headers | {"content-length": str(len(span))})
        self._source, self._file, self._span = source, file, span

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        span = range(0) if scope["method"] == "HEAD" else self._span
        left = asyncio.create_task(wait_for_disconnect(receive))
        try:
            async with contextlib.aclosing(self._source.slices(self._file, span)) as slices:
                # Read before the headers go, so that a refusal can still be the answer.
                data = await anext(slices, b"")
                start = {"status": self.status_code, "headers": self.raw_headers}
                await send({"type": "http.response.start", **start})
                # A response that is left unfinished makes the server drop the connection.
                with contextlib.suppress(TimeoutError, Refusal):
                    while data and not left.done():
                        async with asyncio.timeout(self._source.stall_timeout_s):
                            await send({"type": _BODY, "body": data, "more_body": True})
                        data = await anext(slices, b"")
                    if not data:
                        await send({"type": _BODY})
        finally:
            left.cancel()


def byte_range(header: str, size: int) -> range | None:
    """Empty if it lies past the end. None for the whole file, which several ranges get too."""
    match = _RANGE.fullmatch(header.strip())
    if match is None or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(0, size - int(last)), size)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)


def _describing(file: StoredFile) -> dict[str, str]:
    essence = file.media_type.partition(";")[0]
    disposition = "inline" if _SHOWN.fullmatch(essence) else "attachment"
    if file.name:
        plain = re.sub(r"[^A-Za-z0-9 ._()+-]", "_", file.name)
        disposition += f"; filename=\"{plain}\"; filename*=UTF-8''{quote(file.name, safe='')}"
    media_type = "text/plain" if _CODE.fullmatch(essence) else file.media_type
    return {"content-type": media_type, "content-disposition": disposition}
