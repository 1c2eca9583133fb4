"""One process's connections."""

import contextlib
from collections.abc import AsyncIterator

from turnstream import installation
from turnstream.errors import SetupError, Unavailable
from turnstream.files.links import Links
from turnstream.files.storage import Files
from turnstream.redis.client import TOO_OLD, Redis, too_old
from turnstream.redis.log import Log
from turnstream.redis.queue import Queue
from turnstream.settings import Settings
from turnstream.store import migrate
from turnstream.store.database import Database


class Backend:
    """Connects lazily, so making one never waits for a service."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.db = Database(settings)
        self.files = Files(self.db, settings)
        self.links = Links(self.db, settings)
        self.redis = Redis(settings)
        self.log = Log(self.redis, settings)
        self.queue = Queue(self.redis)

    async def check(self) -> None:
        """Stop a start for an old schema, an old Redis, or another installation on the prefix.

        A service that is down does not stop it: it may be back soon.
        """
        with contextlib.suppress(Unavailable):
            await self.db.run(migrate.check)
        if not self.settings.redis_url:
            return
        with contextlib.suppress(Unavailable):
            if too_old(await self.redis.call(self.redis.client.info("server"))):
                raise SetupError(TOO_OLD)
        with contextlib.suppress(Unavailable):
            await installation.take_prefix(self.db, self.redis)

    async def close(self) -> None:
        await self.redis.close()
        await self.db.close()


@contextlib.asynccontextmanager
async def open_backend(settings: Settings) -> AsyncIterator[Backend]:
    backend = Backend(settings)
    try:
        yield backend
    finally:
        await backend.close()
