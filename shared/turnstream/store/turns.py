"""A turn's row from claim to commit.

A claim writes a random `holder` on the row, and every later write names it. So a superseded
attempt changes nothing, and a write whose reply was lost can be repeated.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from turnstream.protocol.events import Done, Error, Outcome, Snapshot, Usage
from turnstream.protocol.jobs import Job
from turnstream.protocol.message import age_s, new_id, status_of
from turnstream.protocol.parts import Part, ToolPart
from turnstream.protocol.steps import CHECKPOINT, OUTPUT, Step
from turnstream.store import (
    attachments,
    conversations,
    guarded,
    line,
    messages,
    outbox,
    prepared,
    schema,
)
from turnstream.store.columns import ByteSize, encoded
from turnstream.store.database import transaction
from turnstream.store.guarded import Insert, Update, Write
from turnstream.store.rows import Row
from turnstream.store.schema import NOT_ENDED, RUNNABLE, now, turns

SMALL_REQUEST_BYTES = 16 * 1024


class Claim(msgspec.Struct, frozen=True):
    id: str
    conversation_id: str
    owner: str
    agent_id: str
    usage: Usage | None
    attempt: int
    crashes: int
    spent_s: float
    stopping: bool
    cursor: str
    created_at: datetime
    steps: int
    first_step: int
    events_bytes: int
    values_bytes: int
    json_bytes: int
    """Of the request and the checkpoint."""
    request: dict[str, Any] | None
    """None if it is large, or there is a checkpoint. Both are then read once there is room."""

    @property
    def is_first(self) -> bool:
        """Whether no worker has begun the turn. One that did has crashed or recorded its time."""
        return not (self.crashes or self.spent_s)


class Hold(NamedTuple):
    turn_id: str
    holder: str

    def params(self) -> dict[str, str]:
        return {"turn": self.turn_id, "me": self.holder}


class Change(NamedTuple):
    """New values for the turn's row, and the other writes that go with them."""

    values: dict[str, Any]
    writes: Sequence[Write] = ()


class Committed(NamedTuple):
    next_jobs: Sequence[Job] = ()
    """Of the turns that were behind this one."""


_t = turns.c
_THIS = _t.id == sa.bindparam("turn")
_ME: sa.BindParameter[str] = sa.bindparam("me", type_=sa.Text)
_MINE = sa.and_(_THIS, _t.holder == _ME)
_HELD = sa.and_(_MINE, NOT_ENDED)
_MINE_ALONE = sa.and_(_MINE, ~_t.followed)
_MAY_RUN = _t.runnable.is_not(sa.false())  # unlike `RUNNABLE`, it leaves the planner on the key
_ONE, _ZERO = sa.literal_column("1", sa.Integer), sa.literal_column("0", sa.Integer)
_CRASHES = _t.crashes + sa.case((_t.holder != _ME, _ONE), else_=_ZERO)
# Restoring the database winds its count of attempts back, while Redis and clients keep entry ids
# that were made since. A number that is never below the turn's age in seconds repeats none of them.
_AGE_S = sa.bindparam("age_s", type_=sa.Integer)
_NEXT_ATTEMPT = sa.case((_t.attempt < _AGE_S, _AGE_S), else_=_t.attempt + _ONE)
_NOW = sa.bindparam("now", type_=_t.updated_at.type)
# Not `IS NULL`, which some versions of SQLite get wrong in a RETURNING clause.
_CHECKPOINT_BYTES = sa.func.coalesce(ByteSize(_t.checkpoint), _ZERO)
_IS_SMALL = sa.and_(ByteSize(_t.request) <= SMALL_REQUEST_BYTES, _CHECKPOINT_BYTES == _ZERO)

