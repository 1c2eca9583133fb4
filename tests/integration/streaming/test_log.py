"""The log itself, below any worker or replica."""

import asyncio

from turnstream import Text
from turnstream.protocol import entry
from turnstream.protocol.events import Snapshot
from turnstream.runtime.tasks import background


async def test_a_large_flush_reaches_each_subscriber_whole_and_in_order(local):
    backend = await local.connect()
    lines = [entry.line(b"t", b"1-0", entry.START, Snapshot([]))]
    lines += [entry.line(b"t", b"1-%d" % (n + 1), b"1-%d" % n, Text("x")) for n in range(2500)]
    unfollowed = entry.line(b"u", b"1-0", entry.START, Snapshot([]))
    heard = {name: asyncio.Queue() for name in ("replica:a", "replica:b")}

    async with background() as tasks:
        for name, messages in heard.items():
            ready = asyncio.Event()
            tasks.start(backend.redis.listen(name, messages.put_nowait, ready.set))
            await ready.wait()
            await backend.log.subscribe([b"t", b"t"], name)

        assert await backend.log.append(unfollowed + b"".join(lines)) == set()

        for messages in heard.values():
            got = []
            while len(got) < len(lines):
                got += (await messages.get()).splitlines(keepends=True)
            assert got == lines
