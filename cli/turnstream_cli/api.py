"""`turnstream api`"""

import argparse
import logging
import socket

from turnstream.backend import Backend
from turnstream.runtime.tasks import Broken, background
from turnstream.settings import Settings
from turnstream_api.auth.identity import Credentials
from turnstream_api.replica import Replica
from turnstream_api.server import Server, listen
from turnstream_cli import metrics_port, process
from turnstream_cli.tracing import set_up_tracing

logger = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    metrics_port.add_flag(parser)


def run(args: argparse.Namespace) -> None:
    settings = Settings.from_env()
    credentials = Credentials(settings)
    process.require(settings, "redis_url", "database_url")

    async def serve(backend: Backend) -> None:
        set_up_tracing("turnstream-api")
        await backend.check()
        replica = Replica(backend)
        server = Server(replica, credentials)
        process.on_stop_signal(server.stop)
        with listen(args.host, args.port, settings.stall_timeout_s) as listener:
            async with metrics_port.serving(backend):
                logger.info("Listening on %s:%d.", args.host, listener.getsockname()[1])
                await serve_until_stopped(server, replica, listener)

    process.run(settings, serve)


async def serve_until_stopped(server: Server, replica: Replica, listener: socket.socket) -> None:
    """A replica that has lost a duty lets its viewers go as on a signal, and raises `Broken`."""

    async def stop_if_broken() -> None:
        await replica.broken.wait()
        server.stop()

    async with background() as tasks:
        tasks.start(stop_if_broken())
        await server.serve([listener])
    if replica.broken.is_set():
        raise Broken
