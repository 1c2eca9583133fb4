"""What the long-running commands have in common."""

import argparse
import asyncio
import contextlib
import gc
import logging
import resource
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import uvloop

from turnstream.backend import Backend, open_backend
from turnstream.errors import SetupError
from turnstream.ops.operator_log import set_up_logging
from turnstream.runtime.tasks import Broken
from turnstream.settings import Settings, variable
from turnstream_cli import watchdog

logger = logging.getLogger(__name__)

STOP_S = 15
"""How long a process that must stop gets to commit its turns and close its connections."""
CLEAN_UP_S = 5
"""How long the tasks and threads that are left after that get to end."""


class Loop(uvloop.Loop):
    """Looks up names in the default executor, whose threads a worker shares out among owners.

    uvloop itself makes two look-ups at a time. Two slow ones by an agent's tools would hold up
    every new connection to the model, Redis and the database.
    """

    async def getaddrinfo(self, *args: Any, **options: Any) -> Any:
        return await self.run_in_executor(None, partial(socket.getaddrinfo, *args, **options))


def add_agent_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--agents", metavar="FILE", help="a module or file that defines agents")
    parser.add_argument(
        "--model", help="the model for agents that name none; without --agents, served as `model`"
    )
    parser.add_argument(
        "--base-url", dest="openai_base_url", metavar="URL", help="an OpenAI-compatible endpoint"
    )


def require(settings: Settings, *names: str) -> None:
    for name in names:
        if not getattr(settings, name):
            raise SetupError(f"{variable(name)} is not set. `turnstream dev` runs without it.")


def run(settings: Settings, work: Callable[[Backend], Awaitable[None]]) -> None:
    set_up_logging(settings)
    # Every viewer and every model request is a socket.
    with contextlib.suppress(ValueError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A full collection stalls every stream, so the modules just imported are left out of it.
    gc.freeze()

    async def connected() -> None:
        status = 1
        try:
            async with open_backend(settings) as backend:
                await work(backend)
            status = 0
        finally:
            watchdog.exit_within(CLEAN_UP_S, status)  # if `on_stop_signal` has started it

    try:
        uvloop.run(connected(), loop_factory=Loop)
    except Broken:
        logger.error("Exiting, because this process cannot do its work.")
        sys.exit(1)


def on_stop_signal(handler: Callable[[], None], grace_s: float = 0) -> None:
    """Call `handler` on the event loop for each signal, and exit even if that loop is blocked.

    The process has `grace_s` more to stop after the first signal than after a later one.
    """
    loop, graces = asyncio.get_running_loop(), iter([grace_s])
    watchdog.start()

    def announce() -> None:
        logger.info("Shutting down.")
        handler()

    def on_signal(*_: object) -> None:
        # Taken in one step, because a second signal's handler can interrupt the first's.
        watchdog.exit_within(next(graces, 0) + STOP_S)
        if not loop.is_closed():
            loop.call_soon_threadsafe(announce)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
