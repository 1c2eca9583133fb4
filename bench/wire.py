"""Requests as bytes, and a reader that finds the model's tokens in any wire format."""

import asyncio
import time
import uuid
from array import array
from collections.abc import Callable
from typing import Any

import msgspec

from bench.model import TOKEN, Script

OWNERS = 20
API_KEYS = ",".join(f"owner{n}:bench-key-{n}" for n in range(OWNERS))
STREAMS_PER_OWNER = 900
"""A load belongs to one owner until it nears the default limit on unfinished turns."""
SSE = "accept: text/event-stream"

Ask = Callable[[Script, int], bytes]
"""The request that starts a turn with this script, for this owner."""


def request(line: str, *headers: str, body: Any = None, owner: int = 0, bearer: str = "") -> bytes:
    """It carries the owner's API key, unless it is given another `bearer` token."""
    content = b"" if body is None else msgspec.json.encode(body)
    return _message(line, bearer or f"bench-key-{owner}", "application/json", content, *headers)


def upload(data: bytes, media_type: str) -> bytes:
    return _message("POST /api/files", "bench-key-0", media_type, data)


def _message(line: str, bearer: str, media_type: str, content: bytes, *headers: str) -> bytes:
    head = [
        f"{line} HTTP/1.1",
        "host: localhost",
        "connection: close",
        f"authorization: Bearer {bearer}",
        f"content-type: {media_type}",
        f"content-length: {len(content)}",
        *headers,
    ]
    return "\r\n".join([*head, "", ""]).encode() + content


def turn(accept: str = SSE, **fields: str) -> Ask:
    return lambda script, owner: request(
        "POST /turn", accept, body={"prompt": str(script), **fields}, owner=owner
    )


def chat(script: Script, owner: int) -> bytes:
    message = {"id": "m1", "role": "user", "parts": [{"type": "text", "text": str(script)}]}
    body = {"id": str(uuid.uuid4()), "messages": [message]}
    return request("POST /api/chat", SSE, body=body, owner=owner)


def responses(script: Script, owner: int) -> bytes:
    body = {"model": "model", "input": str(script), "stream": True}
    return request("POST /v1/responses", SSE, body=body, owner=owner)


def completion(script: Script, owner: int) -> bytes:
    body = {"messages": [{"role": "user", "content": str(script)}], "stream": True}
    return request("POST /v1/chat/completions", SSE, body=body)


async def fetch(port: int, message: bytes) -> Any:
    """The JSON answer, if there is one, to a request that must succeed."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(message)
        head, _, body = (await asyncio.wait_for(reader.read(), 60)).partition(b"\r\n\r\n")
    finally:
        writer.close()
    if not head.startswith(b"HTTP/1.1 2"):
        raise RuntimeError(f"{message[:60]!r} got {head[:40]!r} {body[:200]!r}")
    return msgspec.json.decode(body) if body.startswith((b"{", b"[")) else None


class Tally:
    """What a group of readers has seen. Times are in seconds."""

    def __init__(self) -> None:
        self.tokens = self.whole = self.broken = 0
        self.delays, self.firsts = array("d"), array("d")

    def forget_times(self) -> None:
        del self.delays[:], self.firsts[:]


class Reader(asyncio.Protocol):
    """One response. A token counts only if it is the next in order."""

    def __init__(self, message: bytes, tally: Tally, seen: int = 0) -> None:
        self.seen = seen
        self.began = self.answered_at = self.heard_at = time.monotonic()
        """When it connected, when the first bytes came, and when the latest token did."""
        self.latest = b""
        """The bytes that came last."""
        self.ended = asyncio.Event()
        self._message, self._tally, self._unread = message, tally, b""
        self._transport: Any = None

    async def open(self, port: int) -> "Reader":
        await asyncio.get_running_loop().create_connection(lambda: self, "127.0.0.1", port)
        return self

    def close(self) -> None:
        if self._transport:
            self._transport.close()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        transport.write(self._message)

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()

    def data_received(self, data: bytes) -> None:
        now, tally = time.monotonic(), self._tally
        if not self.latest:
            self.answered_at = now
        self.latest = data = self._unread + data
        for index, stamp in TOKEN.findall(data):
            if int(index) == self.seen:
                if not self.seen:
                    tally.firsts.append(now - self.began)
                self.seen += 1
                self.heard_at = now
                tally.tokens += 1
                tally.delays.append(now - int(stamp) / 1e6)
        # A read that ends inside a line may have cut a token in two.
        self._unread = b"" if data[-1] == 10 else data[-32:]
        # Node keeps the connection open after the last chunk.
        if data.endswith(b"\r\n0\r\n\r\n") or data == b"0\r\n\r\n":
            self.close()
