"""Turns that have been on several dying workers."""

import asyncio

from tests.harness.processes import eventually
from turnstream_worker.suspects import MAX_CRASHES


async def revive(worker):
    """Start it again whenever it has died, as a supervisor would."""
    while True:
        if not worker.alive:
            worker.spawn()
        await asyncio.sleep(0.05)


async def test_a_hundred_turns_that_meet_two_crashes_run_on_together(stage):
    await stage.open()
    turns = await asyncio.gather(*(stage.turn("continuing", "a") for _ in range(100)))
    worker = stage.workers[0]

    def having_run(times):
        return sum(len(turn.runs) == times for turn in turns)

    for crashes in 1, 2:
        await eventually(lambda: having_run(crashes) == 100, 40)  # noqa: B023
        worker.kill()
        await worker.start()
    await eventually(lambda: having_run(3) >= 64, 40)  # and none has been told to end

    outcomes = await asyncio.gather(*(turn.finish("b") for turn in turns))
    assert outcomes == [("end_turn", "a b")] * 100


async def test_a_turn_that_kills_every_worker_ends_at_its_third_crash_if_it_ran_alone(stage):
    await stage.open()
    neighbours = [await stage.turn("continuing", "a") for _ in range(3)]
    poison = await stage.turn("continuing", "so", "far")
    worker, turns = stage.workers[0], [*neighbours, poison]

    poison.tell("DIE")
    for _ in range(2):
        await eventually(lambda: not worker.alive, 40)
        worker.spawn()
    for neighbour in neighbours:
        neighbour.tell("b", "END")
    await eventually(lambda: not worker.alive, 40)
    await worker.start()

    outcomes = [await turn.outcome() for turn in turns]
    assert outcomes == [("end_turn", "a b")] * 3 + [("interrupted", "so far")]
    assert len(poison.runs) == 3


async def test_a_turn_that_kills_every_worker_takes_none_of_a_crowd_with_it(stage):
    await stage.open()
    stage.client.timeout = 100
    poison = await stage.turn("continuing", "so", "far")
    crowd = await asyncio.gather(*(stage.turn("continuing", "a") for _ in range(20)))
    worker = stage.workers[0]
    for runs in 2, 3:
        worker.kill()
        await worker.start()
        await eventually(lambda: all(len(t.runs) == runs for t in (poison, *crowd)), 40)  # noqa: B023

    poison.tell("DIE")
    await eventually(lambda: not worker.alive)
    for turn in crowd:
        turn.tell("b", "END")
    reviving = asyncio.create_task(revive(worker))

    try:
        assert [await turn.outcome() for turn in crowd] == [("end_turn", "a b")] * 20
        assert await poison.outcome() == ("interrupted", "so far")
        assert len(poison.runs) <= MAX_CRASHES
    finally:
        reviving.cancel()
