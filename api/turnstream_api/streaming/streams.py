"""A response that streams a turn's events, at the pace at which its client reads."""

import asyncio
import contextlib
import time

from fastapi import Response
from starlette.types import Receive, Scope, Send

from turnstream.errors import Unavailable
from turnstream.ops import metrics
from turnstream.protocol.entry import START, Entry
from turnstream.protocol.events import Text, Thinking
from turnstream.store.rows import Row
from turnstream_api.http.address import base_of
from turnstream_api.replica import Replica
from turnstream_api.streaming.disconnects import until_disconnect
from turnstream_api.streaming.encoder import Encoder

SSE = "text/event-stream"
SSE_HEADERS = {
    "content-type": SSE,
    "cache-control": "no-cache, no-transform",
    "x-accel-buffering": "no",
}
HAND_OVER = "turnstream.hand_over"
"""Our own server sets this key of the scope. A response's last message may then have it too, with
a function that the server calls for the body once the app has returned. That frees the app's
frames, a quarter of a viewer's memory, and lets deltas go straight to the connection.
"""
KEEPALIVE = b": keepalive\n\n"
SLICE_BYTES = 32 * 1024


class EventStream(Response):
    def __init__(
        self,
        replica: Replica,
        turn: Row,
        encoder: Encoder,
        cursor: bytes = START,
        *,
        headers: dict[str, str] | None = None,
        stop_on_disconnect: bool = False,
    ) -> None:
        self.status_code, self.background = 200, None
        self.init_headers(SSE_HEADERS | dict(encoder.headers) | (headers or {}))
        self._replica, self._encoder, self._seats = replica, encoder, replica.hub.seats
        self._viewer = replica.hub.viewer(turn, cursor, encoder.ends_when_waiting)
        self._stop_on_disconnect = stop_on_disconnect
        self._sent_at = time.monotonic()
        self._keepalive_due = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(Unavailable):  # if the database has been away since the start
            self._encoder.linker = await self._replica.backend.links.linker(base_of(scope))
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        if scope["method"] == "HEAD":
            await send({"type": "http.response.body"})
            return
        if self._viewer.machine.cursor != START:
            metrics.RESUMES.inc()
        if HAND_OVER in scope:
            await send({"type": "http.response.body", HAND_OVER: self._send_body})
        else:
            await self._send_body(receive, send, None)

    async def _send_body(
        self, receive: Receive, send: Send, transport: asyncio.WriteTransport | None
    ) -> None:
        self._transport = transport
        self._task = asyncio.create_task(self._view(send))
        # If the body is left unfinished, the server aborts the connection. Many clients would
        # take a clean end for a finished answer.
        turn = self._viewer.machine.row
        await until_disconnect(self._replica, turn, receive, self._task, self._stop_on_disconnect)

    async def _view(self, send: Send) -> None:
        viewer = self._viewer
        with self._replica.hub.attach(viewer, self._task.cancel) as self._seat:
            viewer.send_directly = self._write_delta
            self._tick()
            try:
                await self._pump(send)
            except asyncio.CancelledError:
                # That is how a viewer is let go. A cancelled task would keep the traceback, and so
                # the unsent body, in a cycle until the next collection.
                pass
            finally:
                self._timer.cancel()
                viewer.send_directly = None  # or the viewer and this response would form a cycle

    async def _pump(self, send: Send) -> None:
        viewer, encoder = self._viewer, self._encoder
        body = encoder.begin()
        while not (viewer.machine.is_over or encoder.finished):
            if body or self._keepalive_due:
                await self._send(send, body or KEEPALIVE, more=True)
            del body  # the next entries may be long in coming
            body = await self._next_body()
        await self._send(send, body + encoder.waiting() if viewer.waiting_row else body, more=False)

    async def _next_body(self) -> bytes:
        """The next entries, encoded. Large ones wait until the replica has room for them."""
        viewer, encoder, seats, seat = self._viewer, self._encoder, self._seats, self._seat
        while True:
            send = await viewer.next()
            entries, are_shared = send.entries, send.are_shared
            if not entries:
                return b""
            copies = not are_shared or encoder.would_copy(entries)
            new = sum(item.size for item in entries) + copies * encoder.shared_bytes
            # The encoder may keep all this as well as send it.
            size = encoder.held_bytes + 2 * new
            if seats.try_hold(seat, size):
                body = encoder.encode(entries)
                # A turn's only live viewer frees what it has copied, so its copy adds nothing.
                if copies and (not are_shared or self._replica.hub.has_company(viewer)):
                    encoder.note_unshared()
                seats.hold(seat, encoder.held_bytes + len(body))
                return body
            del send, entries
            viewer.machine.put_back()
            seats.hold(seat, encoder.held_bytes)  # it may have been given room that is too small
            seat.blocked_at = time.monotonic()
            await seats.wait_to_hold(seat, size)
            seat.blocked_at = None

    async def _send(self, send: Send, body: bytes, *, more: bool) -> None:
        """In slices, because the server would take any size into its buffer without waiting."""
        seat, start = self._seat, 0
        while len(body) - start > SLICE_BYTES:
            # After a whole event if there is one, so that a client can show all that it gets.
            end = body.rfind(b"\n\n", start, start + SLICE_BYTES)
            end = start + SLICE_BYTES if end < 0 else end + 2
            seat.blocked_at = self._sent_at = time.monotonic()
            await send({"type": "http.response.body", "body": body[start:end], "more_body": True})
            start = end
        seat.blocked_at = self._sent_at = time.monotonic()
        await send({"type": "http.response.body", "body": body[start:], "more_body": more})
        seat.blocked_at, self._keepalive_due = None, False
        self._seats.hold(seat, self._encoder.held_bytes)

    def _write_delta(self, item: Entry) -> bool:
        """Most entries are one delta for a client that keeps up, and go straight to its socket."""
        transport, kind = self._transport, type(item.event)
        if transport is None or not (kind is Text or kind is Thinking) or item.size > SLICE_BYTES:
            return False
        if transport.get_write_buffer_size() or transport.is_closing() or self._encoder.finished:
            return False
        if body := self._encoder.encode((item,)):
            transport.write(b"%x\r\n%b\r\n" % (len(body), body))
            self._sent_at = time.monotonic()
        return True

    def _tick(self) -> None:
        """One timer does for keep-alives and stalls, and no token has to move it."""
        settings, now, blocked_at = self._replica.settings, time.monotonic(), self._seat.blocked_at
        quiet_s, keepalive_s = now - self._sent_at, settings.keepalive_s
        next_s = settings.stall_timeout_s / 2
        if blocked_at is not None:
            quiet_s = 0
            if now - blocked_at >= settings.stall_timeout_s:
                self._task.cancel()
        elif keepalive_s and quiet_s >= keepalive_s - 0.002:
            self._keepalive_due, quiet_s = True, 0
            self._viewer.wake()
        if keepalive_s:
            next_s = min(next_s, keepalive_s - quiet_s)
        self._timer = asyncio.get_running_loop().call_later(next_s, self._tick)
