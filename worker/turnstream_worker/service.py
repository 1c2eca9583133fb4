"""A worker with its background duties, from start to drained."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Mapping

from turnstream import Agent, duties
from turnstream.backend import Backend
from turnstream.errors import Unavailable
from turnstream.model import http
from turnstream.runtime import threads
from turnstream.runtime.tasks import background, every
from turnstream.store import workers
from turnstream.store.schema import now
from turnstream_worker.worker import Worker

logger = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def run_worker(backend: Backend, agents: Mapping[str, Agent]) -> AsyncIterator[Worker]:
    """Work for as long as the block lasts. Leaving it hands over or interrupts what is left."""
    worker, started_at = Worker(backend, agents), now()
    described = {name: agent.description for name, agent in agents.items()}

    async def announce(alive: bool = True) -> None:
        row = workers.WorkerRow(
            worker.id, socket.gethostname(), described, worker.running, alive, started_at, now()
        )
        with contextlib.suppress(Unavailable):
            await backend.db.run(workers.announce, row)

    threads.install(backend.settings.worker_concurrency)
    shared = duties.shared_duties(backend)
    await announce()
    logger.info("Agents: %s. The default agent is %s.", ", ".join(agents), next(iter(agents)))
    try:
        heartbeat = every(workers.HEARTBEAT_S, announce)
        async with background(*shared, *worker.duties(), heartbeat):
            try:
                yield worker
            finally:
                await worker.leave()
    finally:
        await http.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(announce(alive=False), 1)
