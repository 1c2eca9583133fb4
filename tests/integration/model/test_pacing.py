"""A busy worker lets the kernel hold tokens back. None may be lost, reordered or held for good."""

import asyncio
import contextlib
import ssl
from functools import partial

import aiohttp
import pytest

from tests.harness.tls import write_certificate
from turnstream.model import http, pacing

HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


class Server:
    """Answers each request with a head, and leaves the body to the test."""

    def __init__(self):
        self.connections = 0
        self.writer = self.url = None

    async def serve(self, reader, writer):
        self.connections, self.writer = self.connections + 1, writer
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            while await reader.readuntil(b"\r\n\r\n"):
                writer.write(HEAD)

    def send(self, data):
        self.writer.write(b"%x\r\n%b\r\n" % (len(data), data))


@pytest.fixture(params=["http", "https"])
async def server(request, monkeypatch, tmp_path):
    monkeypatch.setattr(pacing, "BUSY_BYTES_PER_S", 0)
    monkeypatch.setattr(pacing, "LATE_S", 600)
    server, tls = Server(), None
    if request.param == "https":
        certificate = write_certificate(tmp_path / "tls.pem")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)
        trust = ssl.create_default_context(cafile=certificate)
        monkeypatch.setattr(aiohttp, "TCPConnector", partial(aiohttp.TCPConnector, ssl=trust))
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0, ssl=tls) as listener:
        server.url = f"{request.param}://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        yield server
        await http.close()


@pytest.fixture
def flow(server, monkeypatch):
    """Sends tokens at 10 KB a second by the pacer's clock, and reads each as it comes."""
    now = 1

    async def send(response, tokens):
        nonlocal now
        for _ in range(tokens):
            now += 1 / 64
            server.send(b"x" * 160)
            assert await asyncio.wait_for(response.read(), 20) == b"x" * 160

    monkeypatch.setattr(pacing, "monotonic", lambda: now)
    return send


@pytest.fixture
def flowing(server, flow):
    """Opens a response that has just been measured, and so waits for 286 bytes at a time."""

    @contextlib.asynccontextmanager
    async def open_response():
        async with http.post(server.url, {}, b"") as response:
            await flow(response, 8)
            yield response

    return open_response


async def is_held(reading):
    await asyncio.sleep(0.05)
    return not reading.done()


async def test_a_token_waits_for_the_next(server, flowing):
    async with flowing() as response:
        server.send(b"a" * 160)
        reading = asyncio.create_task(response.read())
        assert await is_held(reading)

        server.send(b"b" * 160)

        assert await reading == b"a" * 160 + b"b" * 160


async def test_a_worker_that_is_not_busy_holds_nothing(server, flowing, monkeypatch):
    monkeypatch.setattr(pacing, "BUSY_BYTES_PER_S", 20_000)
    async with flowing() as response:
        server.send(b"a")

        assert await response.read() == b"a"


async def test_a_token_that_nothing_follows_is_delivered(server, flowing, monkeypatch):
    async with flowing() as response:
        server.send(b"a")
        reading = asyncio.create_task(response.read())
        assert await is_held(reading)

        monkeypatch.setattr(pacing, "LATE_S", 0)

        assert await reading == b"a"


async def test_a_stream_that_falls_late_at_once_is_left_alone_for_longer(
    server, flowing, flow, monkeypatch
):
    async with flowing() as response:
        with monkeypatch.context() as patch:
            patch.setattr(pacing, "LATE_S", 0)
            await flow(response, 1)

        await flow(response, 32)

        server.send(b"a")
        reading = asyncio.create_task(response.read())
        assert await is_held(reading)
        reading.cancel()


async def test_what_is_held_when_the_connection_closes_still_arrives(server, flowing):
    async with flowing() as response:
        server.send(b"last")
        server.send(b"")
        server.writer.transport.abort()

        assert await response.read() == b"last"
        assert await response.read() == b""


async def test_a_connection_serves_its_next_request_with_no_mark(server, flowing):
    async with flowing() as first:
        server.send(b"z" * 400)
        server.send(b"")
        while await first.read():
            pass

        async with http.post(server.url, {}, b"") as second:
            server.send(b"a")

            assert await second.read() == b"a"
    assert server.connections == 1
