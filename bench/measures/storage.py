"""The same requests against a small database and a large one."""

import itertools
import statistics
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from bench import stored, systems, wire
from bench.lab import Lab
from bench.model import Script
from bench.results import Figure
from bench.system import System

SMALL, LARGE = "small", "large"


class Case(NamedTuple):
    label: str
    database: str
    owner: int
    name: str
    conversations: int
    length: int


def _cases(lab: Lab) -> list[Case]:
    return [
        Case("10,000 messages", SMALL, 1, "usual", 100, 100),
        Case("1,000,000 messages", LARGE, 1, "usual", 100, 100),
        Case("… in a conversation of 5,000", LARGE, 2, "long", 1, lab.size(5000, 200)),
        Case("… for an owner of 5,000 conversations", LARGE, 3, "many", lab.size(5000, 50), 20),
    ]


async def _filled(lab: Lab, size: str) -> str:
    if size not in lab.kept:
        url = lab.postgres.new_database()
        async with systems.turnstream(lab, database_url=url, warm_turns=1):
            pass  # which migrates it
        chats = [
            stored.Chats(case.name, f"'owner{case.owner}'", case.conversations, case.length)
            for case in _cases(lab)
            if case.database == size
        ]
        if size == LARGE:
            chats.append(stored.Chats("other", "'other' || n % 500", lab.size(44_250, 100), 20))
        stored.insert(lab.postgres, url, chats)
        lab.kept[size] = url
    return lab.kept[size]


async def database(lab: Lab) -> AsyncIterator[Figure]:
    """List, page, search and submit, with a million messages stored and in a long conversation."""
    for size in SMALL, LARGE:
        url = await _filled(lab, size)
        async with systems.turnstream(lab, database_url=url, warm_turns=24) as system:
            for case in _cases(lab):
                if case.database == size:
                    for row, seconds in (await _time(lab, system, case)).items():
                        yield Figure(f"{row}, ms", case.label, 1000 * statistics.median(seconds))


async def _time(lab: Lab, system: System, case: Case) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {}
    numbers = itertools.cycle(range(1, case.conversations + 1))
    for number in itertools.islice(numbers, lab.size(30, 3)):
        conversation = f"{case.name}-{number}"
        for row, path in {
            "List": "?limit=20",
            "Page of messages": f"/{conversation}/messages?limit=20",
            "Search with no match": "?limit=20&search=absent",
        }.items():
            began = time.monotonic()
            await wire.fetch(
                system.port, wire.request(f"GET /api/conversations{path}", owner=case.owner)
            )
            times.setdefault(row, []).append(time.monotonic() - began)

        tally, script = wire.Tally(), Script(tokens=5, rate=0)
        reader = wire.Reader(wire.turn(sessionId=conversation)(script, case.owner), tally)
        await (await reader.open(system.port)).ended.wait()
        if reader.seen != script.tokens:
            raise RuntimeError(f"a turn broke: {reader.latest!r}")
        times.setdefault("Submit, to the first frame", []).append(reader.answered_at - reader.began)
        times.setdefault("Submit, to the first token", []).extend(tally.firsts)
    return times
