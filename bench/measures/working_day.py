"""The working day, for turnstream and in turn for the AI SDK or the checkout named by --against."""

import asyncio
from collections.abc import AsyncIterator

from bench import day
from bench.day import Day
from bench.lab import Lab
from bench.measures.capacity import STREAMS, search
from bench.results import AI_SDK, OTHER_CHECKOUT, TURNSTREAM, Figure

GUESSES = {TURNSTREAM: 200, OTHER_CHECKOUT: 200, AI_SDK: 55}
WINDOW_FACTOR = 1.5
"""Turns start less often than tokens come, so a p99 of first tokens needs a longer window."""


def _days(lab: Lab) -> dict[str, Day]:
    if "days" not in lab.kept:
        lab.kept["days"] = days = {TURNSTREAM: day.of_turnstream(lab)}
        if checkout := lab.options.against:
            days[OTHER_CHECKOUT] = day.of_turnstream(lab, OTHER_CHECKOUT, checkout)
        else:
            days[AI_SDK] = day.of_ai_sdk(lab)
    return lab.kept["days"]


async def capacity(lab: Lab) -> AsyncIterator[Figure]:
    """Capacity on the working day: logins, stored chats, tools, and an uneven model behind TLS."""
    # The lock serves its waiters in order, so the searches alternate and share the machine's drift.
    machine, days = asyncio.Lock(), _days(lab)

    async def find(name: str) -> int:
        async def holds(streams: int) -> bool:
            async with machine:
                window = await days[name].window(streams, WINDOW_FACTOR * lab.options.seconds)
            return window.within_limits

        given = lab.options.peer_streams if name == AI_SDK else lab.options.streams
        guess = lab.results.median("day", STREAMS, name) or given or lab.size(GUESSES[name], 4)
        return await search(holds, round(guess), lab.size(6, 1))

    async with asyncio.TaskGroup() as group:
        searches = {name: group.create_task(find(name)) for name in days}
    for name, found in searches.items():
        yield Figure(STREAMS, name, found.result())


async def cost(lab: Lab) -> AsyncIterator[Figure]:
    """CPU by process, and delays, on the working day at a fixed load: --streams, or else 40."""
    streams = lab.options.streams or lab.size(40, 4)
    for name, one in _days(lab).items():
        window = await one.window(streams, WINDOW_FACTOR * lab.options.seconds)
        yield Figure("Streams", name, streams)
        for row, scale, rate in [
            ("CPU per token, µs", 1e6, window.tokens_per_s),
            ("CPU per turn, ms", 1e3, window.turns_per_s),
        ]:
            yield Figure(row, name, scale * window.busy / rate if rate else None)
            for role, share in window.cpu.items():
                yield Figure(f"{row}: {role}", name, scale * share / rate if rate else None)
        yield Figure("p50 first token, ms", name, window.first_p50)
        yield Figure("p99 first token, ms", name, window.first_p99)
        yield Figure("p50 token delay, ms", name, window.delay_p50)
        yield Figure("p99 token delay, ms", name, window.delay_p99)
        yield Figure("Broken turns", name, window.broken)
