"""Background work with an owner."""

import asyncio
import contextlib
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextvars import ContextVar
from typing import Any

from turnstream.errors import Unavailable

logger = logging.getLogger(__name__)


class Broken(Exception):
    """A duty that the process cannot do without has ended. The cause is in the log."""


async def every(interval_s: float, duty: Callable[[], Awaitable[object]]) -> None:
    """Do a duty again and again, whatever goes wrong in one round."""
    while True:
        try:
            await duty()
        except Unavailable:
            pass
        except Exception:
            logger.exception("a background duty failed")
        await asyncio.sleep(interval_s)


class Tasks:
    """Owns background tasks: keeps them alive, logs their failures and cancels them at the end."""

    def __init__(self, parent: "Tasks | None" = None) -> None:
        """A parent owns these tasks as well."""
        self._tasks: set[asyncio.Task[Any]] = set()
        self._parent = parent

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = self._parent.start(coroutine) if self._parent else asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard if self._parent else self._forget)
        return task

    async def wait(self, timeout_s: float) -> bool:
        """Whether all have ended within the time."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout_s)
        return not self._tasks

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Unavailable):
            logger.error("a background task failed", exc_info=error)

    async def cancel(self) -> bool:
        """Whether all have ended. It waits a second at most."""
        # More than once, because a cancellation that meets a library's own timeout can be lost.
        for _ in range(10):
            for task in self._tasks:
                task.cancel()
            if await self.wait(0.1):
                return True
        return False


turn_tasks: ContextVar[Tasks | None] = ContextVar("turn_tasks", default=None)
"""In a worker, the tasks that run this turn's agent and tools."""


@contextlib.asynccontextmanager
async def background(*duties: Coroutine[Any, Any, Any]) -> AsyncIterator[Tasks]:
    """Run duties that must last as long as the block, and own any other tasks that it starts.

    A duty that ends in any way is logged. Then the block is cancelled, and `Broken` is raised.
    """
    tasks, block, leaving = Tasks(), asyncio.timeout(None), False

    async def keep(duty: Coroutine[Any, Any, Any]) -> None:
        error = None
        try:
            await duty
        except (Exception, asyncio.CancelledError) as raised:
            if leaving:
                raise
            error = raised
        if leaving:
            return
        if not isinstance(error, Broken):  # which has been logged where it began
            name = getattr(duty, "__qualname__", duty)
            logger.error("the essential task %s has ended", name, exc_info=error)
        if not block.expired():
            block.reschedule(0)

    try:
        async with block:
            for duty in duties:
                tasks.start(keep(duty))
            try:
                yield tasks
            finally:
                leaving = True
    except TimeoutError:
        if not block.expired():
            raise
    finally:
        await tasks.cancel()
        for duty in duties:
            if inspect.iscoroutine(duty) and inspect.getcoroutinestate(duty) == "CORO_CREATED":
                duty.close()  # cancelled before its first step, which Python would warn of
    if block.when() is not None:
        raise Broken
