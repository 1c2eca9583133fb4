"""Tool calls: their records, and the wait for their approval."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from turnstream.errors import Refusal
from turnstream.protocol.history import ToolCall
from turnstream.protocol.parts import ToolPart
from turnstream.store import attempts, backlog, outbox, prepared
from turnstream.store.attempts import Hold
from turnstream.store.database import upsert
from turnstream.store.rows import COLUMNS, Row, first_row
from turnstream.store.schema import messages, now, tool_calls

_t, _m = tool_calls.c, messages.c


def of_turns(db: sa.Connection, turn_ids: Sequence[str]) -> dict[str, dict[str, ToolCall]]:
    calls: dict[str, dict[str, ToolCall]] = defaultdict(dict)
    if turn_ids:
        for row in db.execute(tool_calls.select().where(_t.turn_id.in_(turn_ids))):
            calls[row.turn_id][row.id] = ToolCall(row.started, row.approved, row.result, row.memo)
    return calls


def record(
    db: sa.Connection, /, hold: Hold, call_id: str, call: dict[str, Any], **progress: Any
) -> bool:
    """Store a call's news together with the turn's parts. False if superseded."""
    if not attempts.save(db, hold, **progress):
        return False
    statement = _recording(db.dialect, tuple(call))
    prepared.rows(db, statement, {"turn_id": hold.turn_id, "id": call_id, **call})
    return True


@lru_cache
def _recording(dialect: sa.Dialect, columns: tuple[str, ...]) -> sa.Insert:
    insert = upsert(dialect, tool_calls)
    news = {name: insert.excluded[name] for name in columns}
    return insert.on_conflict_do_update(index_elements=["turn_id", "id"], set_=news).returning(
        _t.id
    )


def wait(
    db: sa.Connection, /, hold: Hold, asked: list[str], *, notify: bool, **progress: Any
) -> tuple[bool, bool]:
    """Let go of the turn until its owner answers.

    Returns whether this holder could, and whether the turn must run again at once.
    """
    if not attempts.release(db, hold, "waiting", **progress):
        return False, False
    # An answer or a stop may have come while this attempt was busy with another call.
    mine = _t.turn_id == hold.turn_id
    answered = sa.exists().where(mine, _t.id.in_(asked), _t.approved.is_not(None))
    overtaken = sa.or_(answered, _m.stop.is_not(None))
    again = messages.update().where(_m.id == hold.turn_id, overtaken).values(status="queued")
    if db.execute(again).rowcount:
        return True, True
    if notify:
        outbox.add(db, hold.turn_id, "turn.waiting")
    return True, False


def answer(
    db: sa.Connection, turn_id: str, call_id: str, approved: bool, max_unfinished: int
) -> Row:
    """Record the owner's answer and make a waiting turn runnable. A repeat changes nothing."""
    this = _m.id == turn_id
    turn = first_row(db.execute(sa.select(*COLUMNS).where(this).with_for_update()))
    asked = (p.id for p in (turn.parts if turn else ()) if isinstance(p, ToolPart) and p.approval)
    if turn is None or call_id not in asked:
        raise Refusal(404, "approval_not_found")
    call = sa.and_(_t.turn_id == turn_id, _t.id == call_id)
    earlier = db.scalar(sa.select(_t.approved).where(call))
    if earlier == approved:
        return turn
    if earlier is not None:
        raise Refusal(409, "approval_answered", "This call has had the other answer.")
    if turn.stop or not turn.unfinished:
        raise Refusal(409, "turn_finished", "The turn ended before this call was answered.")
    db.execute(tool_calls.update().where(call).values(approved=approved))
    if turn.status != "waiting":
        return turn
    backlog.require_room_to_resume(db, turn.owner, backlog.limit_from(max_unfinished))
    resume = messages.update().where(this).values(status="queued", updated_at=now())
    return Row(*db.execute(resume.returning(*COLUMNS)).one())
