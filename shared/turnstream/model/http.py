"""Streaming POSTs, over one connection pool for each event loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping

import aiohttp

from turnstream.model.body import SlicedBody
from turnstream.runtime.proxies import proxy_for

_pools: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}


class Broken(Exception):
    """The connection could not be made, or was lost."""


class Response:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        self.read = response.content.readany
        """Waits for more of the body and returns it, or `b""` at the end."""


@contextlib.asynccontextmanager
async def post(
    url: str, headers: Mapping[str, str], body: bytes | SlicedBody
) -> AsyncIterator[Response]:
    """Leaving the block before the body's end closes the socket. There is no read timeout."""
    headers = {**headers, "content-length": str(len(body))}  # some servers take no chunked body
    try:
        async with _pool().post(
            url, headers=headers, data=body, allow_redirects=False, proxy=proxy_for(url)
        ) as raw:
            yield Response(raw)
    except aiohttp.ClientError as error:
        raise Broken(f"{type(error).__name__}: {error}") from error


def _pool() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        _pools[loop] = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            # With a read timeout, aiohttp would set a new timer for every token.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            # A gateway that compresses holds tokens back.
            headers={"accept-encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )
    return _pools[loop]


async def close() -> None:
    if pool := _pools.pop(asyncio.get_running_loop(), None):
        await pool.close()
