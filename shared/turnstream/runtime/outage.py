"""Living with services that go away and come back."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from turnstream.errors import Rejected, Unavailable

logger = logging.getLogger(__name__)
T = TypeVar("T")

REMINDER_S = 10


class Outage:
    """Reports a service's failures to the operator without a line for each."""

    def __init__(self, service: str) -> None:
        self._service = service
        self._reported_at = -float("inf")
        self._ongoing = False
        self._rejected_at: dict[str, float] = {}

    def note(self, error: BaseException) -> Unavailable:
        if time.monotonic() - self._reported_at > REMINDER_S:
            self._reported_at, self._ongoing = time.monotonic(), True
            logger.warning("%s failed: %s: %s", self._service, type(error).__name__, error)
        return Unavailable(self._service)

    def reject(self, what: str, why: str) -> Rejected:
        """`what` names the code that was refused. Each name gets an error line of its own."""
        problem = f"{self._service} rejected {what}: {why}"
        if time.monotonic() - self._rejected_at.get(what, -float("inf")) > REMINDER_S:
            self._rejected_at[what] = time.monotonic()
            logger.error("%s", problem)
        return Rejected(problem)

    def end(self) -> None:
        if self._ongoing:
            self._ongoing = False
            logger.info("%s answers again", self._service)


def backoff(longest_s: float = 1.5) -> Iterator[float]:
    delay = 0.05
    while True:
        yield delay * random.uniform(0.7, 1)
        delay = min(delay * 2, longest_s)


async def retry_outages(operation: Callable[[], Awaitable[T]]) -> T:
    """Try until the service is back. The operation must be safe to repeat."""
    delays = backoff()
    while True:
        try:
            return await operation()
        except Rejected:
            raise
        except Unavailable:
            await asyncio.sleep(next(delays))
