"""The threads for agents' blocking calls: `asyncio.to_thread`, plain tools, a graph's nodes.

asyncio's own pool has about as many threads as there are cores, and serves calls in order, so a
few slow calls of one owner would make everyone's wait.
"""

import asyncio
import logging
import math
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec, TypeVar

from turnstream.runtime import shares

logger = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")

PER_SLOT = 2
"""A turn may make several calls at once, and a stopped turn's call runs on."""
AT_LEAST = 256
IDLE_S = 10
SHUTDOWN_S = 3
REMINDER_S = 60

current_owner: ContextVar[str] = ContextVar("owner", default="")
"""Whose share a call counts against. The process's own calls have a share like any owner's."""


class Pool(ThreadPoolExecutor):
    """Daemon threads, made on demand and shared out among owners. A call with no room waits.

    It uses nothing of its base class, which asyncio demands of a default executor.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._lock = threading.Condition()
        self._waiting: dict[str, dict[Future[Any], Callable[[], Any]]] = {}
        self._admitted: queue.SimpleQueue[tuple[str, Future[Any], Callable[[], Any]]]
        self._admitted = queue.SimpleQueue()
        self._held: Counter[str] = Counter()
        self._taken = self._started = 0
        self._warned_at = -math.inf

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        owner, future = current_owner.get(), Future[T]()
        with self._lock:
            self._waiting.setdefault(owner, {})[future] = partial(function, *args, **kwargs)
            self._admit()
            if owner in self._waiting:
                future.add_done_callback(partial(self._withdraw, owner))
                if time.monotonic() - self._warned_at > REMINDER_S:
                    self._warned_at = time.monotonic()
                    logger.warning("a blocking call waits: %d threads are in use", self._taken)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Gives running calls a moment. The pool stays usable, since it outlives any one loop."""
        with self._lock:
            self._lock.wait_for(lambda: not self._taken, SHUTDOWN_S if wait else 0)

    def _admit(self) -> None:
        """Start waiting calls while there is room, first those of the owner who holds least."""
        while self._waiting:
            owner = min(self._waiting, key=self._held.__getitem__)
            if not shares.has_room(self.limit, self._taken, self._held[owner]):
                return
            if self._started == self._taken:
                try:
                    threading.Thread(target=self._work, name="blocking", daemon=True).start()
                except RuntimeError:  # the system's limit is lower than ours
                    return
                self._started += 1
            future, call = next(iter(self._waiting[owner].items()))
            self._withdraw(owner, future)
            self._taken += 1
            self._held[owner] += 1
            self._admitted.put((owner, future, call))

    def _withdraw(self, owner: str, future: Future[Any]) -> None:
        with self._lock:
            calls = self._waiting.get(owner, {})
            if calls.pop(future, None) and not calls:
                del self._waiting[owner]

    def _work(self) -> None:
        while True:
            try:
                self._run(*self._admitted.get(timeout=IDLE_S))
            except queue.Empty:
                with self._lock:
                    if self._started > self._taken:
                        self._started -= 1
                        return

    def _run(self, owner: str, future: Future[Any], call: Callable[[], Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
        with self._lock:
            self._taken -= 1
            self._held[owner] -= 1
            if not self._held[owner]:
                del self._held[owner]
            self._admit()
            self._lock.notify_all()


POOL = Pool(AT_LEAST)


def install(slots: int) -> None:
    """Size the running loop's threads for a worker that runs this many turns at once."""
    import anyio.to_thread  # here, so that an agent's own tests need not import it

    POOL.limit = max(AT_LEAST, PER_SLOT * slots)
    asyncio.get_running_loop().set_default_executor(POOL)
    # Libraries built on anyio use its threads instead, of which there are 40 by default.
    anyio.to_thread.current_default_thread_limiter().total_tokens = POOL.limit
