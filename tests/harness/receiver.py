"""A server that stands in for whatever receives webhooks or traces."""

from typing import NamedTuple

from aiohttp import web

from tests.harness.processes import free_port


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes


class Receiver:
    """Keeps every POST. It answers with the statuses in `answers`, and then with 200."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.answers = []
        self.received = []

    async def handle(self, request):
        self.received.append(Received(request.path, dict(request.headers), await request.read()))
        status = self.answers.pop(0) if self.answers else 200
        return web.Response(status=status, headers={"location": f"{self.url}/moved"})