_CLAIM = (
    turns.update()
    .where(_THIS, _MAY_RUN, sa.or_(_t.stopping, sa.bindparam("too_many") > _CRASHES))
    .values(status="streaming", holder=_ME, attempt=_NEXT_ATTEMPT, crashes=_CRASHES)
    .values(updated_at=_NOW, started_at=sa.func.coalesce(_t.started_at, _NOW))
    .returning(
        *(_t[name] for name in Claim.__struct_fields__[:-2]),
        ByteSize(_t.request) + _CHECKPOINT_BYTES,
        sa.case((_IS_SMALL, _t.request)),
    )
)
# The order keeps PostgreSQL on a plain index scan, which soon learns to skip turns that have ended.
_ALL_RUNNABLE = (
    sa.select(_t.agent_id, _t.id, _t.owner, _t.holder.is_not(None), _t.stopping)
    .where(RUNNABLE)
    .order_by(_t.owner, _t.position)
)


def _age(hold: Hold) -> dict[str, int]:
    return {"age_s": max(0, int(age_s(hold.turn_id)))}


def claim(db: sa.Connection, hold: Hold, too_many_crashes: int) -> Claim | None:
    """Take a runnable turn. Finding another holder on it counts as a crash."""
    values = hold.params() | _age(hold) | {"too_many": too_many_crashes, "now": now()}
    row = prepared.first(db, _CLAIM, values)
    return None if row is None else Claim(*row)


def request_and_checkpoint(db: sa.Connection, turn_id: str) -> tuple[dict[str, Any], Any]:
    row = db.execute(sa.select(_t.request, _t.checkpoint).where(_t.id == turn_id)).first()
    return (row.request, row.checkpoint) if row else ({}, None)


def crashes(db: sa.Connection, turn_id: str) -> int | None:
    """A runnable turn's crashes, with the one that a claim would count for its present holder."""
    row = db.execute(sa.select(_t.crashes, _t.holder).where(_t.id == turn_id, _MAY_RUN)).first()
    return None if row is None else int(row.crashes) + (row.holder is not None)


def seize(db: sa.Connection, hold: Hold) -> Row | None:
    """Take an unfinished turn from whoever has it, in order to end it."""
    taken = db.execute(turns.update().where(_THIS, NOT_ENDED).values(holder=_ME), hold.params())
    return messages.by_id(db, hold.turn_id) if taken.rowcount else None


def renumber(db: sa.Connection, hold: Hold) -> tuple[int, bool] | None:
    """A new attempt number and whether a stop is recorded, or None if superseded."""
    statement = turns.update().where(_HELD).values(attempt=_NEXT_ATTEMPT)
    params = hold.params() | _age(hold)
    row = db.execute(statement.returning(_t.attempt, _t.stopping), params).first()
    return None if row is None else (row.attempt, row.stopping)


def still_held(db: sa.Connection, turn_ids: Sequence[str]) -> dict[Hold, bool]:
    """The present hold on each of these turns, and whether a stop is recorded."""
    query = sa.select(_t.id, _t.holder, _t.stopping).where(_t.id.in_(turn_ids), NOT_ENDED)
    return {Hold(id, holder): stopping for id, holder, stopping in db.execute(query)}


def runnable(db: sa.Connection) -> list[tuple[Job, bool, bool]]:
    """Each turn that should have a job, whether it has a holder, and whether it must stop."""
    rows = prepared.rows(db, _ALL_RUNNABLE, {})
    return [(Job.of(*job), bool(held), stopping) for *job, held, stopping in rows]


