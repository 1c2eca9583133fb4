import contextvars
import threading

import pytest

from turnstream.runtime import threads


@pytest.fixture
def gate():
    yield (gate := threading.Event())
    gate.set()


def submit(pool, owner, *call):
    context = contextvars.copy_context()
    context.run(threads.current_owner.set, owner)
    return context.run(pool.submit, *call)


def test_two_owners_who_want_every_thread_leave_one_for_a_third(gate):
    pool = threads.Pool(20)
    flood = [submit(pool, owner, gate.wait) for owner in ("ada", "bob") for _ in range(50)]

    assert submit(pool, "cy", abs, -1).result(20) == 1
    assert sum(call.running() for call in flood) <= 19

    gate.set()
    assert all(call.result(20) for call in flood)


def test_a_call_that_is_cancelled_while_it_waits_never_runs(gate):
    pool, ran = threads.Pool(1), []
    pool.submit(gate.wait)
    cancelled, failing = pool.submit(ran.append, 1), pool.submit(int, "x")

    assert cancelled.cancel()
    gate.set()

    assert isinstance(failing.exception(20), ValueError)
    assert ran == []
