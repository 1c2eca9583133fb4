"""The one module that uses arq: a turn's job is written in its format, and run by its worker.

arq's:
- the format of a job, which we have it write as JSON and not as a pickle;
- the keys `arq:job:TURN` and `arq:retry:TURN`, which jobs.lua also names;
- `Worker.run_job`, which reads a job, counts the try and calls the job's function.

Ours, in the Lua beside this file:
- enqueuing and claiming. arq polls one queue twice a second, and serves it in order. Here a new job
  wakes a worker, and owners take turns.
- leases. arq marks a job as taken until its timeout, so a dead worker's turn would wait an hour.
- finishing, which must give up the lease and may queue the job again in the same step.

So arq's polling loop is never started, and its two ways of finishing a job are switched off. Those
and `run_job` are not its public interface, which is why pyproject.toml bounds its version.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import arq
import msgspec
from arq.jobs import serialize_job

from turnstream.redis.client import FAILURES, TIMEOUT_S, Redis
from turnstream.text import to_json

_FUNCTION = "run_turn"


def encode(turn_id: str) -> bytes:
    """What is stored under `arq:job:TURN`."""
    return serialize_job(_FUNCTION, (turn_id,), {}, None, 0, serializer=to_json)


class Runner:
    """Runs the jobs that this process has claimed, by calling `run_turn` with each turn's id."""

    def __init__(self, redis: Redis, run_turn: Callable[[str], Awaitable[None]]) -> None:
        self._redis, self._run_turn = redis, run_turn
        self._read_limits: dict[str, asyncio.Timeout] = {}
        self._worker = _WorkerThatNeverFinishes(
            # A turn's crashes are counted in SQL, and its attempt keeps its time limit.
            [arq.func(self._call, name=_FUNCTION, max_tries=sys.maxsize)],
            job_timeout=None,  # type: ignore[arg-type]
            redis_pool=arq.ArqRedis(redis.client.connection_pool),
            handle_signals=False,
            keep_result=0,
            job_serializer=to_json,
            job_deserializer=msgspec.json.decode,
        )

    async def run(self, turn_id: str) -> None:
        """Raises `Unavailable` or `Rejected` if the job cannot be read from Redis."""
        try:
            # arq reads the job with no time limit. This one is lifted once the turn begins.
            async with asyncio.timeout(TIMEOUT_S) as self._read_limits[turn_id]:
                await self._worker.run_job(turn_id, 0)
        except FAILURES as error:
            raise self._redis.report(error, "the start of a job") from error
        finally:
            del self._read_limits[turn_id]

    async def _call(self, ctx: dict[Any, Any], *_: Any, **__: Any) -> None:
        self._read_limits[ctx["job_id"]].reschedule(None)
        await self._run_turn(ctx["job_id"])


class _WorkerThatNeverFinishes(arq.Worker):
    async def finish_job(self, *_: Any, **__: Any) -> None:
        """Whoever claimed the job calls `Queue.finish`, however the job ended."""

    finish_failed_job = finish_job
