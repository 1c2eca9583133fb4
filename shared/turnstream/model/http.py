"""Streaming POSTs, over one connection pool for each event loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping

import aiohttp

from turnstream.model.body import SlicedBody
from turnstream.model.pacing import Pace, Pacer
from turnstream.runtime.proxies import proxy_for

_pools: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, Pacer]] = {}


class Broken(Exception):
    """The connection could not be made, or was lost."""


class Response:
    def __init__(self, response: aiohttp.ClientResponse, pace: Pace) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self._content, self._pace = response.content, pace

    async def read(self) -> bytes:
        """The bytes that have come, or `b""` at the end."""
        data = await self._content.readany()
        self._pace.note(len(data))
        return data


@contextlib.asynccontextmanager
async def post(
    url: str, headers: Mapping[str, str], body: bytes | SlicedBody
) -> AsyncIterator[Response]:
    """Leaving the block before the body's end closes the socket. There is no read timeout."""
    headers = {**headers, "content-length": str(len(body))}  # some servers take no chunked body
    session, pacer = _pool()
    try:
        async with session.post(
            url, headers=headers, data=body, allow_redirects=False, proxy=proxy_for(url)
        ) as raw:
            pace = Pace(pacer, raw.connection and raw.connection.transport)
            raw.content.on_eof(pace.close)  # which is when the connection goes back to the pool
            with contextlib.closing(pace):
                yield Response(raw, pace)
    except aiohttp.ClientError as error:
        raise Broken(f"{type(error).__name__}: {error}") from error


def _pool() -> tuple[aiohttp.ClientSession, Pacer]:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            # With a read timeout, aiohttp would set a new timer for every token.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            # A gateway that compresses holds tokens back, and a pace counts bytes as sent.
            headers={"accept-encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        _pools[loop] = session, Pacer()
    return _pools[loop]


async def close() -> None:
    if pool := _pools.pop(asyncio.get_running_loop(), None):
        await pool[0].close()
