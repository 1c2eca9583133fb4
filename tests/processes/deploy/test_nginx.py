"""Streams behind nginx: a configuration that knows nothing of them, and the shipped one."""

import re
import zlib

import httpx
import pytest

from tests.harness.client import SSE, Client
from tests.harness.files import MIB, count
from tests.harness.nginx import SHIPPED, Nginx
from tests.harness.processes import eventually, free_port
from tests.harness.raw import Connections, head
from turnstream_api.server import KEEP_ALIVE_S

IDLE_LIMIT_S = 3
UNAWARE = """
server {{
    listen LISTEN;
    gzip on;
    gzip_types *;
    gzip_proxied any;
    gzip_min_length 0;
    location / {{
        proxy_pass {url};
        proxy_read_timeout {limit}s;
    }}
}}
"""


@pytest.fixture
def behind(need, local):
    """Starts an nginx, and returns a client of it."""
    need("nginx")

    async def start(nginx):
        local.callback(nginx.kill)
        await nginx.start()
        return await local.enter_async_context(Client(nginx.url))

    return start


@pytest.fixture
async def shipped(behind, local, scripted, tmp_path):
    """deploy/nginx.conf with one of its two replicas down."""
    await local.start(scripted)
    return await behind(Nginx.shipped(tmp_path, free_port(), httpx.URL(local.url).port))


async def test_tokens_pass_buffering_gzip_and_an_idle_limit(behind, local, scripted, tmp_path):
    keepalive_s = 0.25
    await local.start(scripted, keepalive_s=keepalive_s)
    client = await behind(Nginx(tmp_path, UNAWARE.format(url=local.url, limit=IDLE_LIMIT_S)))

    async with client.stream("POST", "/turn", json={"prompt": "go"}, headers=SSE) as response:
        assert response.headers["content-encoding"] == "gzip"
        chunks, unzip, body = response.aiter_raw(), zlib.decompressobj(31), bytearray()

        async def read_until(text, count=1):
            while body.count(text) < count:
                body.extend(unzip.decompress(await anext(chunks)))

        run = await scripted.next_run()
        for word in "one", "two", "three":  # each is said only once the last has arrived
            run.say(word)
            await read_until(b'"delta":"%b"' % word.encode())
        silence = round((IDLE_LIMIT_S + 1) / keepalive_s)
        await read_until(b": keepalive", body.count(b": keepalive") + silence)
        run.finish("four")
        body.extend(b"".join([unzip.decompress(chunk) async for chunk in chunks]))

    assert body.count(b"event: text") == 4
    assert body.count(b"event: done") == 1


async def test_the_shipped_proxy_streams_past_a_replica_that_is_down(shipped, scripted):
    for _ in range(3):
        stream = await shipped.start()
        run = await scripted.next_run()
        run.say("Hello")
        await stream.until("text")
        run.finish()
        assert (await stream.finish())["type"] == "done"


async def test_an_aborted_stream_does_not_look_finished_behind_the_proxy(shipped, local, scripted):
    stream = await shipped.start()
    (await scripted.next_run()).say("Hel")
    await stream.until("text")
    local.replica.drain()
    with pytest.raises(httpx.TransportError):
        await stream.finish()


async def test_a_disconnect_reaches_the_replica_through_the_proxy(shipped, scripted):
    stream = await shipped.start(onDisconnect="stop")
    run = await scripted.next_run()
    await stream.close()
    await run.ended.wait()
    assert (await (await shipped.follow(stream.turn_id)).finish())["stopReason"] == "aborted"


async def test_the_proxy_takes_and_refuses_the_headers_that_a_replica_does(shipped):
    assert (await shipped.get("/healthz", headers={"cookie": "a" * 60_000})).status_code == 200
    async with Connections() as connections:
        for request in head("GET", "/", cookie="a" * 70_000), head("GET", "/" + "a" * 70_000):
            raw = await connections.open(shipped.base_url, request)
            assert await raw.answer() == (431, "headers_too_large")


def test_whoever_opened_an_idle_connection_is_the_one_to_close_it():
    to_replicas, to_clients = re.findall(r"keepalive_timeout (\d+)s;", SHIPPED.read_text())
    assert int(to_replicas) < KEEP_ALIVE_S == int(to_clients)


async def test_the_proxy_takes_a_large_prompt_and_hides_the_metrics(shipped, scripted):
    await shipped.start("x" * 2_000_000)
    assert len((await scripted.next_run()).turn.prompt) == 2_000_000
    assert (await shipped.get("/metrics")).status_code == 404


async def test_the_shipped_proxy_passes_a_large_upload_on_as_it_arrives(shipped, local):
    async def body():
        yield bytes(2 * MIB)
        await eventually(lambda: count(local, "file_chunks"))
        for _ in range(68):
            yield bytes(MIB)

    headers = {"content-length": str(70 * MIB), "x-forwarded-proto": "https"}
    file = await shipped.json("POST", "/api/files", content=body(), headers=headers)

    assert file["size"] == 70 * MIB
    assert file["url"].startswith(f"https://127.0.0.1:{shipped.base_url.port}/api/files/")
