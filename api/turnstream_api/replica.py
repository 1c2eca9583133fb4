"""One API process's state, none of which needs to outlive it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Annotated, Any

from fastapi import Depends, Request

from turnstream import duties
from turnstream.backend import Backend
from turnstream.runtime.tasks import Broken, Tasks, background
from turnstream.store.rows import Row
from turnstream.turns import endings
from turnstream_api.catalog import Catalog
from turnstream_api.http.downloads import Downloads
from turnstream_api.http.uploads import Uploads
from turnstream_api.viewers.hub import Hub

RESTART_S = 1


class Replica:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.settings = backend.settings
        self.db = backend.db
        self.hub = Hub(backend)
        self.catalog = Catalog(backend)
        self.uploads = Uploads(backend.settings)
        self.downloads = Downloads(backend.files)
        self.tasks = Tasks()
        self.draining = False
        self.broken = asyncio.Event()
        """Set once a duty has ended, for whoever owns the process to end it."""
        self._releases: set[Callable[[], object]] = set()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.tasks.start(self._keep_up(duties.shared_duties(self.backend)))
        self.tasks.start(self.backend.links.signer())  # so that no stream has to wait for it
        try:
            with contextlib.suppress(TimeoutError):  # it serves without Redis, only slower
                await asyncio.wait_for(self.hub.subscribed.wait(), 1)
            yield
        finally:
            self.drain()
            await self.tasks.cancel()

    async def _keep_up(self, shared: list[Coroutine[Any, Any, None]]) -> None:
        """If a duty ends, all start again, since an embedded replica must not end its host."""
        while True:
            with contextlib.suppress(Broken):
                async with background(*shared, self.hub.run()):
                    await asyncio.Future()
            self.broken.set()
            await asyncio.sleep(RESTART_S)
            shared = duties.shared_duties(self.backend)

    def drain(self) -> None:
        """Turn unready, and let every viewer go to resume elsewhere."""
        self.draining = True
        for release in self._releases:
            release()

    @contextlib.contextmanager
    def releasing(self, release: Callable[[], object]) -> Iterator[None]:
        """Have `release` called if this replica drains during the block."""
        if self.draining:
            release()
        self._releases.add(release)
        try:
            yield
        finally:
            self._releases.remove(release)

    def stop_soon(self, turn: Row) -> None:
        """Stop a turn for a client that has gone, and so cannot wait for it."""
        self.tasks.start(endings.mark_and_stop(self.backend, turn.id))


async def _replica(request: Request) -> Replica:
    replica: Replica = request.app.state.replica
    return replica


Here = Annotated[Replica, Depends(_replica)]
