"""Renews a worker's leases from a thread, because agents do block the event loop."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable

from turnstream.backend import Backend
from turnstream.errors import Rejected, Unavailable
from turnstream.protocol.jobs import Job
from turnstream.redis.client import Redis
from turnstream.redis.queue import Queue, job_line

logger = logging.getLogger(__name__)

RENEW_S = 1.0
RETRY_S = 0.2
MAX_STALL_S = 60
"""After this long without a sign of life from the event loop, other workers get its turns."""

Report = Callable[[list[bytes], list[bytes]], None]


class Leases:
    def __init__(self, backend: Backend, worker_id: str, report: Report) -> None:
        """`report` gets, on the event loop, the turns told to stop and those in doubt."""
        self._backend = backend
        self._worker_id = worker_id
        self._report = report
        self._jobs: dict[bytes, tuple[Job, bytes]] = {}
        self._done = threading.Event()
        self._loop_seen_at = time.monotonic()

    def add(self, job: Job) -> None:
        self._jobs[job.turn_id.encode()] = job, job_line(job)

    def remove(self, job: Job) -> None:
        self._jobs.pop(job.turn_id.encode(), None)

    async def run(self) -> None:
        """Renew until cancelled. Raises whatever ends the thread."""
        loop = asyncio.get_running_loop()
        errors: list[BaseException] = []

        def renew() -> None:
            try:
                asyncio.run(self._renew(loop))
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=renew, name="leases", daemon=True)
        thread.start()
        try:
            while thread.is_alive():
                self._loop_seen_at = time.monotonic()
                await asyncio.sleep(RENEW_S)
            if errors:
                raise errors[0]
        finally:
            self._done.set()
            thread.join(0.2)

    async def _renew(self, loop: asyncio.AbstractEventLoop) -> None:
        redis = Redis(self._backend.settings)
        queue, ttls = Queue(redis), self._backend.log.ttls_ms
        pause_s, renewed_at = 0.0, time.monotonic()
        # This loop must keep running between renewals, or it would not hear of a failover.
        while not await asyncio.to_thread(self._done.wait, pause_s):
            pause_s, jobs = RENEW_S, self._jobs.copy()
            if time.monotonic() - self._loop_seen_at > MAX_STALL_S:
                logger.error("the event loop is blocked; leaving its turns to other workers")
                continue
            try:
                lines = (line for _, line in jobs.values())
                stopped, doubtful = await queue.renew(self._worker_id, lines, ttls)
                renewed_at = time.monotonic()
                for turn in doubtful:
                    if turn not in self._jobs:
                        # It was given up meanwhile, and the renewal has leased it again.
                        await queue.finish(self._worker_id, jobs[turn][0], again=True)
            except Unavailable as error:
                # Silent turns must find out from SQL whether they were stopped or taken over.
                cut_off = time.monotonic() - renewed_at > 1.5 * RENEW_S
                pause_s = RENEW_S if isinstance(error, Rejected) else RETRY_S
                stopped, doubtful = [], list(jobs) if cut_off else []
            if (stopped or doubtful) and not self._done.is_set():
                loop.call_soon_threadsafe(self._report, stopped, doubtful)
        await redis.close()
