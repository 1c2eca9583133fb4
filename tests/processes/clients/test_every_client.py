"""What holds for every stock client. All of them run side by side, against real processes."""

import asyncio
from pathlib import Path

import pytest
import redis.asyncio

from tests.harness.processes import eventually
from tests.processes.clients.stock import AI_SDK, KINDS, OPENAI, stored

STEPS = [("thinking", "Look it up."), ("tool", "weather", {"city": "Oslo"}, "grey")]


def answer(worker, rest=" grey all day. ☂"):
    return [*STEPS, ("text", f"Worker {worker.pid} says:{rest}")]


class Scene:
    def __init__(self, cluster, connect):
        self.cluster, self.connect = cluster, connect
        cluster.settings["agents"] = Path(__file__).with_name("agents.py")

    async def start(self, replicas=1):
        starting = [self.cluster.api() for _ in range(replicas)]
        self.worker, *self.replicas = await asyncio.gather(self.cluster.worker(), *starting)
        self.native = self.cluster.client(self.replicas[-1])

    async def client(self, kind):
        return await self.connect(kind, *(replica.url for replica in self.replicas))

    async def send(self, name="turn"):
        """Each kind of client starts a turn, and reads to the middle of its answer."""
        self.folder = self.cluster.folder / name
        self.folder.mkdir()
        clients = {kind: await self.client(kind) for kind in KINDS}
        for client in clients.values():
            await client.send(str(self.folder))
        for client in clients.values():
            await client.shows("says:")
        return clients

    def tell(self, *names):
        for name in names:
            (self.folder / name).touch()

    async def stored(self, client):
        return stored(await self.native.message(await client.turn_id()))

    async def expect(self, clients, status, parts):
        for kind, client in clients.items():
            assert await client.held() == (status, parts) == await self.stored(client), kind


@pytest.fixture
def scene(cluster, connect):
    return Scene(cluster, connect)


async def test_each_completes_stops_and_sees_a_failure(scene):
    await scene.start()

    clients = await scene.send("completed")
    scene.tell("more", "end")
    await scene.expect(clients, "complete", answer(scene.worker))

    clients = await scene.send("stopped")
    for client in clients.values():
        await client.stop()
    await scene.expect(clients, "stopped", answer(scene.worker, ""))

    clients = await scene.send("failed")
    scene.tell("more", "fail")
    for kind, client in clients.items():
        assert await client.held() == ("error", answer(scene.worker, " grey")), kind
        assert "The sky fell." in str(await client.settled())


@pytest.mark.parametrize("death", ["kill", "terminate"])
async def test_each_resumes_after_its_replica_dies(scene, death):
    await scene.start(replicas=2)
    clients = await scene.send()

    if death == "kill":
        scene.replicas[0].kill()
    else:
        await scene.replicas[0].terminate()
    scene.tell("more")
    for kind, client in clients.items():
        if kind != "workflow":  # which reconnects by itself
            assert (await client.held()).status == "error", kind
            await client.resume()
        await client.shows("says: grey")
    scene.tell("end")

    await scene.expect(clients, "complete", answer(scene.worker))
    for kind in OPENAI:
        assert await clients[kind].text() == answer(scene.worker)[-1][1], kind


async def test_a_redone_step_is_retracted_or_the_replay_after_an_error_is_right(scene):
    await scene.start()
    clients = await scene.send()

    scene.worker.kill()
    heir = await scene.cluster.worker()
    for kind in AI_SDK:
        assert (await clients[kind].settled())["error"].startswith("resume_required"), kind
        await clients[kind].resume()
    for client in clients.values():
        await client.shows(f"Worker {heir.pid} says:")
    scene.tell("more", "end")

    await scene.expect(clients, "complete", answer(heir))


async def test_none_notices_that_redis_lost_everything(scene, redis_server):
    await scene.start()
    clients = await scene.send()

    async with redis.asyncio.from_url(redis_server.url) as connection:
        await connection.flushall()
    scene.tell("more", "end")

    await scene.expect(clients, "complete", answer(scene.worker))


async def test_each_gets_the_whole_answer_once_the_log_has_expired(scene, redis_server):
    scene.cluster.settings["log_retention_s"] = 0.2
    await scene.start(replicas=2)
    clients = await scene.send()
    scene.replicas[1].pause()  # so that not even the client that reconnects by itself is in time
    scene.replicas[0].kill()
    scene.tell("more", "end")
    async with redis.asyncio.from_url(redis_server.url) as connection:

        async def expired():
            return not await connection.keys("*log:*")

        await eventually(expired)
    scene.replicas[1].resume()

    for kind, client in clients.items():
        assert (await client.held()).status == "error", kind
        await client.resume()

    await scene.expect(clients, "complete", answer(scene.worker))


async def test_a_turn_started_by_one_kind_is_followed_live_by_every_other(scene):
    await scene.start()
    starters = await scene.send()
    native = await scene.native.submit(str(scene.folder))
    followers, streams = {}, []
    for turn_id in [native["turnId"], *[await client.turn_id() for client in starters.values()]]:
        streams.append(await scene.native.follow(turn_id))
        for kind in KINDS:
            followers[kind, turn_id] = await scene.client(kind)
            await followers[kind, turn_id].follow(turn_id)

    scene.tell("more")
    for follower in followers.values():
        await follower.shows("says: grey")
    scene.tell("end")

    await scene.expect(followers, "complete", answer(scene.worker))
    for stream in streams:
        await stream.finish()
        assert stream.text == answer(scene.worker)[-1][1]
