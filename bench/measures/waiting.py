"""What turns cost while they wait for a person."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from bench import systems, wire
from bench.lab import Lab
from bench.model import Script
from bench.results import Figure
from bench.system import System
from tests.harness.processes import eventually

# Copies each row of a table, and gives the ids and the owner in each copy that copy's number.
COPIES = r"""
INSERT INTO turnstream_{table} SELECT copy.*
FROM turnstream_{table} original, generate_series(1, {count}) n, json_populate_record(
    NULL::turnstream_{table},
    regexp_replace(row_to_json(original)::text, '{names}', '\&-' || n, 'g')::json
) copy;
"""


async def waiting(lab: Lab) -> AsyncIterator[Figure]:
    """The CPU of an idle system with one turn that waits for an approval, and with 100,000."""
    url, count = lab.postgres.new_database(), lab.size(100_000, 100)
    async with systems.turnstream(
        lab, database_url=url, agents="with_approval.py", warm_turns=0
    ) as system:
        ask = wire.turn("prefer: respond-async")(Script(tools=1), 0)
        read = wire.request(f"GET /turn/{(await wire.fetch(system.port, ask))['turnId']}")

        async def turn_that_waits() -> Any:
            turn = await wire.fetch(system.port, read)
            return turn["status"] == "waiting" and turn

        turn = await eventually(turn_that_waits)
        async for figure in _idle_cpu(lab, system, "1 waiting"):
            yield figure
        names = "|".join(["owner0", turn["id"], turn["parentId"], turn["conversationId"]])
        tables = "conversations", "messages", "turns", "steps", "inputs"
        copies = (COPIES.format(table=table, count=count - 1, names=names) for table in tables)
        for statement in "".join(copies), "VACUUM ANALYZE", "CHECKPOINT":
            lab.postgres.sql(statement, url)
        async for figure in _idle_cpu(lab, system, f"{count:,} waiting"):
            yield figure
    lab.postgres.drop(url)


async def _idle_cpu(lab: Lab, system: System, label: str) -> AsyncIterator[Figure]:
    seconds, before = 5 * lab.options.seconds, system.cpu_s()
    await asyncio.sleep(seconds)
    for role, used in system.cpu_s().items():
        yield Figure(f"CPU of {role}, % of a core", label, 100 * (used - before[role]) / seconds)
