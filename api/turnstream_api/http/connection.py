"""uvicorn's HTTP connection, with bounds on what a client can make it hold before any login.

uvicorn reads headers of any size, for any length of time, and keeps any number of connections,
pipelined requests and unread responses. This module alone relies on the inside of its protocol.
"""

import asyncio
from http import HTTPStatus
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from turnstream.errors import Refusal
from turnstream_api.http import responses
from turnstream_api.http.crowd import Crowd, Line

MAX_HEAD_BYTES = 64 * 1024
"""The request line and the headers. Trailers, and a chunk's extensions, get as much again."""
MAX_FIELDS = 256
MAX_PIPELINED = 32
LINGER_S = 5

_TOO_LARGE = Refusal(
    431,
    "headers_too_large",
    f"The URL and headers may have at most {MAX_HEAD_BYTES} bytes and {MAX_FIELDS} fields.",
)
_TOO_SLOW = Refusal(408, "request_timeout", "The headers did not arrive in time.")


class Connection(HttpToolsProtocol):
    """While a response is under way its app reads the body, and sets that deadline itself."""

    def __init__(self, *, crowd: Crowd, timeout_s: float, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self.owner: str | None = None
        """Whom the latest response is for, if its request had a login."""
        self._crowd, self._timeout_s = crowd, timeout_s
        self._line: Line | None = None
        self._running: RequestResponseCycle | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._plain_head = b""
        self._head_bytes = 0
        """Read since the last end of headers, piece of a body or end of a request."""
        self._in_head = self._in_body = self._held_back = self._refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(self._timeout_s, self._time_out)
        self._stand_in(self._crowd.idle)

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        self._unset_keepalive_if_required()  # uvicorn leaves it running after a reset
        self._stand_in(None)
        self._crowd.unread.forget(self)
        # uvicorn tells only the last of the pipelined requests, which is not the one under way.
        self.cycle = self._running or self.cycle
        super().connection_lost(exc)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def data_received(self, data: bytes) -> None:
        # The parser keeps a header to itself until it ends, so it is fed only what may still fit.
        while data and not (self._refused or self.transport.is_closing()):
            room = MAX_HEAD_BYTES - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            data = self._parse(piece) + data
            if self._head_bytes >= MAX_HEAD_BYTES or len(self.headers or ()) > MAX_FIELDS:
                self.refuse(_TOO_LARGE)
        self._watch()

    def _parse(self, data: bytes) -> bytes:
        """Returns what has to be parsed again.

        Java's client, for one, offers an upgrade to HTTP/2 with each request. The parser stops at
        such a request's headers and would lose its body, so it gets the request without the offer.
        """
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            head, self._plain_head = self._plain_head, b""
            if head:
                self._head_bytes = 0
                return head + data[upgrade.args[0] :]
        return b""

    def on_message_begin(self) -> None:
        self._in_head = True
        if not self._refused:
            self._stand_in(None)  # its age in a line counts from here
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if not self._refused and self.parser.should_upgrade():
            plain = [field for field in self.headers if field[0] != b"upgrade"]
            if len(plain) < len(self.headers):
                version = self.parser.get_http_version().encode()
                first = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)
                self._plain_head = b"\r\n".join([first, *map(b":".join, plain), b"", b""])
                return
        if len(self.headers) > MAX_FIELDS or (self.pipeline and self._pipeline_is_full()):
            self.refuse(_TOO_LARGE)
        if not self._refused:
            self._cancel_timer()
            super().on_headers_complete()
            self._head_bytes, self._in_head, self._in_body = 0, False, True
        self.headers = []  # or trailers would join the headers that the app has been given

    def _pipeline_is_full(self) -> bool:
        size = sum(
            len(scope["raw_path"] + scope["query_string"])
            + sum(len(name) + len(value) for name, value in scope["headers"])
            for scope in (cycle.scope for cycle, _ in self.pipeline)
        )
        return len(self.pipeline) >= MAX_PIPELINED or size > MAX_HEAD_BYTES

    def on_body(self, body: bytes) -> None:
        if not self._refused:
            self._head_bytes = 0
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._plain_head:
            return
        if len(self.headers) > MAX_FIELDS:
            self.refuse(_TOO_LARGE)
        if not self._refused:
            self._head_bytes, self._in_body = 0, False
            super().on_message_complete()

    async def wait_for_reader(self) -> None:
        """Hold a request back until its client has taken the response before it."""
        if self.flow.write_paused:
            self._held_back = True
            self._watch()
            await self.flow.drain()
            self._held_back = False
            self._watch()
        self._crowd.unread.forget(self)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.owner:  # without a login, only the page's files are large, and those are shared
            self._crowd.unread.add(self, self.owner)
        if self.cycle.response_complete:  # an idle connection would keep its last request
            self.cycle.body, self.cycle.scope = bytearray(), {}  # type: ignore[typeddict-item]
            if not self._in_head:
                self._drop_head()
        self._watch()

    def _drop_head(self) -> None:
        self.url, self.headers, self.scope = b"", [], {}  # type: ignore[typeddict-item]

    def _watch(self) -> None:
        """Between responses, a connection always has a place in a line, and a deadline."""
        if self._refused or self not in self.connections:
            self._drop_head()
            return
        answering = bool(self.cycle and not self.cycle.response_complete)
        unread = self._in_head or (not answering and (self._in_body or self._head_bytes))
        if unread or self.pipeline or self._held_back or not (answering or self.owner):
            self._stand_in(self._crowd.unproven)
        else:
            self._stand_in(None if answering else self._crowd.idle)
        if self.transport.is_closing():
            self._drop_head()
            return
        if answering:
            return
        if unread:
            self._timer = self._timer or self.loop.call_later(self._timeout_s, self._time_out)
            return
        self._cancel_timer()
        if self.timeout_keep_alive_task is None:  # the rest of an unread body has cancelled it
            close = self.timeout_keep_alive_handler
            self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, close)

    def _stand_in(self, line: Line | None) -> None:
        if line is not self._line:
            if self._line:
                self._line.leave(self)
            self._line = line
            if line:
                line.join(self)

    def make_way(self) -> None:
        if self._in_head and not (self._refused or self.transport.is_closing()):
            self.refuse(_TOO_SLOW)
        else:
            self.transport.abort()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        if self._in_head:
            self.refuse(_TOO_SLOW)
        else:
            self.transport.close()

    def send_400_response(self, msg: str) -> None:
        if not self._refused:
            super().send_400_response(msg)

    def refuse(self, refusal: Refusal) -> None:
        """Answer the request that is arriving, if no other answer is in the way, and close."""
        if self._refused or self.transport.is_closing():
            return
        self._refused, cycle = True, self.cycle
        self._stand_in(self._crowd.idle)
        self._cancel_timer()
        self._drop_head()
        self.parser = None  # type: ignore[assignment]
        if self._in_body and not (cycle.response_started or self.pipeline):
            cycle.disconnected, cycle.waiting_for_100_continue = True, False
            cycle.message_event.set()
        elif cycle and (self._in_body or not cycle.response_complete):
            self.transport.abort()
            return
        self.transport.write(_written_out(refusal))
        # Closing with unread data resets the connection, and the client would lose the answer.
        self.transport.write_eof()
        self.flow.resume_reading()
        self._timer = self.loop.call_later(LINGER_S, self.transport.abort)


def _written_out(refusal: Refusal) -> bytes:
    response = responses.refused(refusal, {"connection": "close"})
    status = f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}".encode()
    headers = map(b": ".join, response.raw_headers)
    return b"\r\n".join([status, *headers, b"", response.body])
