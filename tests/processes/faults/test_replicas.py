import asyncio
import socket

import httpx
import psutil
import pytest

from tests.harness.client import KEYS, parse_frame, text_of
from tests.harness.processes import eventually
from tests.harness.rigged import start_rigged
from tests.processes.faults.puppet import Puppet


@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM"])
async def test_viewers_of_a_lost_replica_resume_elsewhere(stage, how):
    _, other = await asyncio.gather(stage.open(), stage.cluster.api())
    turns = [await stage.turn("once", "a", onDisconnect="stop") for _ in range(3)]

    if how == "SIGKILL":
        stage.api.kill()
    else:
        assert await stage.api.terminate() == 0

    for turn in turns:
        turn.tell("b")
        with pytest.raises(httpx.TransportError):  # a clean end would look like an answer
            await turn.stream.finish()
        await turn.resume(stage.cluster.client(other))
        assert await turn.finish("c") == ("end_turn", "a b c")
        assert "snapshot" not in {frame.event for frame in turn.frames}


async def test_a_turn_runs_although_its_replica_died_before_enqueuing_it(stage):
    _, doomed = await asyncio.gather(
        stage.open(), start_rigged(stage.cluster, "api", "die_before_enqueue")
    )
    turn, key = Puppet(stage.cluster, stage.cluster.client(doomed)), {"idempotency-key": "k"}

    with pytest.raises(httpx.TransportError):
        await turn.start(headers=key)

    await eventually(lambda: turn.runs)
    turn.client = stage.client
    await turn.start(headers=key)
    assert await turn.finish("a") == ("end_turn", "a")
    assert len(turn.runs) == 1


def peak_mib(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


async def test_viewers_that_stop_reading_cost_little_and_can_resume(stage):
    await stage.open(stall_timeout_s=10, max_output_chars=50_000_000)
    turn = await stage.turn("once", "a")
    request = (
        f"GET /turn/{turn.id} HTTP/1.0\r\naccept: text/event-stream\r\n"
        f"authorization: Bearer {KEYS['ada']}\r\n\r\n"
    )
    stalled, heard = [socket.socket() for _ in range(40)], b""
    try:
        for viewer in stalled:
            viewer.settimeout(20)
            viewer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            viewer.connect(("127.0.0.1", stage.api.port))
            viewer.sendall(request.encode())
            heard = b""
            while b'"a "' not in heard:
                heard += viewer.recv(4096)
        before = peak_mib(stage.api)

        turn.tell("FLOOD", "b")
        while not (await turn.stream.next()).data.get("delta", "").endswith("b "):
            pass

        # The reply is 12 MB, so a copy for each stalled viewer would be 480 MB.
        assert peak_mib(stage.api) - before < 150
        ports, replica = {v.getsockname()[1] for v in stalled}, psutil.Process(stage.api.pid)
        await eventually(
            lambda: not ports & {c.raddr.port for c in replica.net_connections() if c.raddr}, 40
        )
    finally:
        for viewer in stalled:
            viewer.close()

    last = parse_frame(heard[heard.rindex(b"id: ") :].partition(b"\n\n")[0])
    turn.tell("END")
    resumed = await stage.client.follow(turn.id, last.id)
    await asyncio.gather(resumed.finish(), turn.stream.finish())
    assert len(text_of([last, *resumed.frames])) == len(turn.stream.text) == 12_000_004
