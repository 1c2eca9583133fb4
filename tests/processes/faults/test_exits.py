"""A process exits when it is told to, and when it can no longer do its work."""

import asyncio
import base64
import contextlib
import re
import signal
import sys
from pathlib import Path

import pytest

from tests.harness.client import Client
from tests.harness.cluster import TURNSTREAM, Replica, Worker, environment
from tests.harness.processes import eventually
from tests.processes.faults.puppet import Puppet
from turnstream import agent
from turnstream.protocol.jobs import Job
from turnstream.runtime.tasks import Broken, Tasks
from turnstream.turns import rescuer
from turnstream_worker import slots

ROOT = str(Path(__file__).parents[3])
FAILING = [sys.executable, "-P", Path(__file__).with_name("failing.py")]


async def start(cluster, kind, *command, **settings):
    log, env = cluster.folder / "subject.log", environment(**cluster.settings | settings)
    cluster.processes.append(process := kind(command, log, env=env, cwd=cluster.folder))
    return await process.start()


async def test_a_worker_exits_past_agents_and_threads_that_will_not_end(stage):
    await stage.open(drain_s=0)
    stopped = await stage.turn("once", "a")
    hung, threaded = [await stage.turn("continuing", "a") for _ in range(2)]
    for turn, line in (stopped, "HANG"), (hung, "HANG"), (threaded, "THREAD"):
        turn.tell("b", line)
        await turn.hear("b")

    await stage.client.stop(stopped.id)
    assert await stopped.outcome() == ("aborted", "a b")
    assert await stage.workers[0].terminate() == 0

    successor = await stage.cluster.worker()
    await eventually(lambda: hung.runs[-1] == threaded.runs[-1] == successor.pid)
    assert "taken over" not in successor.output


async def test_a_second_signal_ends_a_worker_whose_event_loop_is_blocked(stage):
    await stage.open()
    turn, worker = await stage.turn("once", "a"), stage.workers[0]
    turn.tell("FREEZE")
    await eventually((stage.cluster.folder / f"{turn.name}.frozen").exists)

    worker.popen.send_signal(signal.SIGINT)
    # While one signal is pending, Linux gives the next to another thread, which runs no handler.
    status = Path(f"/proc/{worker.pid}/status")
    await eventually(
        lambda: not status.exists() or re.search(r"ShdPnd:\s+0+\n", status.read_text())
    )

    assert await worker.terminate(60) == 1
    assert "Exiting by force" in worker.output


async def open_hastily(stage, module, limit):
    """With one of the worker's time limits cut to 3 s."""
    lines = (
        f"from tests.processes.faults.agents import once\nimport {module}\n{module}.{limit} = 3\n"
    )
    (stage.cluster.folder / "hasty.py").write_text(
        f"import sys\nsys.path.append({ROOT!r})\n{lines}"
    )
    await stage.open(agents="hasty.py")


async def test_a_worker_whose_event_loop_stays_blocked_exits_unasked(stage):
    await open_hastily(stage, "turnstream_cli.watchdog", "BLOCKED_S")
    turn = await stage.turn("once", "a")

    turn.tell("FREEZE")

    await eventually(lambda: not stage.workers[0].alive)
    assert stage.workers[0].popen.returncode == 1


async def test_an_idle_worker_whose_claims_redis_rejects_exits(stage, redis_server):
    await open_hastily(stage, "turnstream_worker.worker", "REJECTED_S")

    redis_server.call("SET", "turnstream:rota:once", "not a sorted set")

    await eventually(lambda: not stage.workers[0].alive)
    assert stage.workers[0].popen.returncode == 1
    assert "rejected claim.lua" in stage.workers[0].output


async def test_dev_exits_past_an_agent_that_will_not_end(stage):
    dev = await start(stage.cluster, Replica, *TURNSTREAM, "dev", redis_url=None, database_url=None)
    async with Client(dev.url, None) as client:
        turn = await Puppet(stage.cluster, client).start("once")
        turn.tell("a", "HANG")
        await turn.hear("a")

        assert await dev.terminate(number=signal.SIGINT) == 0


@pytest.mark.parametrize(
    ("command", "duty"),
    [
        ("worker", "turnstream_worker.writer.Writer.run"),
        ("worker", "turnstream_worker.leases.Leases._renew"),
        ("worker", "turnstream.redis.client.Redis.listen"),
        ("worker", "turnstream.ops.webhooks.Sender.run"),
        ("api", "turnstream_api.viewers.hub.Hub.run"),
        ("api", "turnstream.turns.rescuer.run"),
        ("dev", "turnstream.ops.retention.run"),
        ("dev", "turnstream_worker.writer.Writer.run"),
    ],
)
async def test_a_process_that_loses_a_duty_exits_with_an_error(cluster, command, duty):
    secret = "whsec_" + base64.b64encode(bytes(32)).decode()
    hooks = {"webhook_url": "http://127.0.0.1:9/", "webhook_secret": secret}  # no turn ends here
    kind = Worker if command == "worker" else Replica
    process = await start(cluster, kind, *FAILING, duty, command, **hooks)

    (cluster.folder / "fail").touch()

    await eventually(lambda: not process.alive, 30)
    assert process.popen.returncode == 1
    assert "the essential task" in process.output and "RuntimeError" in process.output


async def test_the_turns_of_a_worker_whose_writer_died_go_on_elsewhere(stage):
    await stage.open(workers=0)
    old = await start(
        stage.cluster, Worker, *FAILING, "turnstream_worker.writer.Writer.run", "worker"
    )
    turn = await stage.turn("continuing", "a")

    (stage.cluster.folder / "fail").touch()
    await eventually(lambda: not old.alive, 30)
    await stage.cluster.worker()

    assert await turn.finish("b") == ("end_turn", "a b")


async def test_a_replica_that_does_not_own_its_process_starts_its_duties_again(local, monkeypatch):
    await local.worker()
    starts = []

    async def fail_once(_):
        starts.append(None)
        if len(starts) > 1:
            await asyncio.Future()

    monkeypatch.setattr(rescuer, "run", fail_once)
    client = await local.api()
    await eventually(lambda: len(starts) == 2)

    stream = await client.start("still here")
    assert ((await stream.finish())["stopReason"], stream.text) == ("end_turn", "still here")


@pytest.fixture
async def stubborn():
    """An agent that ignores every cancellation until the test is over."""
    over = asyncio.Event()

    @agent
    async def stubborn(turn):
        yield "No."
        while not over.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await over.wait()

    yield stubborn
    over.set()


async def test_an_agent_that_ignores_its_time_limit_does_not_keep_its_slot(local, stubborn):
    client = await local.start(stubborn, worker_concurrency=1, turn_timeout_s=0.2)

    for _ in range(2):
        end = await (await client.start()).finish()
        assert "passed its limit" in end["errorMessage"]


async def test_a_worker_gives_up_once_stuck_agents_hold_its_slots(stubborn, monkeypatch):
    monkeypatch.setattr(slots, "CLEAN_UP_S", 0.01)
    monkeypatch.setattr(slots, "SPARE", 1)
    room, releases, job = slots.Slots(1), Tasks(), Job.of("stubborn", "turn", "ada")

    async def run():
        async for _ in stubborn(None):
            pass

    for free in 1, 0:
        room.take(job.owner_tag)
        (tasks := Tasks()).start(run())
        releases.start(room.release(job, tasks))
        await asyncio.sleep(0)
        assert room.room().free == free

    with pytest.raises(Broken):
        await room.watch()
    await releases.cancel()
