import asyncio
import signal

import psutil

from tests.harness.processes import eventually
from tests.harness.rigged import start_rigged


def events_of(turn):
    return {frame.event for frame in turn.frames}


async def test_a_killed_workers_turns_recover_as_their_agents_chose(stage):
    await stage.open()
    once = await stage.turn("once", "a", "b")
    continuing = await stage.turn("continuing", "a", "b")
    redoing = await stage.turn("redoing", "a", "PID", "SAVE", "PID", "b")
    old, new = stage.workers[0], await stage.cluster.worker()

    old.kill()

    assert await once.outcome() == ("interrupted", "a b")
    assert await continuing.finish("c") == ("end_turn", "a b c")
    assert await redoing.finish("c") == ("end_turn", f"a {old.pid} {new.pid} b c")
    assert once.runs == [old.pid]
    assert "snapshot" not in events_of(continuing) and "snapshot" in events_of(redoing)


async def test_a_worker_that_wakes_after_its_lease_can_neither_log_nor_commit(stage):
    await stage.open()
    racing, late = [await stage.turn("continuing", "a") for _ in range(2)]
    old, new = stage.workers[0], await stage.cluster.worker()

    old.pause()
    for turn in racing, late:
        await turn.say("PID", "b")
    assert await late.finish() == ("end_turn", f"a {new.pid} b")
    new.pause()  # so that the old worker is the first to reach the end
    racing.tell("END")
    old.resume()
    await racing.left(old)
    await late.left(old)
    assert await old.terminate() == 0
    new.resume()

    assert await racing.outcome() == ("end_turn", f"a {new.pid} b")
    assert (await stage.client.message(late.id))["content"] == f"a {new.pid} b"
    replay = await stage.client.follow(racing.id)
    await replay.finish()
    assert not any(str(old.pid) in frame.data.get("delta", "") for frame in replay.frames)


async def test_a_worker_frozen_inside_a_transaction_does_not_keep_the_turn_locked(stage):
    await stage.open(workers=0)
    frozen = await start_rigged(stage.cluster, "worker", "freeze_in_transaction")
    turn = await stage.turn("redoing", "a")

    turn.tell("TOOL")
    await eventually(lambda: psutil.Process(frozen.pid).status() == psutil.STATUS_STOPPED)
    await stage.cluster.worker()

    await eventually(lambda: len(turn.runs) == 2, 30)
    assert await turn.finish("b") == ("end_turn", "a b")


async def test_a_deploy_ends_no_turn(stage):
    await stage.open(drain_s=2)
    short, long = [await stage.turn("continuing", "a") for _ in range(2)]
    unrepeatable = await stage.turn("once", "a")
    old, new = stage.workers[0], await stage.cluster.worker()

    old.popen.send_signal(signal.SIGTERM)
    await eventually(lambda: old.printed("Shutting down"))
    short.tell("b", "END")

    await eventually(lambda: long.runs == [old.pid, new.pid])
    later = await stage.turn("once", "a")
    assert await short.outcome() == ("end_turn", "a b")
    assert await long.finish("b") == ("end_turn", "a b")
    assert await unrepeatable.finish("b") == ("end_turn", "a b")
    assert (short.runs, unrepeatable.runs, later.runs) == ([old.pid], [old.pid], [new.pid])
    await eventually(lambda: not old.alive)
    assert old.popen.returncode == 0


async def test_at_the_end_of_its_grace_a_worker_interrupts_what_cannot_move(stage):
    await stage.open(drain_s=0, grace_s=0.5)
    turn = await stage.turn("once", "so", "far")

    assert await stage.workers[0].terminate() == 0
    await stage.cluster.worker()

    assert await turn.outcome() == ("interrupted", "so far")


async def test_an_agent_that_blocks_the_event_loop_costs_no_turn(stage):
    await stage.open()
    blocking, beside = [await stage.turn("once", "a") for _ in range(2)]
    await stage.cluster.worker()

    blocking.tell("BLOCK")
    outcomes = await asyncio.gather(blocking.finish("b"), beside.say("b"))

    assert outcomes[0] == await beside.finish() == ("end_turn", "a b")
    assert blocking.runs == beside.runs == [stage.workers[0].pid]


async def test_viewers_get_the_outcome_of_a_worker_that_died_after_its_commit(stage):
    await stage.open(workers=0)
    worker = await start_rigged(stage.cluster, "worker", "die_after_commit")
    turn = await stage.turn("once", "a")

    turn.tell("b", "END")
    assert (await turn.stream.finish())["stopReason"] == "end_turn"
    await eventually(lambda: not worker.alive)
    await stage.cluster.worker()

    assert await turn.outcome() == ("end_turn", "a b")
    assert turn.runs == [worker.pid]


async def test_a_stop_needs_no_worker(stage):
    await stage.open()
    turn = await stage.turn("continuing", "so", "far")

    stage.workers[0].kill()

    assert (await stage.client.stop(turn.id))["content"] == "so far [stopped]"
    await stage.workers[0].start()
    assert await turn.outcome() == ("aborted", "so far")
    assert len(turn.runs) == 1
