"""A worker's memory is never overdrawn, and never all one owner's."""

import asyncio
import contextlib

from hypothesis import given
from hypothesis import strategies as st

from turnstream_worker.memory import Memory

LIMIT = 100


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 150)) | st.integers(0, 9)))
def test_any_requests_stay_within_the_limit_and_all_are_granted_in_the_end(moves):
    async def play():
        memory, requests = Memory(LIMIT), []
        for move in moves:
            if isinstance(move, tuple):
                stack = contextlib.ExitStack()
                requests.append((*move, stack.enter_context(memory.request(*move)), stack))
            elif move < len(requests):
                requests.pop(move)[-1].close()
            held = dict.fromkeys("abc", 0)
            for owner, size, granted, _ in requests:
                held[owner] += min(size, LIMIT // 2) * granted.done()
            assert sum(held.values()) <= LIMIT and max(held.values()) <= LIMIT // 2
        while requests:
            requests.remove(running := next(r for r in requests if r[2].done()))
            running[-1].close()

    asyncio.run(play())
