"""Each turn's events, in a Redis stream."""

import contextlib
from collections.abc import Callable, Sequence

from turnstream.errors import Unavailable
from turnstream.protocol.entry import END, Entry, parse
from turnstream.redis.client import Redis, Script
from turnstream.settings import Settings

UNATTENDED_S = 60
"""An unfinished turn's log outlives the retention by this much, so that it survives a takeover."""

_RESTATE_CHANNEL = "restate"
_APPEND = Script("log/append")
_ERASE = Script("log/erase")
_READ = Script("log/subscribers", "log/range", "log/read")
_SUBSCRIBE = Script("log/subscribers", "log/range", "log/subscribe")


def after(id: bytes) -> bytes:
    """A start for `Log.read` that leaves this entry out."""
    return b"(" + id


class Log:
    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis = redis
        closed_ttl_ms = max(1, round(settings.log_retention_s * 1000))
        self._open_ttl_ms = closed_ttl_ms + UNATTENDED_S * 1000
        self.ttls_ms = self._open_ttl_ms, closed_ttl_ms

    async def append(self, lines: bytes) -> set[bytes]:
        """Append and publish any turns' entries. Returns the turns whose logs refused theirs."""
        return set(await self._redis.run(_APPEND, lines, END, *self.ttls_ms))

    async def read(
        self, turn: bytes, start: bytes, subscriber: str = ""
    ) -> tuple[list[Entry], bytes, bool]:
        """A page of entries from `start`, the last id looked at, and whether more may follow.

        Once the last page is read, each later entry is published to the channel `subscriber`.
        For entries that anyone will see, use `reading.page`, which checks them against SQL.
        """
        lines, last, more = await self._redis.run(
            _READ, turn, start, END, subscriber, self._open_ttl_ms
        )
        return parse(lines), last, bool(more)

    async def exists(self, turn_id: str) -> bool:
        """Whether the turn has a log, even one that the budget has emptied."""
        key = f"{self._redis.prefix}log:{turn_id}"
        return bool(await self._redis.call(self._redis.execute("EXISTS", key)))

    async def subscribe(self, turns: Sequence[bytes], subscriber: str) -> list[bytes]:
        """Register the subscriber again, in case Redis lost it. Returns each log's last id."""
        tails: list[bytes] = await self._redis.run(
            _SUBSCRIBE, b" ".join(turns), END, subscriber, self._open_ttl_ms
        )
        return tails

    async def ask_to_restate(self, turn: bytes) -> None:
        """Ask the turn's worker to log all its parts again, because the log lacks some."""
        channel = self._redis.prefix + _RESTATE_CHANNEL
        with contextlib.suppress(Unavailable):  # after an outage, every worker restates unasked
            await self._redis.call(self._redis.execute("PUBLISH", channel, turn))

    async def hear_asks_to_restate(self, on_ask: Callable[[bytes], None]) -> None:
        await self._redis.listen(_RESTATE_CHANNEL, on_ask, lambda: None)

    async def is_writable(self) -> bool:
        try:
            await self._redis.check_writable()
        except Unavailable:
            return False
        return True

    async def delete(self, turn_ids: Sequence[str]) -> None:
        keys = [f"{self._redis.prefix}log:{turn_id}" for turn_id in turn_ids]
        if keys:
            await self._redis.call(self._redis.client.unlink(*keys))

    async def erase(self, turn_ids: Sequence[str]) -> None:
        """Delete these logs, and keep a worker that is still writing from bringing them back."""
        _, closed_ttl_ms = self.ttls_ms
        await self._redis.run(_ERASE, " ".join(turn_ids), closed_ttl_ms)
