"""Many viewers, and one very long turn."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Iterator

from bench import load, systems, wire
from bench.crowd import all_have, hold_turns, viewing
from bench.lab import Lab
from bench.load import STANDARD, Window
from bench.model import Script, token
from bench.results import NCHAN, TURNSTREAM, Figure
from bench.system import System
from bench.wire import Reader, Tally
from turnstream import Text
from turnstream.backend import open_backend
from turnstream.protocol import entry
from turnstream.settings import Settings

HELD = Script(tokens=10**6, hold=1)


async def fan_out(lab: Lab) -> AsyncIterator[Figure]:
    """One turn at 50 tokens a second with 1,000 viewers, against one Nchan channel."""
    count = lab.size(1000, 20)
    async with systems.turnstream(lab) as system:
        [turn] = await hold_turns(lab, system, 1, HELD)
        tally = Tally()
        async with viewing(system.port, [Reader(turn.follow(), tally) for _ in range(count)], 1):
            lab.model.release()
            ours = await _deliveries(lab, system, count, tally)
    async with systems.nchan(lab) as system:
        tally, subscribe = Tally(), wire.request("GET /subscribe", wire.SSE)
        await _publish(system, 0)
        async with (
            viewing(system.port, [Reader(subscribe, tally) for _ in range(count)], 1),
            asyncio.TaskGroup() as group,
        ):
            publisher = group.create_task(_keep_publishing(system))
            theirs = await _deliveries(lab, system, count, tally)
            publisher.cancel()
    for name, window in {TURNSTREAM: ours, NCHAN: theirs}.items():
        yield Figure("CPU per delivery, µs", name, window.us_per_token)
        yield Figure("Deliveries a second", name, window.tokens_per_s)
        yield Figure("p99 delay, ms", name, window.delay_p99)


async def _deliveries(lab: Lab, system: System, count: int, tally: Tally) -> Window:
    await asyncio.sleep(0.5)
    return await load.watch(system, count, tally, lab.options.seconds / 2)


async def _publish(system: System, index: int) -> None:
    event = {"type": "text", "delta": token(index)}
    await wire.fetch(system.port, wire.request("POST /publish", body=event))


async def _keep_publishing(system: System) -> None:
    began = time.monotonic()
    for index in itertools.count(1):
        await asyncio.sleep(began + index / STANDARD.rate - time.monotonic())
        await _publish(system, index)


async def quiet(lab: Lab) -> AsyncIterator[Figure]:
    """10,000 viewers of 1,000 silent turns, on one replica."""
    async with systems.turnstream(lab) as system:
        turns = await hold_turns(lab, system, lab.size(1000, 5), HELD)
        tally = Tally()
        readers = [Reader(turn.follow(), tally) for turn in turns * 10]
        before = system.memory_bytes()["api"]
        async with viewing(system.port, readers[: len(turns)], 1):
            connections = system.redis_info("connected_clients")
            yield Figure("Redis connections with a tenth of them", TURNSTREAM, connections)
            async with viewing(system.port, readers[len(turns) :], 1):
                window = await load.watch(system, len(readers), tally, lab.options.seconds / 2)
                each = (system.memory_bytes()["api"] - before) / len(readers)
                connections = system.redis_info("connected_clients")
                dropped = sum(reader.ended.is_set() for reader in readers)
    yield Figure("Redis connections with all", TURNSTREAM, connections)
    yield Figure("Memory per viewer, KB", TURNSTREAM, each / 1000)
    yield Figure("Replica's CPU, %", TURNSTREAM, 100 * window.cpu["api"])
    yield Figure("Viewers dropped", TURNSTREAM, dropped)


async def resume(lab: Lab) -> AsyncIterator[Figure]:
    """Replay of a 100,000-token turn from its start, beside 20 live streams."""
    tokens = lab.size(100_000, 2000)
    async with systems.turnstream(lab) as system:
        [finished] = await hold_turns(lab, system, 1, Script(tokens, rate=0, hold=1))
        lab.model.release()
        async with viewing(system.port, [reader := Reader(finished.follow(), Tally())], tokens):
            await reader.ended.wait()
        [running] = await hold_turns(lab, system, 1, HELD)
        async with viewing(system.port, [Reader(running.follow(), Tally())], 1):
            await _lengthen_log(system, running.id.encode(), tokens)

        turns = {"running, an entry for each token": running, "finished, tokens merged": finished}
        async with load.steady(system, lab.size(20, 2)) as others:
            for label, turn in turns.items():
                others.forget_times()
                reader = _Replay(turn.follow(), tokens)
                async with viewing(system.port, [reader], tokens):
                    elapsed = await all_have([reader], tokens) - reader.began
                await asyncio.sleep(0.2)
                yield Figure("Replay, ms", label, 1000 * elapsed)
                yield Figure("Others' longest delay, ms", label, 1000 * max(others.delays))
                if not reader.is_whole():
                    raise RuntimeError(f"the replay lost tokens: {label}")
                await asyncio.sleep(0.2)


class _Replay(Reader):
    """Looks only for the last token as it reads, so that parsing is no part of the time."""

    def __init__(self, message: bytes, tokens: int) -> None:
        super().__init__(message, Tally())
        self._tokens, self._chunks = tokens, [b""]

    def data_received(self, data: bytes) -> None:
        if not self.seen and b"[%d:" % (self._tokens - 1) in self._chunks[-1][-16:] + data:
            self.seen, self.heard_at = self._tokens, time.monotonic()
        self._chunks.append(data)

    def is_whole(self) -> bool:
        checker = Reader(b"", Tally())
        checker.data_received(b"".join(self._chunks))
        return checker.seen == self._tokens


async def _lengthen_log(system: systems.Turnstream, turn: bytes, tokens: int) -> None:
    """Give a turn of one token the log that half an hour at 50 tokens a second would leave.

    A model that sent them any faster would have its tokens merged into a few entries.
    """
    settings = Settings(redis_url=system.cluster.redis.url, database_url="sqlite://")
    async with open_backend(settings) as backend:
        _, tail, _ = await backend.log.read(turn, entry.START)
        lines = _lines(turn, tail, tokens)
        while batch := b"".join(itertools.islice(lines, 2000)):
            if await backend.log.append(batch):
                raise RuntimeError("the log refused its entries")


def _lines(turn: bytes, tail: bytes, tokens: int) -> Iterator[bytes]:
    attempt, number = entry.order(tail)
    for index in range(1, tokens):
        follows, tail = tail, b"%d-%d" % (attempt, number + index)
        yield entry.line(turn, tail, follows, Text(token(index)))
