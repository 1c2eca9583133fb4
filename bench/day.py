"""The working day: users who log in and go on with stored chats, through `/api/chat`.

The model is behind TLS and sends unevenly. Replies vary in length, and some use a tool first.
"""

import asyncio
import contextlib
import random
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path

import jwt

from bench import load, systems, wire
from bench.crowd import few_at_a_time
from bench.lab import Lab
from bench.load import STANDARD, Window
from bench.model import Script
from bench.results import TURNSTREAM
from bench.system import System
from bench.wire import Tally

EARLIER_TURNS = 10
FEWEST_TOKENS, MOST_TOKENS = 75, 525
TOOL_SHARE, TOOL_CALLS, RESULT_BYTES = 1 / 3, 2, 4140
MEAN_TURN_S = (FEWEST_TOKENS + MOST_TOKENS) / 2 / STANDARD.rate
JWT_SECRET = "a secret for the benchmarks and nothing else"

Start = Callable[[str], AbstractAsyncContextManager[System]]
"""Runs a system on the database with this URL."""


class User:
    """Users with the same number have the same chat, and ask for the same replies."""

    def __init__(self, number: int) -> None:
        self.random = random.Random(f"user{number}")
        self._chat = str(uuid.UUID(int=self.random.getrandbits(128)))
        self._token = jwt.encode({"sub": f"user{number}", "exp": 2**32}, JWT_SECRET)

    def next_script(self, rate: int) -> Script:
        tokens = self.random.randint(FEWEST_TOKENS, MOST_TOKENS)
        tools = TOOL_CALLS if self.random.random() < TOOL_SHARE else 0
        return Script(tokens, rate, uneven=100, tools=tools, result_bytes=RESULT_BYTES)

    async def take_turn(self, system: System, rate: int, tally: Tally) -> bool:
        """Whether the whole reply came."""
        return await load.run_turn(replace(system, ask=self._ask), self.next_script(rate), tally)

    def _ask(self, script: Script, owner: int) -> bytes:
        parts = [{"type": "text", "text": str(script)}]
        message = {"id": str(uuid.uuid4()), "role": "user", "parts": parts}
        body = {"id": self._chat, "message": message}
        return wire.request("POST /api/chat", wire.SSE, body=body, bearer=self._token)


class Day:
    """One system and its users' chats.

    Each load runs on a fresh copy of the database, so that no chat grows from one load to the next.
    """

    def __init__(self, lab: Lab, start: Start) -> None:
        self._lab, self._start = lab, start
        self._original = lab.postgres.new_database()
        self._users = 0

    async def window(self, streams: int, seconds: float) -> Window:
        async with self.running(streams) as system, steady(self._lab, system, streams) as tally:
            window = await load.watch(system, streams, tally, seconds)
        self._lab.note(system.name, window)
        return window

    @contextlib.asynccontextmanager
    async def running(self, users: int) -> AsyncIterator[System]:
        """The system, warmed up, with a chat stored for each of so many users."""
        if users > self._users:
            await self._store_chats(users)
        server, _, name = self._original.rpartition("/")
        self._lab.postgres.sql(f"CREATE DATABASE {name}_copy TEMPLATE {name} STRATEGY FILE_COPY")
        copy = f"{server}/{name}_copy"
        try:
            async with self._start(copy) as system:
                await _talk_at_once(system, range(-8, 0), self._lab.size(EARLIER_TURNS, 1))
                yield system
        finally:
            self._lab.postgres.drop(copy)

    async def _store_chats(self, users: int) -> None:
        async with self._start(self._original) as system:
            await _talk_at_once(system, range(self._users, users), EARLIER_TURNS)
        self._lab.postgres.sql("VACUUM ANALYZE", self._original)
        self._users = users


async def _talk_at_once(system: System, numbers: range, turns: int) -> None:
    """Have each user take so many turns, which the model answers without pausing."""

    async def talk(user: User) -> None:
        for _ in range(turns):
            if not await user.take_turn(system, 0, Tally()):
                raise RuntimeError(f"{system.name} broke a turn while chats were being stored")

    await few_at_a_time(talk(User(number)) for number in numbers)


@contextlib.asynccontextmanager
async def steady(lab: Lab, system: System, streams: int) -> AsyncIterator[Tally]:
    """Each user takes one turn after another. The block starts once all are under way."""
    tally, ramp_s = Tally(), lab.size(MEAN_TURN_S, 0.5)

    async def talk(user: User) -> None:
        await asyncio.sleep(ramp_s * user.random.random())
        while True:
            if not await user.take_turn(system, STANDARD.rate, tally):
                await asyncio.sleep(0.5)

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(talk(User(number))) for number in range(streams)]
        await asyncio.sleep(ramp_s + 1)
        yield tally
        for task in tasks:
            task.cancel()


def of_turnstream(lab: Lab, name: str = TURNSTREAM, checkout: Path = systems.CHECKOUT) -> Day:
    def start(database_url: str) -> AbstractAsyncContextManager[System]:
        return systems.turnstream(
            lab,
            name=name,
            checkout=checkout,
            database_url=database_url,
            agents="working_day.py",
            warm_turns=0,
            jwt_secret=JWT_SECRET,
            openai_base_url=lab.model.tls_url,
        )

    return Day(lab, start)


def of_ai_sdk(lab: Lab) -> Day:
    return Day(lab, lambda url: systems.ai_sdk(lab, database_url=url, model_url=lab.model.tls_url))
