"""Reading all that an owner has."""

import itertools
from typing import Any

import msgspec
import sqlalchemy as sa

from turnstream.protocol.message import Conversation
from turnstream.store import steps
from turnstream.store.columns import ByteSize
from turnstream.store.rows import SELECT, all_rows
from turnstream.store.schema import conversations, messages, turns

BATCH = 50
BATCH_BYTES = 8 * 2**20
"""A batch of messages ends with the one that passes this."""

_c, _m, _t = conversations.c, messages.c, turns.c
_OF_TURN = ByteSize(_t.request) + _t.events_bytes + _t.values_bytes
_SIZE = _m.parts_bytes + sa.func.coalesce(_OF_TURN, 0)


def conversation_records(db: sa.Connection, owner: str, after: str) -> list[dict[str, Any]]:
    """A batch in the order of their ids, with deleted ones that have not been purged."""
    query = conversations.select().where(_c.owner == owner, _c.id > after).order_by(_c.id)
    return [
        _record(
            "conversation",
            msgspec.convert(row, Conversation, from_attributes=True),
            alias=row.alias,
            deletedAt=row.deleted_at,
        )
        for row in db.execute(query.limit(BATCH))
    ]


def message_records(db: sa.Connection, conversation_id: str, after: int) -> list[dict[str, Any]]:
    """A batch of every branch's, with what viewers never see: requests and whole tool results."""
    later = SELECT.where(_m.conversation_id == conversation_id, _m.position > after)
    later = later.order_by(_m.position)
    totals = itertools.accumulate(db.scalars(later.with_only_columns(_SIZE).limit(BATCH)).all())
    count = min(1 + sum(total < BATCH_BYTES for total in totals), BATCH)
    found = db.execute(later.add_columns(_t.request, _t.checkpoint).limit(count)).all()
    shown = all_rows(db, (values[:-2] for values in found))
    rows = [(row, own.request or {}, own.checkpoint) for row, own in zip(shown, found, strict=True)]
    tool_calls = steps.tool_calls(db, {row.id: row.parts for row in shown if row.steps})
    return [
        _record(
            "message",
            row.message(),
            position=row.position,
            alias=row.alias,
            context=request.get("context") or None,
            claims=request.get("claims") or None,
            notes=request.get("notes") or None,
            checkpoint=checkpoint,
            toolCalls=tool_calls.get(row.id),
        )
        for row, request, checkpoint in rows
    ]


def _record(kind: str, public: object, **private: Any) -> dict[str, Any]:
    present = {name: value for name, value in private.items() if value is not None}
    return {"type": kind, **msgspec.to_builtins(public), **msgspec.to_builtins(present)}
