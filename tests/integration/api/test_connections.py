"""Requests that come slowly, by halves, or many at a time."""

import asyncio
import socket

import pytest

from tests.harness.checks import one_storage, speaking
from tests.harness.processes import eventually
from tests.harness.raw import Connections, head
from turnstream_api import server
from turnstream_api.http import connection, crowd

pytestmark = one_storage
HEALTH = head("GET", "/healthz", None)
NEW = "/api/conversations"


@pytest.fixture
async def connect(local):
    async with Connections() as connections:
        yield lambda data=b"": connections.open(local.url, data)


async def dripping(raw):
    """The answer to a request that gets a byte more every 50 ms."""

    async def drip():
        while True:
            await raw.send(b" ")
            await asyncio.sleep(0.05)

    task = asyncio.create_task(drip())
    try:
        return await raw.answer()
    finally:
        task.cancel()


async def test_headers_are_taken_up_to_the_limit_on_each_request(local, connect):
    await local.api()
    room = connection.MAX_HEAD_BYTES - len(head("GET", "/healthz", None, cookie=""))
    raw = await connect()

    for extra, answer in [(0, (200, None)), (0, (200, None)), (1, (431, "headers_too_large"))]:
        await raw.send(head("GET", "/healthz", None, cookie="a" * (room + extra)))
        assert await raw.answer() == answer
    assert await raw.rest() == b""


async def test_half_sent_headers_have_a_deadline(local, connect):
    await local.api(receive_timeout_s=0.5)
    half = b"GET /healthz HTTP/1.1\r\ncookie: a"
    silent, blank, first, second = [await connect(d) for d in (b"", b"\r\n", half, HEALTH + half)]

    assert await dripping(first) == (408, "request_timeout")
    assert [await second.answer() for _ in range(2)] == [(200, None), (408, "request_timeout")]
    assert [await raw.rest() for raw in (silent, blank, first, second)] == [b""] * 4


async def test_a_body_that_stalls_or_drips_has_a_deadline_whoever_reads_it(local, connect):
    await local.api(receive_timeout_s=0.5)
    stalled, drips, unread = [
        await connect(head("POST", NEW, owner, content_length=10**6) + b" " * 10**5)
        for owner in ("ada", "ada", None)
    ]

    assert await dripping(drips) == await stalled.answer() == (408, "request_timeout")
    assert await unread.answer() == (401, "unauthorized")
    assert [await raw.rest() for raw in (stalled, drips, unread)] == [b""] * 3


async def test_the_deadline_spares_a_slow_upload_a_stream_and_an_idle_link(
    local, scripted, connect
):
    client = await local.start(scripted, receive_timeout_s=1)
    stream, run = await speaking(client, scripted)
    idle = await connect(HEALTH)
    await idle.answer()

    slow = await connect(head("POST", NEW, content_length=30 * 200 + 2))
    for _ in range(30):  # 2 KB a second, for three times the deadline
        await slow.send(b" " * 200)
        await asyncio.sleep(0.1)
    await slow.send(b"{}")

    assert await slow.answer() == (201, None)
    await idle.send(HEALTH)
    assert await idle.answer() == (200, None)
    run.finish()
    assert (await stream.finish())["type"] == "done"


async def test_an_idle_link_is_closed_also_after_a_body_that_nobody_read(
    local, connect, monkeypatch
):
    assert server.KEEP_ALIVE_S > 600  # Google's load balancer keeps a connection that long
    monkeypatch.setattr(server, "KEEP_ALIVE_S", 0.5)
    await local.api(receive_timeout_s=60)
    plain, late = await connect(HEALTH), await connect(head("POST", NEW, None, content_length=2))
    assert [await plain.answer(), await late.answer()] == [(200, None), (401, "unauthorized")]

    await late.send(b"{}")

    assert await plain.rest() == await late.rest() == b""


