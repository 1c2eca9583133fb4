"""Answering a Prometheus scrape, on the API's own port or on the metrics port."""

import asyncio
import hmac

from prometheus_client import generate_latest

from turnstream.backend import Backend
from turnstream.errors import Unavailable
from turnstream.ops import metrics
from turnstream.store import workers

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
PATIENCE_S = 3


def has_key(authorization: str, key: str) -> bool:
    scheme, _, token = authorization.partition(" ")
    given = token.strip().encode(errors="replace")
    return scheme.lower() == "bearer" and hmac.compare_digest(given, key.encode())


async def queue_depths(backend: Backend) -> dict[str, int]:
    """For every agent that a worker has announced, whether or not that worker is still there."""
    known = await backend.db.run(workers.known)
    agents = sorted({agent for worker in known for agent in worker.agents})
    return {agent: await backend.queue.length(agent) for agent in agents}


async def scrape(backend: Backend) -> bytes:
    try:
        depths = await asyncio.wait_for(queue_depths(backend), PATIENCE_S)
    except (Unavailable, TimeoutError):
        depths = {}  # an autoscaler holds still for a missing figure, and acts on a stale one
    metrics.QUEUE_DEPTH.clear()
    for agent, depth in depths.items():
        metrics.QUEUE_DEPTH.labels(agent).set(depth)
    return generate_latest(metrics.REGISTRY)
