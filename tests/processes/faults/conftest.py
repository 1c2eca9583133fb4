import asyncio
from pathlib import Path

import pytest

from tests.processes.faults.puppet import Puppet


class Stage:
    """A cluster with the puppet agents, and a client of its first replica."""

    def __init__(self, cluster):
        self.cluster = cluster
        cluster.settings["agents"] = Path(__file__).with_name("agents.py")

    async def open(self, workers=1, **settings):
        self.cluster.settings |= settings
        self.api, *self.workers = await asyncio.gather(
            self.cluster.api(), *(self.cluster.worker() for _ in range(workers))
        )
        self.client = self.cluster.client(self.api)
        return self

    async def turn(self, agent="once", *words, client=None, **body):
        return await Puppet(self.cluster, client or self.client).start(agent, *words, **body)

    def worker_of(self, turn):
        return next(p for p in self.cluster.processes if p.pid == turn.runs[-1])

    async def is_ready(self):
        return (await self.client.get("/readyz")).is_success

    async def readiness(self):
        response = await self.client.get("/readyz")
        return response.status_code, response.json()["database"], response.json()["redis"]


@pytest.fixture
def stage(cluster):
    return Stage(cluster)
