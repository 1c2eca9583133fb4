"""The pool of connections to a Redis server."""

import asyncio
from typing import Any

from redis.asyncio import ConnectionPool

SIZE = 16


class Pool(ConnectionPool):
    """A bounded pool whose callers wait for a free connection.

    redis-py's `BlockingConnectionPool` does the same, but costs more than a command does.
    """

    def __init__(self, max_connections: int = SIZE, **options: Any) -> None:
        super().__init__(**options)
        self._slots = asyncio.Semaphore(max_connections)

    async def get_connection(self, *_: Any, **__: Any) -> Any:
        await self._slots.acquire()
        try:
            connection = self.get_available_connection()  # type: ignore[no-untyped-call]
        except BaseException:
            self._slots.release()
            raise
        try:
            await self.ensure_connection(connection)
        except BaseException:
            await self.release(connection)
            raise
        return connection

    async def release(self, connection: Any) -> None:
        self._slots.release()
        await super().release(connection)

    async def ensure_connection(self, connection: Any) -> None:
        # To see whether a connection has closed, redis-py tries a read, which costs a timer and a
        # round of the event loop for each command. The stream's own state tells us for free.
        if not connection.is_connected or _has_closed(connection):
            await super().ensure_connection(connection)

    async def drop_idle(self) -> None:
        for connection in list(self._available_connections):
            await connection.disconnect(nowait=True)


def _has_closed(connection: Any) -> bool:
    reader = connection._reader
    # The in-process server's connections have no socket to lose.
    return isinstance(reader, asyncio.StreamReader) and (
        reader.at_eof() or connection._writer.is_closing()
    )