async def test_a_trailer_is_not_taken_for_a_header(local, connect):
    await local.api()
    request = head("POST", NEW, None, transfer_encoding="chunked")

    raw = await connect(request + b"2\r\n{}\r\n0\r\nauthorization: Bearer ada-key\r\n\r\n")

    assert await raw.answer() == (401, "unauthorized")


async def test_a_few_pipelined_requests_are_answered_and_a_flood_is_not(local, connect):
    await local.api()
    few, flood = await connect(HEALTH * 16), await connect(HEALTH * 1000)

    assert [await few.answer() for _ in range(16)] == [(200, None)] * 16
    assert (await flood.rest()).count(b"HTTP/1.1 200") <= connection.MAX_PIPELINED


async def test_the_oldest_half_sent_request_makes_way(local, connect, monkeypatch):
    monkeypatch.setattr(crowd, "MAX_UNPROVEN", 2)
    await local.api(receive_timeout_s=600)
    links = []
    for _ in range(3):
        links.append(await connect(HEALTH + HEALTH[:-2]))
        await links[-1].answer()

    assert await links[0].answer() == (408, "request_timeout")
    for raw in links[1:]:
        await raw.send(b"\r\n")
        assert await raw.answer() == (200, None)


async def test_the_oldest_idle_link_makes_way_and_one_without_a_login_goes_first(
    local, scripted, connect, monkeypatch
):
    monkeypatch.setattr(crowd, "MAX_UNPROVEN", 2)
    monkeypatch.setattr(crowd, "MAX_IDLE", 2)
    client = await local.start(scripted, receive_timeout_s=600)
    stream, run = await speaking(client, scripted)
    me = head("GET", "/api/me")

    async def answered(request):
        raw = await connect(request)
        assert await raw.answer() == (200, None)
        return raw

    known, *strangers = [await answered(request) for request in (me, *[HEALTH] * 3)]
    assert await strangers[0].rest() == b""
    await known.send(me)
    assert await known.answer() == (200, None)

    silent = [await connect() for _ in range(3)]
    assert await known.rest() == await silent[0].rest() == b""
    await silent[2].send(me)
    assert await silent[2].answer() == (200, None)
    run.finish()
    assert (await stream.finish())["type"] == "done"


async def test_the_kernel_keeps_little_that_a_client_has_not_taken(local):
    if not hasattr(socket, "TCP_NOTSENT_LOWAT"):
        pytest.skip("this platform lacks the option")
    with (
        server.listen("127.0.0.1", 0, 60) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        accepted.setblocking(False)
        taken = 0
        with pytest.raises(BlockingIOError):
            while True:
                taken += accepted.send(b"a" * 2**14)

    assert taken < 2**20


async def test_a_stream_ends_with_its_connection_though_a_request_waits_behind_it(
    local, scripted, connect
):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted)
    seats = local.replica.hub.seats
    follow = head("GET", f"/turn/{stream.turn_id}", accept="text/event-stream")
    raw = await connect(follow + HEALTH)
    await eventually(lambda: seats.count("ada") == 2)

    raw.close()

    await eventually(lambda: run.say("more") or seats.count("ada") == 1)


@pytest.mark.parametrize("body_comes", ["with the head", "later", "in chunks"])
async def test_a_request_that_offers_an_upgrade_keeps_its_body(local, connect, body_comes):
    client = await local.api()
    body, offer = b'{"title": "Kept"}', {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c"}
    framing = {"content-length": len(body)}
    if body_comes == "in chunks":
        body, framing = (
            b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body),
            {"transfer-encoding": "chunked"},
        )
    request, raw = head("POST", NEW, "ada", **offer, **framing), await connect()

    for _ in range(2):
        for data in [request, body] if body_comes == "later" else [request + body]:
            await raw.send(data)
            await client.get("/healthz")  # by which time the replica has read it
        assert await raw.answer() == (201, None)

    assert [item["title"] for item in (await client.json("GET", NEW))["items"]] == ["Kept"] * 2
