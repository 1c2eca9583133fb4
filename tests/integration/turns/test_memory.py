"""Turns with much to load wait until their worker has the memory."""

import pytest

from tests.harness.checks import one_storage
from tests.harness.processes import eventually

LARGE = "x" * 2**17
ROOM_FOR_ONE_EACH = 2**20


async def is_claimed(client, started):
    return (await client.message(started["turnId"]))["status"] == "streaming"


@pytest.mark.parametrize(
    "body", [{"prompt": LARGE}, {"context": {"x": LARGE}}], ids=["prompt", "context"]
)
async def test_an_owners_large_turn_waits_while_small_ones_and_others_run(local, scripted, body):
    client = await local.start(scripted, worker_memory_bytes=ROOM_FOR_ONE_EACH)
    await client.submit(**body)
    first = await scripted.next_run()
    waiting = await client.submit(**body)
    await eventually(lambda: is_claimed(client, waiting))

    others = [await client.submit("small"), await local.client("bob").submit(**body)]
    ran = {(await scripted.next_run()).turn.id for _ in others}
    first.finish()

    assert ran == {other["turnId"] for other in others}
    turn = (await scripted.next_run()).turn
    assert (turn.id, turn.context.get("x", turn.prompt)) == (waiting["turnId"], LARGE)


@one_storage
async def test_a_turn_that_waits_for_memory_can_be_stopped_and_does_not_wait_for_ever(
    local, scripted
):
    client = await local.start(scripted, worker_memory_bytes=ROOM_FOR_ONE_EACH, queue_timeout_s=3)
    await client.submit(LARGE)
    await scripted.next_run()
    stopped, left = await client.submit(LARGE), await client.start(LARGE)
    await eventually(lambda: is_claimed(client, stopped))

    assert (await client.stop(stopped["turnId"]))["status"] == "stopped"
    assert "No worker had the memory" in (await left.finish())["errorMessage"]
    assert len(scripted.runs) == 1
