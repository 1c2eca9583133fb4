"""Turns as arq jobs: a queue for each agent, with a lane for each owner, and a lease on each job.

A job holds ids only, and losing one loses nothing: the rescuer makes it again from SQL.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from turnstream.protocol.jobs import Job
from turnstream.redis.client import TIMEOUT_S, Redis, Script
from turnstream.redis.queue import arq_jobs
from turnstream.runtime import shares

CANCEL_CHANNEL = "cancel"
HANDICAP_MS = 1000
"""A new turn is queued as if it had come this much later for each of its owner's active turns."""

_ENQUEUE = Script("queue/jobs", "queue/enqueue")
_ALONE = Script("queue/alone")
_CLAIM = Script("queue/jobs", "queue/claim")
_RENEW = Script("queue/jobs", "queue/renew")
_FINISH = Script("queue/jobs", "queue/finish")
_CANCEL = Script("queue/jobs", "queue/cancel")
_RESCUE = Script("queue/jobs", "queue/rescue")


def job_line(job: Job) -> bytes:
    """All that a script needs to make the job again, if Redis has lost it."""
    return b"%b %b\n" % (" ".join(job).encode(), arq_jobs.encode(job.turn_id))


class Room(NamedTuple):
    """A worker's slots, as the rule in `shares` needs them."""

    free: int
    reserve: int
    held: Mapping[str, int]
    """The slots that each owner's turns take, by the owner's tag."""


class Queue:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._rounds = itertools.count()

    async def enqueue(self, job: Job, backlog: int = 0) -> int:
        """Returns the queue's length. `backlog` is the owner's other active turns."""
        payload = arq_jobs.encode(job.turn_id)
        return int(await self._redis.run(_ENQUEUE, *job, payload, backlog * HANDICAP_MS))

    async def length(self, agent: str, owner: str | None = None) -> int:
        """How many turns wait for this agent: all, or one owner's."""
        kind = "queue" if owner is None else f"lane:{shares.tag(owner)}"
        return int(await self._redis.call(self._redis.client.zcard(self._key(kind, agent))))

    async def was_lost(self, job: Job) -> bool:
        """Whether Redis has at some time forgotten this running job."""
        read = self._redis.execute("HMGET", self._key("job", job.turn_id), "worker", "remade")
        worker, remade = await self._redis.call(read)
        return bool(remade or not worker)

    async def mark_alone(self, turn_id: str, crashes: int | None) -> None:
        """Record that a turn with so many crashes is its worker's only suspect, or no longer."""
        await self._redis.run(_ALONE, turn_id, crashes or "")

    async def ran_alone_at(self, turn_id: str) -> int | None:
        """What `mark_alone` last recorded."""
        crashes = await self._redis.call(
            self._redis.execute("HGET", self._key("job", turn_id), "alone")
        )
        return int(crashes) if crashes else None

    async def wait(self, agents: Sequence[str], timeout_s: float) -> None:
        """Return when one of these agents may have a new job, or at the timeout."""
        keys = [self._key("wake", agent) for agent in agents]
        woken = self._redis.execute("BLPOP", *keys, timeout_s)
        await self._redis.call(woken, timeout_s + TIMEOUT_S)

    async def claim(
        self, worker: str, agents: Sequence[str], batch: int, room: Room | None = None
    ) -> list[tuple[Job, bool]]:
        """Lease some jobs. Each comes with whether an earlier lease on it had lapsed."""
        free, reserve, held = room or Room(batch, 0, {})
        # What each owner holds matters only if this batch could take reserved slots. Otherwise the
        # counts are left out, since there may be a thousand.
        near = held.items() if free - batch < reserve else ()
        counts = " ".join(f"{tag}={count}" for tag, count in near)
        claimed = await self._redis.run(
            _CLAIM, worker, " ".join(agents), batch, free, reserve, counts, next(self._rounds)
        )
        return [(Job(*(name.decode() for name in job)), bool(old)) for *job, old in claimed]

    async def renew(
        self, worker: str, lines: Iterable[bytes], log_ttls_ms: tuple[int, int]
    ) -> tuple[list[bytes], list[bytes]]:
        """Returns the turns told to stop, and those whose lease was lost or someone else's."""
        stopped, doubtful = await self._redis.run(_RENEW, worker, b"".join(lines), *log_ttls_ms)
        return stopped, doubtful

    async def finish(self, worker: str, job: Job, *, again: bool) -> None:
        await self._redis.run(_FINISH, worker, job.agent, job.turn_id, int(again))

    async def cancel(self, job: Job) -> bool:
        """Tell the job's worker to stop it. Returns False if that worker's lease has lapsed."""
        return bool(await self._redis.run(_CANCEL, job.agent, job.turn_id))

    async def rescue(self, jobs: Iterable[tuple[Job, bool]], patience_s: float) -> list[str]:
        """Recreate lost jobs, each given with whether it had started. Returns abandoned turns."""
        lines = b"".join(b"%d %b" % (started, job_line(job)) for job, started in jobs)
        abandoned = await self._redis.run(_RESCUE, lines, round(patience_s * 1000))
        return [turn.decode() for turn in abandoned]

    def _key(self, kind: str, name: str) -> str:
        return f"{self._redis.prefix}{kind}:{name}"
