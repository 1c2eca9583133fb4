"""Replicas and workers as real processes."""

import os
import sys
from pathlib import Path

from tests.harness.client import API_KEYS, Client
from tests.harness.processes import Process, free_port, listens
from turnstream.backend import open_backend
from turnstream.settings import Settings, variable
from turnstream.store import migrate

TURNSTREAM = [sys.executable, "-m", "turnstream_cli"]


def environment(**settings):
    """This process's environment, with exactly these settings in it."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("TURNSTREAM_", "OPENAI_"))}
    return env | {variable(k): str(value) for k, value in settings.items() if value is not None}


async def migrated(database_url):
    async with open_backend(Settings(database_url=database_url)) as backend:
        await backend.db.transact(migrate.migrate)
    return database_url


class Replica(Process):
    def __init__(self, command, log, **options):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__([*command, "--port", self.port], log, **options)

    def is_ready(self):
        return listens(self.port)


class Worker(Process):
    def is_ready(self):
        return self.printed("The default agent is")


class Cluster:
    """Keywords are settings by their short names, such as `log_retention_s=1` or `agents=FILE`.

    Those in `settings` go to every process started later.
    """

    def __init__(self, folder, redis, database_url, **settings):
        self.folder = Path(folder)
        self.redis = redis
        self.settings = {"redis_url": redis.url, "database_url": database_url, "api_keys": API_KEYS}
        self.settings |= settings
        self.processes = []
        self._clients = []

    async def migrate(self):
        await migrated(self.settings["database_url"])

    async def api(self, *, env=None, **settings):
        return await self._start(Replica, "api", env, settings)

    async def worker(self, *, env=None, **settings):
        return await self._start(Worker, "worker", env, settings)

    async def _start(self, kind, command, env, settings):
        log = self.folder / f"{command}-{len(self.processes)}.log"
        env = environment(**self.settings | settings) | (env or {})
        process = kind([*TURNSTREAM, command], log, env=env, cwd=self.folder)
        self.processes.append(process)
        return await process.start()

    def client(self, replica, owner="ada"):
        self._clients.append(Client(replica.url, owner))
        return self._clients[-1]

    async def close(self):
        for client in self._clients:
            await client.aclose()
        for process in self.processes:
            process.kill()
