"""Keeps all logs together within `max_log_bytes`, so that they cannot fill Redis.

Any log may be dropped: a running turn's worker has its parts, and SQL has a finished turn's.
"""

import time

from turnstream.errors import Unavailable
from turnstream.redis.client import Redis, Script
from turnstream.redis.log import Log
from turnstream.settings import Settings

DEFAULT_BYTES = 512 * 2**20
"""The budget on a Redis with no `maxmemory`."""
ASK_AGAIN_S = 10

_SETTLE = Script("log/budget")


class LogBudget:
    """One worker's account of what it has written."""

    def __init__(self, redis: Redis, log: Log, settings: Settings) -> None:
        self.unsettled_bytes = 0
        self._redis, self._log, self._settings = redis, log, settings
        self._lines: list[bytes] = []
        self._limit, self._asked_at = DEFAULT_BYTES, -float("inf")

    def count(self, turn: bytes, size: int, *, running: bool) -> None:
        self._lines.append(b"%b %d %d\n" % (turn, size, running))
        self.unsettled_bytes += size

    async def settle(self) -> None:
        """Add what was counted to the total in Redis, which drops logs to stay in the budget."""
        lines, self._lines, self.unsettled_bytes = b"".join(self._lines), [], 0
        if not lines:
            return
        try:
            limit = self._settings.max_log_bytes or await self._half_of_redis()
            ttls_ms = self._log.ttls_ms
            while await self._redis.run(_SETTLE, lines, limit, *ttls_ms):
                lines = b""
        except Unavailable:
            pass  # these logs go uncounted until they grow again or expire

    async def _half_of_redis(self) -> int:
        redis = self._redis
        if self._settings.redis_url and time.monotonic() - self._asked_at > ASK_AGAIN_S:
            self._asked_at = time.monotonic()
            memory = await redis.call(redis.client.info("memory"))
            self._limit = int(memory.get("maxmemory", 0)) // 2 or DEFAULT_BYTES
        return self._limit
