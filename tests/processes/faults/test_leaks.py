import asyncio

import psutil

from tests.harness.client import KEYS
from tests.harness.processes import eventually
from turnstream.redis.pool import SIZE as POOL_SIZE

# One of each for the whole deployment, and they expire once no process is left.
HEARTBEATS = {
    b"turnstream:" + name for name in (b"pulse", b"grace", b"rescue", b"watched", b"installation")
}
CENSUS = """
import asyncio

from turnstream import agent


@agent
async def census(turn):
    yield str(len(asyncio.all_tasks()))


@agent
async def failing(turn):
    yield "a"
    raise RuntimeError("on purpose")
"""


async def mixed_turn(client, number):
    match number % 5:
        case 0:
            await client.json("POST", "/turn", json={"prompt": "a b", "agentId": "echo"})
        case 1:
            await (await client.start(agentId="failing")).finish()
        case 2:
            stream = await client.start("word " * 500, agentId="echo")
            await client.stop(stream.turn_id)
            await stream.finish()
        case 3:
            stream = await client.start("word " * 500, agentId="echo", onDisconnect="stop")
            await stream.close()
        case 4:
            stream = await client.start("word " * 500, agentId="echo")
            await stream.until("text")
            await client.delete(f"/api/conversations/{stream.session_id}")
            await stream.finish()


async def test_a_thousand_mixed_turns_leave_no_key_task_or_connection(cluster, redis_server):
    (cluster.folder / "census.py").write_text(CENSUS)
    # A log must outlast any stall, or a process that comes late takes its turn for a new one.
    cluster.settings |= {"agents": "census.py", "log_retention_s": 8, "database_pool_size": 4}
    cluster.settings["metrics_key"] = KEYS["ada"]
    api, worker = await asyncio.gather(cluster.api(), cluster.worker())
    client, numbers = cluster.client(api), iter(range(1000))

    async def count_tasks():
        return int((await client.json("POST", "/turn", json={"prompt": "go"}))["response"])

    async def send():
        for number in numbers:
            await mixed_turn(client, number)

    def keys():
        return set(redis_server.call("KEYS", "*")) - HEARTBEATS

    async def is_at_rest():
        return await count_tasks() <= tasks_before

    tasks_before = await count_tasks()
    await asyncio.gather(*(send() for _ in range(20)))

    await eventually(lambda: not keys(), 30)
    await eventually(is_at_rest)
    assert "\nturnstream_viewers 0.0\n" in (await client.get("/metrics")).text
    for process in api, worker:
        sockets = [c for c in psutil.Process(process.pid).net_connections() if c.raddr]
        assert len(sockets) <= POOL_SIZE + 4 + 2  # the pools, the leases and the latest request
