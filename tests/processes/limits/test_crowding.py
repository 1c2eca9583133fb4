"""Owners who want all of a worker's slots or threads."""

import asyncio
from pathlib import Path

import pytest

from tests.harness.client import API_KEYS
from tests.harness.processes import eventually

AGENTS = Path(__file__).with_name("crowding_agents.py")


def marks(capped, name):
    file = capped.cluster.folder / name
    return file.read_text() if file.exists() else ""


async def test_two_owners_with_a_thousand_long_turns_each_leave_room_for_a_third(capped):
    await capped.open(agents=AGENTS, api_keys=API_KEYS + ",cy:cy-key")

    async def send(owner, count):
        for _ in range(count):
            headers = {"authorization": f"Bearer {owner}-key"}
            await capped.client.submit("hold", agentId="slot", headers=headers)

    await asyncio.gather(*(send("ada", 100) for _ in range(10)))
    await eventually(lambda: marks(capped, "running").count("a") == 1000)
    await asyncio.gather(*(send("cy", 100) for _ in range(10)))
    await eventually(lambda: marks(capped, "running").count("c") >= 799)

    await capped.bystander.goes_on()
    assert len(marks(capped, "running")) <= 1800


@pytest.mark.parametrize(("kind", "turns"), [("asyncio", 25), ("anyio", 6), ("look-up", 6)])
async def test_one_owners_blocked_threads_do_not_make_anothers_call_wait(capped, kind, turns):
    await capped.open(agents=AGENTS)
    body = {"agentId": "threaded", "context": {"kind": kind}}
    for _ in range(turns):
        await capped.client.submit("hold", **body)
    await eventually(lambda: len(marks(capped, "blocked")) == min(200 * turns, 3600), 60)

    bob = capped.cluster.client(capped.api, "bob")
    answer = await bob.json("POST", "/turn", json={"prompt": "127.0.0.1", **body})

    assert answer["response"] == "Done."
    await capped.bystander.goes_on()
