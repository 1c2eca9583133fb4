"""Reading all that an owner has."""

import itertools
from typing import Any

import msgspec
import sqlalchemy as sa

from turnstream.protocol.message import Conversation
from turnstream.store import calls
from turnstream.store.rows import COLUMNS, Row
from turnstream.store.schema import ByteSize, conversations, messages, tool_calls

BATCH = 50
BATCH_BYTES = 8 * 2**20
"""A batch of messages ends with the one that passes this, since any can hold megabytes of files."""

_c, _m, _t = conversations.c, messages.c, tool_calls.c
_RESULTS = sa.select(sa.func.sum(ByteSize(_t.result))).where(_t.turn_id == _m.id).scalar_subquery()
_SIZE = (
    ByteSize(_m.parts) + sa.func.coalesce(ByteSize(_m.request), 0) + sa.func.coalesce(_RESULTS, 0)
)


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
    """A batch by position, with what viewers never see: requests and whole tool results."""
    later = sa.select().where(_m.conversation_id == conversation_id, _m.position > after)
    later = later.order_by(_m.position)
    totals = itertools.accumulate(db.scalars(later.add_columns(_SIZE).limit(BATCH)).all())
    count = min(1 + sum(total < BATCH_BYTES for total in totals), BATCH)
    found = db.execute(later.add_columns(_m.request, _m.checkpoint, *COLUMNS).limit(count))
    rows = [(Row(*values), request or {}, checkpoint) for request, checkpoint, *values in found]
    tool_calls = calls.of_turns(db, [row.id for row, _, _ in rows])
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
