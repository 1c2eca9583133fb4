"""Working with a conversation's tree, as the conversation grows."""

import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

from bench import stored, systems, wire
from bench.lab import Lab
from bench.model import Script
from bench.results import Figure
from bench.system import System

BRIEF, FAILING = Script(tokens=5, rate=0), Script(tokens=5, rate=0, fail=1)


async def branches(lab: Lab) -> AsyncIterator[Figure]:
    """Open, edit, retry and switch branch, in conversations of 100, 1,000 and 10,000 messages."""
    url, count = lab.postgres.new_database(), lab.size(15, 2)
    lengths = lab.size([100, 1000, 10_000], [4, 40])
    async with systems.turnstream(lab, database_url=url, warm_turns=24) as system:
        chats = [stored.Chats(f"of{length}", "'owner0'", count, length) for length in lengths]
        stored.insert(lab.postgres, url, chats)
        times: defaultdict[tuple[str, int], list[float]] = defaultdict(list)
        for number in range(1, count + 1):
            for length in lengths:
                async for row, seconds in _time(system, f"of{length}-{number}", length):
                    times[row, length].append(seconds)
    lab.postgres.drop(url)
    for (row, length), seen in times.items():
        yield Figure(f"{row}, ms", f"{length:,} messages", 1000 * statistics.median(seen))


async def _time(system: System, chat: str, length: int) -> AsyncIterator[tuple[str, float]]:
    async def answered(line: str, body: Any = None) -> float:
        began = time.monotonic()
        await wire.fetch(system.port, wire.request(line, body=body))
        return time.monotonic() - began

    async def first_token(line: str, body: Any = None) -> float:
        reader = wire.Reader(wire.request(line, wire.SSE, body=body), tally := wire.Tally())
        await (await reader.open(system.port)).ended.wait()
        if not reader.seen:
            raise RuntimeError(f"{line} brought no token: {reader.latest!r}")
        return tally.firsts[0]

    path = f"/api/conversations/{chat}"
    yield "Open, to a page of 50", await answered(f"GET {path}/messages?limit=50")

    edit = {"replaces": f"{chat}-{length - 1}", "prompt": str(FAILING)}
    yield "Edit the last prompt, to the first token", await first_token("POST /turn", edit)

    failed = (await wire.fetch(system.port, wire.request(f"GET {path}")))["headId"]
    yield "Retry, to the first token", await first_token(f"POST /turn/{failed}/retry")

    edit = {"replaces": f"{chat}-1", "prompt": str(BRIEF)}
    yield "Edit the first prompt, to the first token", await first_token("POST /turn", edit)

    # From the first message, the branch has to be followed all the way to its end.
    yield "Switch back at the first", await answered(f"PATCH {path}", {"headId": f"{chat}-1"})
