"""Headers, bodies and JSON that would take a replica's memory."""

import asyncio
import json
import sys

import pytest

from tests.harness.capped import peak_bytes
from tests.harness.checks import conversation
from tests.harness.cluster import Replica, environment
from tests.harness.processes import eventually
from tests.harness.raw import Connections, head

MB = 10**6
HOST = """
from fastapi import FastAPI, Request
from turnstream_api.embed import Identity, Turnstream

async def identify(request: Request):
    return Identity(request.headers["authorization"].removeprefix("Bearer ").removesuffix("-key"))

app = FastAPI()
Turnstream().mount(app, "/", identify=identify)
"""


@pytest.fixture
async def connections():
    async with Connections() as connections:
        yield connections


async def test_huge_headers_get_431_before_they_end(capped, connections):
    await capped.open()
    before = peak_bytes(capped.api)
    start = b"GET /healthz HTTP/1.1\r\n"
    chunked = head("POST", "/turn", transfer_encoding="chunked")

    for request in (
        start + b"cookie: " + b"a" * 10 * MB,
        start + b"a" * 10 * MB,
        start + b"a:b\r\n" * 10 * MB,
        start + b"a:b\r\n" * 1000 + b"\r\n",
        b"GET /" + b"a" * 10 * MB,
        b"\r\n" * 5 * MB,
        chunked + b"2\r\n{}\r\n0\r\ntrailer: " + b"a" * 10 * MB,
        chunked + b"2\r\n{}\r\n0\r\n" + b"a:b\r\n" * 2 * MB,
        chunked + b"2;extension=" + b"a" * 10 * MB,
    ):
        raw = await connections.open(capped.api.url)
        answer, _ = await asyncio.gather(raw.answer(), raw.send(request))
        assert answer == (431, "headers_too_large"), request[:50]

    assert peak_bytes(capped.api) - before < 20 * MB
    await capped.bystander.goes_on()


@pytest.mark.parametrize("embedded", [False, True])
async def test_unfinished_bodies_are_bounded_and_leave_room_for_others(
    capped, connections, embedded
):
    if embedded:
        cluster = capped.cluster
        (cluster.folder / "host.py").write_text(HOST)
        options = {"env": environment(**cluster.settings), "cwd": cluster.folder}
        host = Replica(
            [sys.executable, "-m", "uvicorn", "host:app"], cluster.folder / "h", **options
        )
        cluster.processes.append(host)
        cluster.api = host.start
    await capped.open()
    body = b" " * 30 * MB + b"{}"
    request = head("POST", "/api/conversations", content_length=len(body)) + body[:-1]

    unfinished = [await connections.open(capped.api.url, request) for _ in range(40)]

    await capped.bystander.goes_on()
    bob = capped.cluster.client(capped.api, "bob")
    assert (await bob.post("/api/conversations", content=body)).status_code == 201
    await conversation(capped.client)
    for raw in unfinished:
        await raw.send(body[-1:])
    answers = [await raw.answer() for raw in unfinished]
    assert set(answers) == {(201, None), (429, "too_many_uploads")}
    assert unfinished[-1].headers["retry-after"] == "1"
    assert peak_bytes(capped.api) < 500 * MB


async def test_a_body_of_tiny_values_is_refused_on_every_route(capped):
    await capped.open()
    client, before = capped.client, peak_bytes(capped.api)
    _, path = await conversation(client)
    body = b'{"prompt":"a","content":"a","context":{"a":[' + b"[]," * 10 * MB + b"[]]}}"
    routes = ["/turn", "/turn/a/approvals/b", "/api/chat", "/api/conversations", "/v1/responses"]
    routes += [f"{path}/stream", f"{path}/messages"]

    for method, route in [
        *(("POST", r) for r in routes),
        ("PATCH", path),
        ("PATCH", f"{path}/messages/a"),
    ]:
        response = await client.request(method, route, content=body)
        assert (response.status_code, "500000 keys and values" in response.text) == (413, True)
    call = {"type": "function_call", "call_id": "c", "name": "n"}
    calls = [call | {"arguments": "[" + "[]," * 400_000 + "[]]"}] * 25
    response = await client.post("/v1/responses", json={"input": calls})
    assert (response.status_code, "500000 keys and values" in response.text) == (413, True)

    assert peak_bytes(capped.api) - before < 200 * MB
    await capped.bystander.goes_on()


async def test_bodies_within_the_limits_wait_for_room_and_are_not_kept(capped, postgres):
    await capped.open()
    client = capped.client
    # The emoji makes each copy of the text four times as large.
    photo = {"mediaType": "image/png", "url": "data:,😀" + "a" * 30 * MB}
    busy = await client.start("word " * 10_000, agentId="echo")
    queued = {"prompt": "a", "sessionId": busy.session_id, "ifBusy": "queue"}
    wide = json.dumps(queued | {"files": [photo]}).encode()
    many = json.dumps(queued | {"context": {"a": [[]] * 490_000}}).encode()

    # Each request waits for a turn that is far from its start.
    waiting = [
        asyncio.create_task(client.post("/turn", content=body, timeout=None))
        for body in [wide] * 4 + [many] * 5
    ]
    try:
        await capped.bystander.goes_on()
        count = "SELECT count(*) FROM turnstream_turns WHERE status = 'queued'"
        url = capped.cluster.settings["database_url"]
        await eventually(lambda: int(postgres.sql(count, url)) == len(waiting), 100)
        await capped.bystander.goes_on()
        assert not any(task.done() for task in waiting)
    finally:
        for task in waiting:
            task.cancel()
        await asyncio.gather(*waiting, return_exceptions=True)
