"""How a turn ends, whether its worker ends it or someone else must."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Sequence
from typing import Literal

from turnstream.backend import Backend
from turnstream.errors import Unavailable
from turnstream.ops import metrics
from turnstream.protocol import entry
from turnstream.protocol.events import Error, Outcome
from turnstream.protocol.jobs import Job
from turnstream.protocol.message import status_of
from turnstream.protocol.parts import Part, ended
from turnstream.store import line, messages, turns
from turnstream.store.guarded import Write
from turnstream.store.line import Unfinished
from turnstream.store.rows import Row
from turnstream.store.turns import Hold
from turnstream.turns import reading

WORKER_PATIENCE_S = 3
"""How long a worker gets to commit a stopped turn itself, with all that it has generated."""


def new_hold(turn_id: str) -> Hold:
    return Hold(turn_id, secrets.token_hex(8))


async def commit(
    backend: Backend,
    job: Job,
    hold: Hold,
    outcome: Outcome,
    parts: list[Part],
    cursor: bytes | None,
    usage: Sequence[Write] = (),
) -> bool:
    """Store the outcome and offer the turns that were behind this one. False if superseded."""
    notify = bool(backend.settings.webhook_url)
    at = cursor.decode() if cursor else None
    committed = await backend.db.run(turns.commit, hold, outcome, parts, at, usage, notify=notify)
    if committed is None:
        return False
    metrics.TURNS.labels(job.agent, status_of(outcome)).inc()
    if outcome.usage:
        metrics.TOKENS.labels(job.agent, "input").inc(max(0, outcome.usage.input))
        metrics.TOKENS.labels(job.agent, "output").inc(max(0, outcome.usage.output))
    with contextlib.suppress(Unavailable):  # the rescuer will
        for next_job in committed.next_jobs:
            await backend.queue.enqueue(next_job)
    return True


async def settle(
    backend: Backend,
    turn_id: str,
    reason: Literal["aborted", "error", "interrupted"],
    message: str | None = None,
    rewrite: Callable[[list[Part]], list[Part]] | None = None,
) -> bool:
    """End a turn without its worker, keeping what it has streamed. False if someone else did."""
    hold = new_hold(turn_id)
    turn = await backend.db.run(turns.seize, hold)
    if turn is None:
        return False
    parts, cursor = turn.parts, None
    with contextlib.suppress(Unavailable):
        _, parts, cursor = await reading.latest(backend, turn)
    if rewrite:
        parts, cursor = rewrite(parts), None
    outcome, parts = Error(turn.conversation_id, reason, message, turn.usage), ended(parts)
    if not await commit(backend, turn.job, hold, outcome, parts, cursor):
        return False
    await announce(backend, turn.job, outcome, parts, cursor)
    return True


async def announce(
    backend: Backend, job: Job, outcome: Outcome, parts: list[Part], cursor: bytes | None
) -> None:
    """Tell a turn's viewers, and any worker still on it, that it is over."""
    # If this fails, viewers learn it from SQL, and the worker when it next writes.
    with contextlib.suppress(Unavailable):
        follows = cursor or entry.NOTHING
        await backend.log.append(entry.closing_line(job.turn_id.encode(), follows, outcome, parts))
        await backend.queue.cancel(job)


async def mark_and_stop(backend: Backend, turn_id: str) -> None:
    """Record a stop and see it through. Harmless for a turn that has finished."""
    if marked := await backend.db.run(line.stop_one, turn_id):
        await stop(backend, marked)


async def stop(backend: Backend, turn: Unfinished) -> Row | None:
    """See through a stop that `turn` already records. Returns its final row, unless deleted."""
    attended = turn.status == "streaming"
    if attended:
        # Without Redis the worker reads the stop from the row, as it tries to reopen its log.
        with contextlib.suppress(Unavailable):
            attended = await backend.queue.cancel(turn.job)
    deadline, pause = time.monotonic() + WORKER_PATIENCE_S * attended, 0.004
    while True:
        if time.monotonic() < deadline:
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.1)
        else:
            await settle(backend, turn.id, "aborted")
            # If that lost a race, give the winner time to finish.
            deadline = time.monotonic() + WORKER_PATIENCE_S
        row = await backend.db.run(messages.by_id, turn.id)
        if not (row and row.unfinished):
            return row
