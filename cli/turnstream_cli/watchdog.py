"""A thread that ends the process when nothing else can.

Python's own exit waits without limit for every task, async generator and non-daemon thread, and
an agent's code may leave any of those running, or block the event loop.
"""

import contextlib
import logging
import math
import os
import queue
import sys
import threading
import time

from turnstream.runtime.tasks import every
from turnstream_cli.tracing import EXPORT_TIMEOUT_S, flush_traces

logger = logging.getLogger(__name__)

BLOCKED_S = 300
"""A worker whose event loop is blocked for this long has lost all its turns to other workers."""

# A signal handler may put into a SimpleQueue, whatever it has interrupted.
_orders: queue.SimpleQueue[tuple[float, int | None]] = queue.SimpleQueue()
_blocked_s = -math.inf
"""Counted by the thread's own waits, so that it stands still while the process is paused."""


def start() -> None:
    threading.Thread(target=_watch, name="watchdog", daemon=True).start()


def exit_within(seconds: float, status: int | None = None) -> None:
    """The earliest deadline holds. The exit status is 1, unless one has been given."""
    _orders.put((time.monotonic() + seconds, status))


async def watch_loop() -> None:
    """A duty that has the process exit if its event loop stays blocked."""

    async def note() -> None:
        global _blocked_s
        _blocked_s = 0

    await every(1, note)


def _watch() -> None:
    global _blocked_s
    deadline, status = math.inf, 1
    while (left_s := deadline - time.monotonic()) > 0 and _blocked_s < BLOCKED_S:
        try:
            due, given = _orders.get(timeout=min(left_s, 1))
            deadline, status = min(deadline, due), status if given is None else given
        except queue.Empty:
            _blocked_s += 1
    try:
        # In a thread, because whatever is stuck may hold the lock of the log or of a stream.
        last_words = threading.Thread(target=_say_last_words, daemon=True)
        last_words.start()
        last_words.join(EXPORT_TIMEOUT_S + 1)
    finally:
        os._exit(status)


def _say_last_words() -> None:
    logger.error("Exiting by force: a task or thread will not end, or the event loop is blocked.")
    with contextlib.suppress(OSError, ValueError):  # it may be closed
        sys.stdout.flush()
    flush_traces()
