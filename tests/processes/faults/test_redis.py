import asyncio
import contextlib

import pytest

from tests.harness.link import Link
from tests.harness.processes import eventually, free_port
from tests.harness.services import RedisServer, Sentinel
from turnstream.redis.client import Redis
from turnstream.settings import Settings

PAST_A_LEASE_S = 5


@contextlib.asynccontextmanager
async def surviving(stage):
    """Turns that may not run twice, one talking and one silent, come whole through the block."""
    talking, silent = [await stage.turn("once", "a") for _ in range(2)]
    yield talking
    await talking.say("y")
    await eventually(stage.is_ready)
    # By now a lease that was not restored would have gone to the other worker.
    await asyncio.sleep(PAST_A_LEASE_S)
    assert await talking.finish("z") == ("end_turn", "a b y z")
    assert await silent.finish("z") == ("end_turn", "a z")
    assert len(talking.runs) == len(silent.runs) == 1


@pytest.mark.parametrize("data", ["kept", "lost"])
async def test_turns_finish_whole_across_a_restart(stage, redis_server, data):
    await stage.open(workers=2)
    async with surviving(stage) as turn:
        if data == "kept":
            redis_server.call("SAVE")
        redis_server.kill()
        turn.tell("b")
        assert await stage.readiness() == (503, "ok", "unavailable")
        assert (await stage.client.get("/healthz")).is_success
        accepted, stopped = await stage.turn(), await stage.turn()
        await stage.client.stop(stopped.id)
        await asyncio.sleep(PAST_A_LEASE_S * (data == "kept"))
        await redis_server.start()
    assert await accepted.finish("a") == ("end_turn", "a")
    assert (await stopped.outcome(), stopped.runs) == (("aborted", ""), [])


async def test_a_claim_that_redis_forgot_is_not_taken_for_a_crash(stage, redis_server):
    await stage.open(worker_concurrency=1)
    first, turn = await stage.turn("once", "a"), await stage.turn()
    await eventually(lambda: redis_server.call("ZCARD", "turnstream:queue:once"))
    redis_server.call("SAVE")
    first.tell("END")
    await turn.say("a")
    await stage.cluster.worker(worker_concurrency=10)

    # The other worker is the first to see the job waiting again.
    stage.workers[0].pause()
    redis_server.kill()
    await redis_server.start()
    await eventually(lambda: not redis_server.call("ZCARD", "turnstream:queue:once"))
    await asyncio.sleep(0.5)
    stage.workers[0].resume()

    assert await turn.finish("b") == ("end_turn", "a b")


async def test_turns_finish_whole_when_redis_runs_out_of_memory(stage, redis_server):
    await stage.open(workers=2)
    async with surviving(stage) as turn:
        redis_server.call("CONFIG", "SET", "maxmemory", 1)
        turn.tell("b")
        assert await stage.readiness() == (503, "ok", "unavailable")
        await asyncio.sleep(PAST_A_LEASE_S)
        redis_server.call("CONFIG", "SET", "maxmemory", 0)


async def test_turns_finish_and_stop_while_redis_is_a_black_hole(stage, redis_server):
    async with Link(redis_server.port) as link:
        await stage.open(workers=2, redis_url=f"redis://127.0.0.1:{link.port}")
        ending, stopped = [await stage.turn("once", "a") for _ in range(2)]
        async with surviving(stage) as turn:
            link.cut()
            turn.tell("b")
            ending.tell("b", "END")
            *_, readiness = await asyncio.gather(
                ending.stream.finish(),
                stage.client.stop(stopped.id),
                asyncio.sleep(PAST_A_LEASE_S),
                stage.readiness(),
            )
            await stopped.left(stage.worker_of(stopped))
            link.mend()
        assert readiness == (503, "ok", "unavailable")
        assert await ending.outcome() == ("end_turn", "a b")
        assert (await stopped.outcome())[0] == "aborted"


