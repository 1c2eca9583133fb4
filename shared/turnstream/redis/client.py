"""Connections to Redis, with a time limit on every call."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any, TypeVar

import hiredis
from redis.asyncio import Connection, SSLConnection, UnixDomainSocketConnection
from redis.asyncio import Redis as Client
from redis.exceptions import (
    AuthenticationError,
    DataError,
    NoScriptError,
    OutOfMemoryError,
    ReadOnlyError,
    RedisError,
    ResponseError,
)

from turnstream.errors import Rejected, Unavailable
from turnstream.redis.pool import Pool
from turnstream.redis.sentinel import SentinelPool
from turnstream.redis.url import parse as parse_url
from turnstream.runtime.outage import Outage
from turnstream.settings import Settings

T = TypeVar("T")

TIMEOUT_S = 2.0
TOO_OLD = "Redis 7.0 or newer is needed."
FAILURES = (RedisError, OSError)  # OSError includes TimeoutError
# Error replies of a server that is full, busy, unable to save, or in the middle of a failover.
_PASSING_REPLY = re.compile(
    r"\b(OOM|READONLY|LOADING|BUSY|MISCONF|NOREPLICAS|MASTERDOWN|TRYAGAIN|UNBLOCKED)\b"
    r"|Script killed|max number of clients"
)


class Script:
    """Lua files in this package, joined. Each script's first argument is the key prefix."""

    def __init__(self, *names: str) -> None:
        self.name = f"{names[-1].rpartition('/')[2]}.lua"
        folder = files("turnstream.redis")
        self.source = b"".join((folder / f"{name}.lua").read_bytes() for name in names)
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest()


class Redis:
    """One event loop's client. Without a URL it talks to a server inside this process."""

    def __init__(self, settings: Settings) -> None:
        self.prefix = settings.redis_prefix
        self._pool = _make_pool(settings.redis_url)
        self.client = Client(connection_pool=self._pool)
        self._outage = Outage("Redis")

    async def call(
        self, command: Awaitable[T], timeout_s: float = TIMEOUT_S, what: str = "a command"
    ) -> T:
        """Await a command of `client`, or raise `Unavailable` or `Rejected`."""
        try:
            async with asyncio.timeout(timeout_s):
                result = await command
        except FAILURES as error:
            failure = self.report(error, what)
            if not isinstance(failure, Rejected):
                # The idle connections are probably dead too, and each would cost a failure.
                await self._pool.drop_idle()
            raise failure from error
        self._outage.end()
        return result

    def report(self, error: BaseException, what: str) -> Unavailable:
        """Log one of `FAILURES` as an outage or as a mistake. Returns the exception to raise."""
        if _is_passing(error):
            return self._outage.note(error)
        # The reply to an unknown command goes on to quote its arguments, which may hold a message.
        return self._outage.reject(what, str(error).partition(", with args beginning")[0])

    async def run(self, script: Script, *args: str | bytes | int) -> Any:
        return await self.call(self._evaluate(script, args), what=script.name)

    async def _evaluate(self, script: Script, args: tuple[str | bytes | int, ...]) -> Any:
        try:
            return await self.execute("EVALSHA", script.sha, 0, self.prefix, *args)
        except NoScriptError:
            return await self.execute("EVAL", script.source, 0, self.prefix, *args)

    async def check_writable(self) -> None:
        """Raises `Unavailable` if Redis is away, full or read-only."""
        await self.call(self.execute("SET", f"{self.prefix}ready", 1, "PX", 100))

    async def execute(self, *command: str | bytes | float) -> Any:
        """Send one command and return its unparsed reply. It costs half as much as `client`."""
        connection = await self._pool.get_connection()
        try:
            # If the send or the read fails or is cancelled, redis-py closes the connection, so a
            # late reply cannot reach the next caller.
            packed = hiredis.pack_command(command)  # type: ignore[arg-type]
            await connection.send_packed_command(packed, check_health=False)
            return await connection.read_response()
        finally:
            await self._pool.release(connection)

    async def listen(
        self, channel: str, on_message: Callable[[bytes], None], on_ready: Callable[[], None]
    ) -> None:
        """Subscribe to a channel, and subscribe again whenever the connection is lost.

        `on_ready` is called each time, because the messages sent in the gap are gone.
        """
        while True:
            try:
                await self._listen_once(self.prefix + channel, on_message, on_ready)
            except FAILURES as error:
                self.report(error, f"a subscription to {self.prefix}{channel}")
            except Unavailable:
                pass
            await asyncio.sleep(0.25)

    async def _listen_once(
        self, channel: str, on_message: Callable[[bytes], None], on_ready: Callable[[], None]
    ) -> None:
        # A bare connection, because redis-py's PubSub reconnects without telling anyone.
        connection = await self.call(self._pool.get_connection())
        try:
            await self.call(connection.send_command("SUBSCRIBE", channel))
            pinged = False
            while True:
                message = await connection.read_response(timeout=TIMEOUT_S)
                if message is None:
                    if pinged:
                        raise TimeoutError("the subscription has gone silent")
                    await self.call(connection.send_command("PING"))
                elif message[0] == b"message":
                    on_message(message[2])
                elif message[0] == b"subscribe":
                    on_ready()
                pinged = message is None
        finally:
            await connection.disconnect(nowait=True)
            await self._pool.release(connection)

    async def close(self) -> None:
        await self._pool.disconnect()
        if isinstance(self._pool, SentinelPool):
            await self._pool.leave_sentinels()


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, ResponseError):
        named = isinstance(error, OutOfMemoryError | ReadOnlyError)  # redis-py strips their codes
        return named or bool(_PASSING_REPLY.search(str(error)))
    untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)  # redis-py keeps only the text
    return not (untrusted or isinstance(error, AuthenticationError | DataError))


def too_old(info: dict[str, Any]) -> bool:
    """Whether the server with this INFO is older than 7, whose `XADD ID-*` the log needs."""
    return int(str(info["redis_version"]).partition(".")[0]) < 7


def _make_pool(url: str | None) -> Pool:
    if url is None:
        import fakeredis  # slow to import, and only `turnstream dev` needs it

        fake = fakeredis.FakeAsyncRedis(host="turnstream").connection_pool
        return Pool(connection_class=fake.connection_class, **fake.connection_kwargs)
    parsed = parse_url(url)
    if parsed.sentinels:
        return SentinelPool(parsed.sentinels, ssl=parsed.tls, **parsed.connection)
    if "path" in parsed.connection:
        return Pool(connection_class=UnixDomainSocketConnection, **parsed.connection)
    return Pool(connection_class=SSLConnection if parsed.tls else Connection, **parsed.connection)
