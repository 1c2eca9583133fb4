"""What viewers can cost a replica."""

import asyncio
import contextlib
import socket
from pathlib import Path

import httpx
import psutil
import pytest

from tests.harness.checks import one_storage, refusal, speaking
from tests.harness.client import KEYS, SSE
from tests.harness.processes import eventually
from turnstream import ToolUse
from turnstream_api.viewers import seats

MIB = 2**20
AGENTS = """
import asyncio
from pathlib import Path

from turnstream import agent


@agent
async def large(turn):
    async def told(name):
        while not Path(name).exists():
            await asyncio.sleep(0.02)

    yield "start "
    await told("speak")
    for _ in range(4_000_000 // int(turn.prompt)):
        yield "x" * int(turn.prompt)
    await told("end")
"""
PATHS = {
    "events": "/turn/{}",
    "ai-sdk": "/api/chat/{}/stream",
    "openai": "/v1/responses/{}?stream=true",
}


@contextlib.contextmanager
def stalled(replica, path, count):
    """Viewers that get their response's head, and then read no more."""
    request = (
        f"GET {path} HTTP/1.1\r\nhost: here\r\naccept: text/event-stream\r\n"
        f"authorization: Bearer {KEYS['ada']}\r\n\r\n"
    )
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            viewer = stack.enter_context(socket.socket())
            viewer.settimeout(20)
            viewer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            viewer.connect(("127.0.0.1", replica.port))
            viewer.sendall(request.encode())
            assert viewer.recv(12) == b"HTTP/1.1 200"
        yield


@pytest.mark.parametrize(
    ("when", "delta_chars", "encoding"),
    [
        ("live", 1000, "events"),
        ("live", 4_000_000, "openai"),
        ("running", 1000, "ai-sdk"),
        ("finished", 1000, "events"),
        ("expired", 1000, "events"),
    ],
)
async def test_stalled_viewers_of_a_large_reply_share_a_bounded_memory(
    capped, redis_server, when, delta_chars, encoding
):
    folder = Path(capped.cluster.folder)
    (folder / "large.py").write_text(AGENTS)
    await capped.open(agents="large.py")
    client, replica = capped.client, psutil.Process(capped.api.pid)
    stream = await client.start(str(delta_chars), agentId="large")

    async def speak():
        (folder / "speak").touch()
        while len(stream.raw) < 4_000_000 or stream.raw[-2:] != b"\n\n":
            await stream.next()

    if when != "live":
        await speak()
    if when in ("finished", "expired"):
        (folder / "end").touch()
        await stream.finish()
    if when == "expired":
        redis_server.call("DEL", f"turnstream:log:{stream.turn_id}")
    before = replica.memory_info().rss

    with stalled(capped.api, PATHS[encoding].format(stream.turn_id), 60):
        if when == "live":
            await speak()
        await capped.bystander.goes_on()
        await capped.bystander.goes_on()

        # A copy for each would be 240 MB.
        grown = (replica.memory_info().rss - before) / MIB
        print(f"grown by {grown:.0f} MiB")
        assert grown < 100

    (folder / "end").touch()
    late = await client.follow(stream.turn_id)
    await late.finish()
    assert len(late.text) == 4_000_006


@one_storage
@pytest.mark.parametrize("encoding", ["ai-sdk", "openai"])
async def test_viewers_that_keep_up_do_not_each_copy_a_long_text_at_its_end(
    local, scripted, monkeypatch, encoding
):
    monkeypatch.setattr(seats, "OWNER_BYTES", MIB)
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted)
    viewers = [await client.open("GET", PATHS[encoding].format(stream.turn_id)) for _ in range(6)]

    async def read(viewer, word):
        while word not in str((await viewer.next()).data):
            pass

    await asyncio.gather(*(read(viewer, "So far") for viewer in viewers))
    for word in (f"piece {number}" for number in range(25)):
        run.say(word.ljust(16_000))
        await asyncio.gather(*(read(viewer, word) for viewer in (stream, *viewers)))
    run.say(ToolUse("c1", "look_it_up", {}))
    readers = [asyncio.create_task(read(viewer, "look_it_up")) for viewer in viewers]

    await eventually(lambda: local.replica.hub.seats._owners["ada"].waiting)
    run.finish()
    await asyncio.gather(*readers)


async def test_many_readers_of_a_large_reply_all_get_it_and_pass_the_stalled(capped, redis_server):
    await capped.open()
    prompt = "x" * 3_900_000
    turn_id = (await capped.client.post("/turn", json={"prompt": prompt})).headers["x-turn-id"]
    redis_server.call("DEL", f"turnstream:log:{turn_id}")

    async def read():
        while True:
            # In a crowd, a client that this process keeps waiting may be taken for a stalled one.
            with contextlib.suppress(httpx.RemoteProtocolError, httpx.ReadError):
                return len((await capped.client.get(f"/turn/{turn_id}", headers=SSE)).content)

    with stalled(capped.api, f"/turn/{turn_id}", 30):
        sizes = await asyncio.gather(*(read() for _ in range(20)), capped.bystander.goes_on())

    assert len(set(sizes[:-1])) == 1 and sizes[0] > len(prompt)


@one_storage
async def test_an_owner_has_a_limited_number_of_viewers(local, scripted):
    ada, bob = await local.start(scripted, max_viewers_per_owner=3), local.client("bob")
    stream, _ = await speaking(ada, scripted)
    others = [await ada.follow(stream.turn_id) for _ in range(2)]
    await others[-1].until("text")

    for path in (*PATHS.values(), f"/api/conversations/{stream.session_id}/stream"):
        response = await ada.get(path.format(stream.turn_id), headers=SSE)
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert "too_many_viewers" in response.text
    assert refusal(response) == (429, "too_many_viewers")

    await speaking(bob, scripted)
    # A turn is never accepted and then left without its viewer.
    assert (await ada.json("POST", "/turn", json={"prompt": "a", "agentId": "echo"}))["response"]
    await others[0].close()
    await eventually(lambda: local.replica.hub.seats.count("ada") == 2)
    await ada.follow(stream.turn_id)
