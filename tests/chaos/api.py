"""One owner's requests. Each goes to any replica, and is repeated until one answers it."""

import asyncio
import io
import json

import aiohttp

from tests.harness.client import KEYS, SSE, parse_frame

PASSING = (aiohttp.ClientError, TimeoutError)


class Refused(Exception):
    """An answer that no fault excuses."""


class Api:
    def __init__(self, session, urls, random, owner):
        self._session, self._urls, self._random = session, urls, random
        self._login = {"authorization": f"Bearer {KEYS[owner]}"}

    async def call(self, method, path, body=None, headers=None, late=None):
        """The answer's JSON. A `body` that is not bytes is sent as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        answer = await self.fetch(method, path, data, self._login | (headers or {}), late)
        return json.loads(answer or "null")

    async def fetch(self, method, path, data=None, headers=None, late=None):
        """The answer's bytes. This sends no login. `late` is a refusal that a race excuses."""
        while True:
            try:
                async with self._request(method, path, headers, data) as response:
                    body = await response.read()
                if response.ok or response.status == late:
                    return body
                if response.status != 503:
                    raise Refused(f"{method} {path}: {response.status} {body}")
            except PASSING:
                pass
            await asyncio.sleep(0.25)

    async def frames(self, reply):
        """The frames after those that `reply` has, over any number of connections."""
        while True:
            cursor = {"last-event-id": reply.frames[-1].id} if reply.frames else {}
            path, headers = f"/turn/{reply.id}", self._login | SSE | cursor
            try:
                async with self._request("GET", path, headers) as response:
                    if response.status != 200:
                        raise Refused(f"GET {path}: a resume got {response.status}")
                    reply.connections += 1
                    unread = b""
                    async for chunk in response.content.iter_any():
                        *blocks, unread = (unread + chunk).split(b"\n\n")
                        for frame in filter(None, map(parse_frame, blocks)):
                            if frame.event != "turn":
                                yield frame
            except PASSING:
                pass
            await asyncio.sleep(0.25)

    def _request(self, method, path, headers, data=None):
        url, body = self._random.choice(self._urls) + path, data and io.BytesIO(data)
        return self._session.request(method, url, headers=headers, data=body)