async def test_a_worker_alone_cut_off_counts_as_dead(stage, redis_server):
    async with Link(redis_server.port) as link:
        _, cut_off = await asyncio.gather(
            stage.open(workers=0), stage.cluster.worker(redis_url=f"redis://127.0.0.1:{link.port}")
        )
        moving, once = await stage.turn("continuing", "a"), await stage.turn("once", "a")
        other = await stage.cluster.worker()

        link.cut()

        await moving.left(cut_off)
        await once.left(cut_off)
        assert await moving.finish("PID") == ("end_turn", f"a {other.pid}")
        assert await once.outcome() == ("interrupted", "a")
        link.mend()
        other.kill()
        assert (await stage.turn("once", "a")).runs == [cut_off.pid]


@pytest.fixture
async def sentinels(tmp_path, need):
    """A master, its replica and a sentinel. All have passwords."""
    need("redis-server")
    async with contextlib.AsyncExitStack() as stack:

        async def start(*flags):
            server = RedisServer(
                tmp_path, "--requirepass", "secret", "--masterauth", "secret", *flags
            )
            server.url = server.url.replace("//", "//:secret@")
            stack.callback(server.kill)
            return await server.start()

        master = await start("--repl-diskless-sync-delay", 0)
        replica = await start("--replicaof", "127.0.0.1", master.port)
        await eventually(lambda: replica.printed("Finished with success"))
        config = (
            "requirepass watch\n"
            "sentinel auth-pass chat secret\nsentinel down-after-milliseconds chat 2000\n"
        )
        sentinel = Sentinel(tmp_path, master.port, config=config)
        sentinel.url = sentinel.url.replace("//", "//:watch@")
        stack.callback(sentinel.kill)
        await sentinel.start()
        await eventually(lambda: sentinel.printed("+slave"))
        # Nothing listens at the first address.
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"
        url = f"redis+sentinel://:secret@{hosts}/chat/2?sentinel_password=watch"
        yield url, sentinel, master, replica


async def test_turns_finish_whole_across_a_failover_that_loses_the_tail(stage, sentinels):
    url, sentinel, master, replica = sentinels
    await stage.open(workers=2, redis_url=url)
    async with surviving(stage) as turn:
        replica.call("CONFIG", "SET", "masterauth", "stale")
        master.call("CLIENT", "KILL", "TYPE", "replica")
        await turn.say("b")
        unreplicated = await stage.turn("once", "a")
        master.kill()
        await eventually(lambda: sentinel.printed("+switch-master"), 60)
    assert await unreplicated.finish("b") == ("end_turn", "a b")


async def test_a_planned_failover_moves_every_process_before_a_lease_lapses(stage, sentinels):
    url, sentinel, _, replica = sentinels
    await stage.open(redis_url=url)
    async with surviving(stage) as turn:
        sentinel.call("SENTINEL", "FAILOVER", "chat")
        await eventually(lambda: sentinel.printed("+switch-master"), 60)
        turn.tell("b")
        # It knows only the new master, while the old one still takes writes.
        await stage.cluster.worker()
    assert replica.call("ROLE")[0] == b"master"


async def test_callers_queue_for_as_few_connections_as_the_url_allows(redis_server):
    redis = Redis(Settings(redis_url=f"{redis_server.url}?max_connections=2&timeout=5"))

    answers = await asyncio.gather(*(redis.call(redis.execute("CLIENT", "ID")) for _ in range(30)))

    await redis.close()
    assert len(set(answers)) == 2


async def test_silent_turns_cost_the_database_no_writes_while_redis_is_away(
    stage, redis_server, postgres, database_url
):
    await stage.open()
    turns = await asyncio.gather(*(stage.turn("once", "a") for _ in range(30)))
    # `xmin` changes with every write to a row.
    versions = "SELECT xmin FROM turnstream_turns WHERE runnable AND NOT stopping ORDER BY id"
    stopped = turns.pop()

    redis_server.kill()
    await stage.client.stop(stopped.id)
    await stopped.left(stage.workers[0])  # so the worker has been to the database
    before = postgres.sql(versions, database_url)
    await asyncio.sleep(3)

    assert len(before.split()) == 29
    assert postgres.sql(versions, database_url) == before
    await redis_server.start()
    outcomes = await asyncio.gather(*(turn.finish("b") for turn in turns))
    assert set(outcomes) == {("end_turn", "a b")}
