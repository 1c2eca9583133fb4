"""What a turn waits for, and the answers that it gets."""

import enum
from collections.abc import Sequence

import sqlalchemy as sa

from turnstream.errors import Conflict, NotFound
from turnstream.store import backlog, messages, outbox, schema, turns
from turnstream.store.guarded import Insert
from turnstream.store.rows import Row
from turnstream.store.schema import inputs, now
from turnstream.store.steps import APPROVAL
from turnstream.store.turns import Change, Hold

_i, _t = inputs.c, schema.turns.c
_RESUME = schema.turns.update().values(status="queued", runnable=True)


class Waited(enum.Enum):
    WAITS = enum.auto()
    RUNS_AGAIN = enum.auto()
    """An answer or a stop came while the attempt was busy with another call."""
    SUPERSEDED = enum.auto()


def wait(
    db: sa.Connection, hold: Hold, change: Change, owner: str, call_ids: Sequence[str], notify: bool
) -> Waited:
    """Let go of the turn until its owner answers one of these approvals."""
    asked = {"turn_id": hold.turn_id, "kind": APPROVAL, "asked_of": owner, "created_at": now()}
    rows = [Insert(inputs, asked | {"name": id}, repeatable=True) for id in call_ids]
    asking = Change(change.values, [*change.writes, *rows])
    if not turns.release(db, hold, asking, status="waiting", runnable=False):
        return Waited.SUPERSEDED
    these = _i.turn_id == hold.turn_id, _i.kind == APPROVAL, _i.name.in_(call_ids)
    overtaken = sa.or_(sa.exists().where(*these, _i.answer.is_not(None)), _t.stopping)
    if db.execute(_RESUME.where(_t.id == hold.turn_id, overtaken)).rowcount:
        return Waited.RUNS_AGAIN
    if notify:
        outbox.add(db, hold.turn_id, "turn.waiting")
    return Waited.WAITS


def answer(
    db: sa.Connection, owner: str, turn_id: str, call_id: str, approved: bool, max_unfinished: int
) -> Row:
    """Record the owner's answer and make a waiting turn runnable. A repeat changes nothing."""
    state = sa.select(_t.status, _t.stopping, _t.stop_reason).where(_t.id == turn_id)
    turn = db.execute(state.with_for_update(key_share=True)).first()
    this = _i.turn_id == turn_id, _i.kind == APPROVAL, _i.name == call_id
    asked = db.execute(sa.select(_i.answer).where(*this)).first()
    if turn is None or asked is None:
        raise NotFound("approval_not_found")
    if asked.answer is None:
        if turn.stopping or turn.stop_reason:
            raise Conflict("turn_finished", "The turn ended before this call was answered.")
        answered = {"answer": {"approved": approved}, "answered_by": owner, "closed_at": now()}
        db.execute(inputs.update().where(*this).values(answered))
        if turn.status == "waiting":
            backlog.require_room_to_resume(db, owner, backlog.limit_from(max_unfinished))
            db.execute(_RESUME.where(_t.id == turn_id).values(updated_at=now()))
    elif asked.answer["approved"] != approved:
        raise Conflict("approval_answered", "This call has had the other answer.")
    return messages.get_turn(db, owner, turn_id)
