"""Going on from any earlier turn, for clients that name a turn and not a conversation."""

from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from turnstream.errors import Refusal
from turnstream.protocol.message import new_id
from turnstream.store import conversations, messages, schema
from turnstream.store.rows import Row
from turnstream.store.submit import Submission

_m, _t = schema.messages.c, schema.tool_calls.c
_COPIED = ("position", "owner", "role", "status", "agent_id", "created_at", "updated_at")


def turn_with_notes(db: sa.Connection, owner: str, turn_id: str) -> tuple[Row, dict[str, Any]]:
    turn = messages.get_turn(db, owner, turn_id)
    request = db.scalar(sa.select(_m.request).where(_m.id == turn_id)) or {}
    return turn, request.get("notes", {})


def after(db: sa.Connection, submission: Submission, *, turn_id: str, depth: int) -> Submission:
    """Place a submission after a turn.

    If its conversation has moved on, that is in a new one, with a copy of `depth` messages.
    """
    turn = messages.get_turn(db, submission.owner, turn_id)
    if turn.unfinished and not turn.stop:
        raise Refusal(409, "turn_in_progress", turnId=turn.id)
    conversations.extend(db, submission.owner, turn.conversation_id)
    submission = replace(submission, agent_id=submission.agent_id or turn.agent_id)
    if messages.page(db, submission.owner, turn.conversation_id, 1)[0].id == turn.id:
        return replace(submission, conversation_id=turn.conversation_id)
    for other in messages.unfinished(db, submission.owner, turn.conversation_id):
        if other.position <= turn.position:  # its row does not have its text yet
            raise Refusal(409, "turn_in_progress", turnId=other.id)
    return replace(submission, conversation_id=_copy(db, turn, depth))


def _copy(db: sa.Connection, turn: Row, depth: int) -> str:
    title = conversations.get(db, turn.owner, turn.conversation_id).title
    branch = conversations.create(
        db, turn.owner, title=title, agent_id=turn.agent_id, last_position=turn.position
    ).id
    rows = messages.page(db, turn.owner, turn.conversation_id, max(depth, 1), turn.position + 1)
    ids = {row.id: new_id() for row in rows}
    copies = [
        {key: getattr(row, key) for key in _COPIED}
        | {"id": ids[row.id], "conversation_id": branch, "parts": row.stored_parts}
        for row in rows
    ]
    db.execute(schema.messages.insert(), copies)
    calls = db.execute(schema.tool_calls.select().where(_t.turn_id.in_(ids))).mappings()
    if call_copies := [{**call, "turn_id": ids[call["turn_id"]]} for call in calls]:
        db.execute(schema.tool_calls.insert(), call_copies)
    return branch
