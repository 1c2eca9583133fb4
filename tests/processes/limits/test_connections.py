"""Clients that hold connections open, and leave their responses unread."""

import asyncio
import contextlib
import resource
import socket

import httpx
import pytest

from tests.harness.capped import peak_bytes
from tests.harness.checks import conversation
from tests.harness.raw import head
from turnstream_api.http.page import STATIC

MB = 10**6


@pytest.fixture
def ask(capped):
    """Sends requests on a new connection, and returns its socket once an answer has begun."""

    def ask(requests):
        url, link = httpx.URL(str(capped.api.url)), stack.enter_context(socket.socket())
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        link.settimeout(60)
        link.connect((url.host, url.port))
        link.sendall(requests)
        assert link.recv(12) == b"HTTP/1.1 200"
        return link

    with contextlib.ExitStack() as stack:
        yield lambda requests: asyncio.to_thread(ask, requests)


def rest(link):
    with link.makefile("rb") as file:
        return file.read()


async def large_page(client):
    """The path of a list of 16 MB, since a page ends with the message that passes 4 MiB."""
    _, path = await conversation(client)
    for _ in range(2):
        message = {"role": "user", "content": "a" * 4 * MB}
        await client.json("POST", f"{path}/messages", json=message)
    return f"{path}/messages"


async def test_unread_responses_are_bounded_at_the_cost_of_whoever_holds_most(capped, ask):
    await capped.open()
    ada, bob = capped.client, capped.cluster.client(capped.api, "bob")
    path = await large_page(ada)
    bobs = await ask(head("GET", await large_page(bob), "bob", connection="close"))

    for _ in range(23):
        await ask(head("GET", path) * 2)
        await ask(head("GET", path, connection="close"))

    await capped.bystander.goes_on()
    assert len((await ada.json("GET", path))["items"]) == 2
    assert (await asyncio.to_thread(rest, bobs)).endswith(b'"hasMore":false}')
    assert peak_bytes(capped.api) < 600 * MB


async def test_unread_files_of_the_page_take_no_memory_each(capped, ask):
    if not (files := list(STATIC.glob("assets/*.js"))):
        pytest.skip("the page is not built")
    largest = max(files, key=lambda path: path.stat().st_size)
    await capped.open()
    before = peak_bytes(capped.api)

    for _ in range(200):
        await ask(head("GET", f"/assets/{largest.name}", None))

    assert peak_bytes(capped.api) - before < 20 * MB
    await capped.bystander.goes_on()


async def test_idle_connections_leave_files_for_requests(capped, ask, tmp_path):
    # Python runs this file as it starts.
    (tmp_path / "sitecustomize.py").write_text(
        f"import resource; resource.setrlimit({resource.RLIMIT_NOFILE}, (256, 256))"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
        await capped.open()
    assert resource.prlimit(capped.api.pid, resource.RLIMIT_NOFILE) == (256, 256)

    for _ in range(300):
        await ask(head("GET", "/healthz", None))
        await ask(head("GET", "/api/me"))

    await capped.bystander.goes_on()
