"""Finds the turns that Redis has forgotten and those that no worker takes.

Replicas and workers all run it, since either kind may be the only one left. One does each round.
"""

import logging

from turnstream.backend import Backend
from turnstream.errors import Rejected
from turnstream.runtime.tasks import every
from turnstream.store import messages, turns
from turnstream.turns import endings
from turnstream.turns.stranded import Stranded

logger = logging.getLogger(__name__)

INTERVAL_S = 2
BATCH = 500


async def run(backend: Backend) -> None:
    stranded = Stranded(backend)

    async def one_round() -> None:
        try:
            await _rescue(backend)
        except Rejected:
            await stranded.sweep()

    await every(INTERVAL_S / 2, one_round)


async def _rescue(backend: Backend) -> None:
    redis, patience_s = backend.redis, backend.settings.queue_timeout_s
    if not await redis.call(redis.client.set(f"{redis.prefix}rescue", 1, ex=INTERVAL_S, nx=True)):
        return
    runnable = await backend.db.run(turns.runnable)
    # A stopped turn that nobody holds is ended below. Jobs for a line of them would swamp a worker.
    jobs = [(job, held) for job, held, must_stop in runnable if held or not must_stop]
    for start in range(0, len(jobs), BATCH):
        abandoned = await backend.queue.rescue(jobs[start : start + BATCH], patience_s)
        for turn in await backend.db.run(messages.by_ids, abandoned) if abandoned else ():
            logger.error("turn %s: no worker took it for agent %r", turn.id, turn.agent_id)
            message = f"No worker with the agent {turn.agent_id} was free for {patience_s:g} s."
            started = turn.status == "streaming"
            await endings.settle(backend, turn.id, "interrupted" if started else "error", message)
    # Whoever recorded a stop may have died before it was carried out.
    for job, held, must_stop in runnable:
        if must_stop and not (held and await backend.queue.cancel(job)):
            await endings.settle(backend, job.turn_id, "aborted")
