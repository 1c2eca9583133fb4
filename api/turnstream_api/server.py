"""Serving the app with uvicorn."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Iterator
from functools import partial

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnstream.errors import SetupError
from turnstream_api.app import Authenticate, create_app
from turnstream_api.auth.identity import OWNER
from turnstream_api.http.connection import Connection
from turnstream_api.http.crowd import Crowd
from turnstream_api.replica import Replica
from turnstream_api.streaming.streams import HAND_OVER

SHUTDOWN_S = 2
"""How long ordinary requests get to finish once the viewers have been released."""
KEEP_ALIVE_S = 620
"""A proxy must be the one to close an idle connection, and Google's keeps one for 600 s."""
UNSENT_BYTES = 128 * 1024


def listen(host: str, port: int, stall_timeout_s: float) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except (OSError, OverflowError) as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error}") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # A closed connection whose client never reads would otherwise hold its buffers for ever.
        limit_ms = min(round(2000 * stall_timeout_s), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, limit_ms)
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):
        # The kernel would otherwise take megabytes for each viewer that has stopped reading.
        with contextlib.suppress(OSError):  # some sandboxes' kernels lack it
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, UNSENT_BYTES)
    return listener


class Server(uvicorn.Server):
    """Signals are left to whoever owns the process."""

    def __init__(self, replica: Replica, authenticate: Authenticate) -> None:
        timeout_s = replica.settings.receive_timeout_s
        config = uvicorn.Config(
            _taking_over(create_app(replica, authenticate)),
            http=partial(Connection, crowd=Crowd(), timeout_s=timeout_s),  # type: ignore[arg-type]
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            backlog=4096,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=SHUTDOWN_S,
        )
        super().__init__(config)
        self.servers = []
        self._replica = replica
        logging.getLogger("uvicorn.error").addFilter(is_not_a_release)

    def stop(self) -> None:
        """Release the viewers first: uvicorn waits for open streams before it tells the app."""
        # uvicorn would go on accepting for a moment, in which a released client that comes straight
        # back could use up its retries here.
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        self._replica.drain()
        self.should_exit = True

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        async with self._replica.running():
            await super().serve(sockets)


def _taking_over(app: ASGIApp) -> ASGIApp:
    """No middleware of this app changes a body, so streams may write theirs directly."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        connection: Connection = send.__self__.on_response.__self__  # type: ignore[attr-defined]
        transport = connection.transport
        scope[HAND_OVER] = None

        async def pass_on(message: Message) -> None:
            if HAND_OVER in message:
                scope[HAND_OVER] = message[HAND_OVER]
            else:
                connection.owner = scope["state"].get(OWNER)
                await send(message)

        try:
            await connection.wait_for_reader()
            await app(scope, receive, pass_on)
            if send_body := scope.pop(HAND_OVER):
                await send_body(receive, send, transport)
        except asyncio.CancelledError:
            # The shutdown could wait no longer. Nobody knows what came of this request, and
            # uvicorn's answer would be a 500.
            transport.abort()
            await asyncio.sleep(0)

    return serve


def is_not_a_release(record: logging.LogRecord) -> bool:
    """Leaving a response unfinished is how a viewer is let go, and no error."""
    return record.msg != "ASGI callable returned without completing response."