class Recorder:
    """Makes one attempt's steps into changes. It counts, so that storing one twice is harmless."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        counts = ("steps", "first_step", "events_bytes", "values_bytes")
        self._counts: dict[str, int] = {name: getattr(claim, name) for name in counts}

    def step(self, step: Step, **values: Any) -> Change:
        counts, events, value = self._counts, encoded(step.events), None
        counts["steps"] += 1
        if step.kind == CHECKPOINT:  # only the latest is of use
            values["checkpoint"] = step.value
        elif step.value is not None:
            counts["values_bytes"] += len(value := encoded(step.value))
        if step.kind != OUTPUT and step.events and isinstance(step.events[0], Snapshot):
            counts.update(first_step=counts["steps"], events_bytes=0)
        counts["events_bytes"] += len(events)
        row = {"turn_id": self._claim.id, "number": counts["steps"], "created_at": now()}
        row |= {"kind": step.kind, "name": step.name, "value": value, "events": events}
        insert = Insert(schema.steps, row, repeatable=True)
        return Change(values | counts, [insert, *self.usage(step.usage)])

    def usage(self, spent: Usage | None) -> list[Write]:
        if spent is None:
            return []
        claim = self._claim
        row = {"id": new_id(), "owner": claim.owner, "conversation_id": claim.conversation_id}
        row |= {"turn_id": claim.id, "agent_id": claim.agent_id}
        counts = msgspec.structs.asdict(spent)
        return [Insert(schema.usage, {**row, **counts, "created_at": now()}, repeatable=True)]


@lru_cache
def _fence(condition: sa.ColumnElement[bool], columns: tuple[str, ...]) -> sa.Update:
    values = {name: sa.bindparam(f"new_{name}", type_=_t[name].type) for name in columns}
    return turns.update().where(condition).values(values).returning(_t.owner)


def _write(
    db: sa.Connection, hold: Hold, condition: sa.ColumnElement[bool], change: Change
) -> bool:
    values = {"updated_at": now()} | change.values
    params = hold.params() | {f"new_{name}": value for name, value in values.items()}
    return bool(guarded.run(db, _fence(condition, tuple(values)), params, change.writes))


def save(db: sa.Connection, hold: Hold, change: Change) -> bool:
    """False if superseded."""
    return _write(db, hold, _HELD, change)


def release(db: sa.Connection, /, hold: Hold, change: Change, **values: Any) -> bool:
    """Let go of the turn, so that the next claim does not count a crash."""
    released = change.values | {"holder": None, "status": "queued"} | values
    return save(db, hold, Change(released, change.writes))


def commit(
    db: sa.Connection,
    hold: Hold,
    outcome: Outcome,
    parts: list[Part],
    cursor: str | None,
    usage: Sequence[Write] = (),
    *,
    notify: bool,
) -> Committed | None:
    """End the turn. None if superseded."""
    time = now()
    values = {
        "status": status_of(outcome),
        "stop_reason": outcome.stop_reason,
        "error_message": outcome.error_message if isinstance(outcome, Error) else None,
        "usage": outcome.usage,
        "cursor": cursor,
        "runnable": False,
        "behind": None,
        "updated_at": time,
        "ended_at": time,
    }
    if isinstance(outcome, Done):  # any other turn may be retried from its checkpoint
        values["checkpoint"] = None
    message = Update(schema.messages, {"id": hold.turn_id, **messages.content(parts, time)})
    change = Change(values, [message, *usage])
    was_asking = any(isinstance(part, ToolPart) and part.approval for part in parts)
    is_plain = not (notify or was_asking or attachments.stored_in(parts))
    if is_plain and _write(db, hold, _MINE_ALONE, change):
        return Committed()

    with transaction(db):
        conversations.lock_even_if_deleted(db, outcome.session_id)
        turn = db.execute(sa.select(_t.owner, _t.behind).where(_MINE), hold.params()).first()
        if turn is None or not _write(db, hold, _MINE, change):
            return None
        attachments.attach(db, turn.owner, hold.turn_id, parts)
        if was_asking:
            _i = schema.inputs.c
            still_open = _i.turn_id == hold.turn_id, _i.closed_at.is_(None)
            db.execute(schema.inputs.update().where(*still_open).values(closed_at=time))
        if notify:
            outbox.add(db, hold.turn_id, "turn.ended")
        return Committed(line.leave(db, turn.owner, hold.turn_id, turn.behind))
