"""Connections to whichever Redis server the sentinels name as master."""

import asyncio
import contextlib
import time
from typing import Any

from redis.asyncio import Sentinel
from redis.asyncio.sentinel import SentinelConnectionPool
from redis.exceptions import RedisError

from turnstream.redis.pool import Pool
from turnstream.redis.url import Sentinels
from turnstream.runtime.tasks import Tasks

ASK_S = 0.5


class SentinelPool(SentinelConnectionPool, Pool):
    """Follows the master.

    After a planned failover the old master takes writes for several seconds more. A worker that
    went on renewing its leases there would look dead on the new one, so the pool keeps asking.
    """

    def __init__(self, sentinels: Sentinels, *, ssl: bool, **options: Any) -> None:
        # The time limit is short, so that a dead sentinel leaves time to ask the next.
        asking = sentinels.connection | {"ssl": ssl, "socket_timeout": 0.5}
        manager = Sentinel(sentinels.addresses, sentinel_kwargs=asking)  # type: ignore[no-untyped-call]
        super().__init__(sentinels.service, manager, ssl=ssl, **options)  # type: ignore[no-untyped-call]
        self._tasks = Tasks()
        self._ask_at = 0.0

    async def ensure_connection(self, connection: Any) -> None:
        if time.monotonic() > self._ask_at:
            self._ask_at = float("inf")
            self._tasks.start(self._ask())
        if connection.is_connected and (connection.host, connection.port) != self.master_address:
            await connection.disconnect(nowait=True)
        await super().ensure_connection(connection)

    async def get_master_address(self) -> Any:
        # redis-py would also close the idle connections here, racing with whoever takes one.
        self.master_address = await self.sentinel_manager.discover_master(self.service_name)
        return self.master_address

    async def _ask(self) -> None:
        """Runs in the background, so that commands go on while no sentinel answers."""
        with contextlib.suppress(RedisError, OSError):
            await self.get_master_address()
        self._ask_at = time.monotonic() + ASK_S

    async def leave_sentinels(self) -> None:
        await self._tasks.cancel()
        await asyncio.gather(*(sentinel.aclose() for sentinel in self.sentinel_manager.sentinels))
