"""Tries in Redis each kind of thing that a turn needs, to tell what an ACL or a server forbids."""

import hashlib
import re
from collections.abc import Awaitable

from redis.exceptions import NoPermissionError

from turnstream.errors import Rejected
from turnstream.protocol.message import new_id
from turnstream.redis.client import TIMEOUT_S, Redis

# Every command that turnstream sends, or that its scripts do. KEY stands for a key of its own.
COMMANDS = (
    *("SET KEY 1 PX 1", "GET KEY", "MGET KEY", "INCR KEY", "EXISTS KEY", "TIME", "PING"),
    *("PEXPIRE KEY 1", "EXPIRE KEY 1", "PTTL KEY", "DEL KEY", "UNLINK KEY"),
    *("HSET KEY a 1", "HGET KEY a", "HMGET KEY a", "HEXISTS KEY a"),
    *("LPUSH KEY 1", "LTRIM KEY 0 0", "BLPOP KEY 0.01"),
    *("ZADD KEY 1 a", "ZINCRBY KEY 1 a", "ZREM KEY a", "ZPOPMIN KEY", "ZSCORE KEY a"),
    *("ZCARD KEY", "ZCOUNT KEY 0 1", "ZRANGE KEY 0 0", "ZRANGEBYSCORE KEY 0 1"),
    "ZREVRANGEBYSCORE KEY 1 0",
    *("XADD KEY * e 1", "XDEL KEY 1-1", "XTRIM KEY MAXLEN 0", "XRANGE KEY - +"),
    "XREVRANGE KEY + -",
)
_PUBLISH = "return redis.call('PUBLISH', ARGV[1], 1)"
_NAMED_COMMAND = re.compile(r"to run the '(\S+)' command")


async def lacking(redis: Redis) -> list[str]:
    """The ACL rules that this user lacks. Any other failure raises `Unavailable`."""
    name, rules = f"status:{new_id()}", []

    async def attempt(command: Awaitable[object], pattern: str) -> None:
        try:
            await redis.call(command, 2 * TIMEOUT_S)
        except Rejected as error:
            if not (rule := rule_for(error, pattern)):
                raise
            rules.append(rule)

    keys = [f"{redis.prefix}{name}:{number}" for number in range(len(COMMANDS))]
    for command, key in zip(COMMANDS, keys, strict=True):
        words = (key if word == "KEY" else word for word in command.split())
        await attempt(redis.execute(*words), f"~{redis.prefix}*")
    await attempt(redis.execute("DEL", *keys), f"~{redis.prefix}*")
    # arq names its own keys, and reads them in a transaction.
    await attempt(redis.execute("SET", f"arq:job:{name}", 1, "PX", 1, "GET"), "~arq:job:*")
    await attempt(redis.execute("SET", f"arq:retry:{name}", 1, "PX", 1, "GET"), "~arq:retry:*")
    transaction = redis.client.pipeline(transaction=False)  # its own would hide MULTI's error
    transaction.execute_command("MULTI")
    transaction.execute_command("EXEC")
    await attempt(transaction.execute(), "+@transaction")
    channel = redis.prefix + name
    await attempt(redis.execute("PUBLISH", channel, 1), f"&{redis.prefix}*")
    await attempt(_hear_a_script(redis, channel, publishes=not rules), f"&{redis.prefix}*")
    return list(dict.fromkeys(rules))


def rule_for(error: Rejected, pattern: str) -> str | None:
    """The rule that would allow the command. Redis names a command, but not a key or a channel."""
    if not isinstance(error.__cause__, NoPermissionError):
        return None
    named = _NAMED_COMMAND.search(str(error))
    return f"+{named[1]}" if named else pattern


async def _hear_a_script(redis: Redis, channel: str, *, publishes: bool) -> None:
    """The script publishes only if nothing is known to be lacking: its error would name nothing."""
    source = _PUBLISH if publishes else "return 1"
    sha = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
    async with redis.client.pubsub() as subscription:
        await subscription.subscribe(channel)
        await subscription.get_message(timeout=None)
        await redis.execute("EVAL", source, 0, channel)
        await redis.execute("EVALSHA", sha, 0, channel)
        if publishes:
            await subscription.get_message(timeout=None)
