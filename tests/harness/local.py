"""A replica and a worker inside the test's own event loop, behind a real socket."""

import asyncio
import contextlib
import secrets

from msgspec.structs import replace

from tests.harness.client import API_KEYS, Client
from tests.harness.processes import eventually
from turnstream import Agent
from turnstream.backend import open_backend
from turnstream.settings import Settings
from turnstream.store import migrate
from turnstream_api.auth.identity import Credentials
from turnstream_api.replica import Replica
from turnstream_api.server import Server, listen
from turnstream_worker.echo import echo
from turnstream_worker.service import run_worker


class Run:
    """One call of a scripted agent. It yields what the test tells it to, when told."""

    def __init__(self, turn):
        self.turn = turn
        self.ended = asyncio.Event()
        self._steps = asyncio.Queue()

    def say(self, *outputs):
        """Have it yield these. An exception among them is raised."""
        for output in outputs:
            self._steps.put_nowait(output)

    def finish(self, *outputs):
        self.say(*outputs, None)

    async def outputs(self):
        try:
            while (step := await self._steps.get()) is not None:
                if isinstance(step, BaseException):
                    raise step
                yield step
        finally:
            self.ended.set()


class Scripted(Agent):
    def __init__(self, name="scripted", **options):
        super().__init__(name, **options)
        self.runs = []
        self._new = asyncio.Queue()

    def __call__(self, turn):
        self.runs.append(Run(turn))
        self._new.put_nowait(self.runs[-1])
        return self.runs[-1].outputs()

    async def next_run(self):
        return await asyncio.wait_for(self._new.get(), 20)


class Local(contextlib.AsyncExitStack):
    """Keywords are settings. Those given to `start` hold for all that is started later."""

    def __init__(self, redis_url, database_url):
        super().__init__()
        prefix = f"{secrets.token_hex(4)}:"
        self.settings = Settings(
            redis_url=redis_url, database_url=database_url, redis_prefix=prefix, api_keys=API_KEYS
        )
        self.backend = self.replica = self.url = None

    async def start(self, *agents, **settings):
        """One worker with these agents and echo, and one replica. Returns a client of it."""
        self.settings = replace(self.settings, **settings)
        await self.worker(*agents)
        return await self.api()

    async def connect(self, **settings):
        backend = await self.enter_async_context(open_backend(replace(self.settings, **settings)))
        if self.backend is None:
            self.backend = backend
            await backend.db.transact(migrate.migrate)
        return backend

    async def worker(self, *agents, **settings):
        by_name = {agent.name: agent for agent in (*agents, echo)}
        return await self.enter_async_context(run_worker(await self.connect(**settings), by_name))

    async def api(self, login=Credentials, **settings):
        """Another replica, which becomes `replica` and `url`. Returns a client of it."""
        self.replica = Replica(await self.connect(**settings))
        server = Server(self.replica, login(self.replica.settings))
        listener = self.enter_context(listen("127.0.0.1", 0, 60))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        self.push_async_callback(asyncio.wait_for, serving, 10)
        self.callback(server.stop)
        await eventually(lambda: server.started or serving.done())
        return self.client()

    def client(self, owner="ada"):
        client = Client(self.url, owner)
        self.push_async_callback(client.aclose)
        return client

    async def keys(self, pattern="*"):
        """The names of this stack's Redis keys, without their prefix."""
        prefix = self.settings.redis_prefix
        keys = await self.backend.redis.client.keys(prefix + pattern)
        return sorted(key.decode().removeprefix(prefix) for key in keys)

    async def empty_redis(self):
        await self.backend.redis.client.flushall()
