"""A turn's row from claim to commit.

A claim writes a random `holder` on the row, and every later write names it. So a superseded
attempt changes nothing, and a write whose reply was lost can be repeated.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from turnstream.protocol.events import Error, Outcome, Usage
from turnstream.protocol.jobs import Job
from turnstream.protocol.message import Status, age_s, status_of
from turnstream.protocol.parts import Part
from turnstream.store import outbox, prepared
from turnstream.store.rows import COLUMNS, Row, first_row
from turnstream.store.schema import NOT_ENDED, UNFINISHED, messages, now


class Claim(msgspec.Struct, frozen=True):
    id: str
    conversation_id: str
    position: int
    owner: str
    parts: list[Part]
    usage: Usage | None
    request: dict[str, Any]
    checkpoint: Any
    attempt: int
    crashes: int
    spent_s: float
    stop: str | None
    created_at: datetime
    only_prompt: list[Part] | None
    """The prompt, if nothing else comes before this turn. That saves reading the history."""

    @property
    def is_first(self) -> bool:
        """Whether no worker has begun the turn. One that did has crashed or recorded its time."""
        return not (self.crashes or self.spent_s)


class Hold(NamedTuple):
    turn_id: str
    holder: str

    def params(self) -> dict[str, str]:
        return {"turn": self.turn_id, "me": self.holder}


_m, _earlier = messages.c, messages.alias("earlier").c
_THIS = _m.id == sa.bindparam("turn")
_ME: sa.BindParameter[str] = sa.bindparam("me", type_=sa.Text)
_HELD = sa.and_(_THIS, _m.holder == _ME, _m.unfinished)
_ONE, _ZERO = sa.literal_column("1", sa.Integer), sa.literal_column("0", sa.Integer)
_CRASHES = _m.crashes + sa.case((_m.holder != _ME, _ONE), else_=_ZERO)
# Restoring the database winds its count of attempts back, while Redis and clients keep entry ids
# that were made since. A number that is never below the turn's age in seconds repeats none of them.
_AGE_S = sa.bindparam("age_s", type_=sa.Integer)
_NEXT_ATTEMPT = sa.case((_m.attempt < _AGE_S, _AGE_S), else_=_m.attempt + _ONE)
_IS_FIRST = ~sa.exists().where(
    _earlier.unfinished == sa.true(),
    _earlier.owner == _m.owner,
    _earlier.conversation_id == _m.conversation_id,
    _earlier.position < _m.position,
)
_RUNNABLE = sa.or_(_m.stop.is_not(None), sa.and_(_m.status != "waiting", _IS_FIRST))
# Spelled out, because SQLAlchemy drops table names from a RETURNING clause on SQLite.
_ONLY_PROMPT = sa.literal_column(
    "(SELECT first.parts FROM turnstream_messages AS first WHERE turnstream_messages.position = 2"
    " AND first.conversation_id = turnstream_messages.conversation_id AND first.position = 1)",
    _m.parts.type,
)

_CLAIM = (
    messages.update()
    .where(_THIS, NOT_ENDED, _RUNNABLE)
    .where(sa.or_(_m.stop.is_not(None), sa.bindparam("too_many") > _CRASHES))
    .values(status="streaming", holder=_ME, attempt=_NEXT_ATTEMPT, crashes=_CRASHES)
    .returning(*(_m[name] for name in Claim.__struct_fields__[:-1]), _ONLY_PROMPT)
)
# A streaming turn is runnable anyway. Saying so first saves a subquery for each.
_ALL_RUNNABLE = sa.select(
    _m.agent_id, _m.id, _m.owner, _m.holder.is_not(None), _m.stop.is_not(None)
).where(UNFINISHED, sa.or_(_m.status == "streaming", _RUNNABLE))
_SAVE = messages.update().where(_HELD).returning(_m.attempt, _m.stop)
_COMMIT = messages.update().where(_THIS, _m.holder == _ME).returning(_m.owner, _m.followed)


def _age(hold: Hold) -> dict[str, int]:
    return {"age_s": max(0, int(age_s(hold.turn_id)))}


def claim(db: sa.Connection, hold: Hold, too_many_crashes: int) -> Claim | None:
    """Take a runnable turn. Finding another holder on it counts as a crash."""
    values = hold.params() | _age(hold) | {"too_many": too_many_crashes, "updated_at": now()}
    row = prepared.first(db, _CLAIM, values)
    return None if row is None else Claim(*row)


def crashes(db: sa.Connection, turn_id: str) -> int | None:
    """A runnable turn's crashes, with the one that a claim would count for its present holder."""
    query = sa.select(_m.crashes, _m.holder).where(_m.id == turn_id, NOT_ENDED, _RUNNABLE)
    row = db.execute(query).first()
    return None if row is None else int(row.crashes) + (row.holder is not None)


def seize(db: sa.Connection, hold: Hold) -> Row | None:
    """Take an unfinished turn from whoever has it, in order to end it."""
    statement = messages.update().where(_THIS, _m.unfinished).values(holder=_ME)
    return first_row(db.execute(statement.returning(*COLUMNS), hold.params()))


def renumber(db: sa.Connection, hold: Hold) -> tuple[int, bool] | None:
    """A new attempt number and whether a stop is recorded, or None if superseded."""
    row = db.execute(_SAVE.values(attempt=_NEXT_ATTEMPT), hold.params() | _age(hold)).first()
    return None if row is None else (row.attempt, row.stop is not None)


def still_held(db: sa.Connection, turn_ids: Sequence[str]) -> dict[Hold, bool]:
    """The present hold on each of these turns, and whether a stop is recorded."""
    query = sa.select(_m.id, _m.holder, _m.stop).where(_m.id.in_(turn_ids), NOT_ENDED)
    return {Hold(id, holder): stop is not None for id, holder, stop in db.execute(query)}


def save(db: sa.Connection, /, hold: Hold, **values: Any) -> bool:
    return bool(prepared.first(db, _SAVE, hold.params() | values | {"updated_at": now()}))


def release(db: sa.Connection, /, hold: Hold, status: Status, **values: Any) -> bool:
    """Let go of the turn, so that the next claim does not count a crash."""
    return save(db, hold, holder=None, status=status, **values)


def commit(
    db: sa.Connection,
    hold: Hold,
    outcome: Outcome,
    parts: list[Part],
    cursor: str | None,
    *,
    notify: bool,
) -> tuple[bool, Job | None]:
    """End the turn. Returns whether this holder could, and the conversation's next job."""
    status = status_of(outcome)
    values = {
        "unfinished": False,
        "status": status,
        "parts": parts,
        "cursor": cursor,
        "checkpoint": None,
        "stop_reason": outcome.stop_reason,
        "error_message": outcome.error_message if isinstance(outcome, Error) else None,
        "usage": outcome.usage,
        "updated_at": now(),
    }
    row = prepared.first(db, _COMMIT, hold.params() | values)
    if row is None:
        return False, None
    if notify:
        outbox.add(db, hold.turn_id, "turn.ended")
    owner, followed = row
    return True, _next_job(db, owner, outcome.session_id) if followed else None


def _next_job(db: sa.Connection, owner: str, conversation_id: str) -> Job | None:
    query = sa.select(_m.agent_id, _m.id, _m.status).where(
        UNFINISHED, _m.owner == owner, _m.conversation_id == conversation_id
    )
    row = db.execute(query.order_by(_m.position).limit(1)).first()
    return Job.of(row.agent_id, row.id, owner) if row and row.status == "queued" else None


def runnable(db: sa.Connection) -> list[tuple[Job, bool, bool]]:
    """Each turn that should have a job, whether it has a holder, and whether it must stop."""
    rows = prepared.rows(db, _ALL_RUNNABLE, {})
    return [(Job.of(*job), bool(held), bool(stop)) for *job, held, stop in rows]
