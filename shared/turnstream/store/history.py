"""The messages that come before a turn."""

import sqlalchemy as sa

from turnstream.protocol.history import HistoryMessage, ToolCall
from turnstream.protocol.parts import ToolPart
from turnstream.store import calls, prepared
from turnstream.store.attempts import Claim
from turnstream.store.schema import ByteSize, messages

MAX_BYTES = 64 * 2**20
"""Older messages are left out past this, since any message can hold megabytes of files."""


_m = messages.c
_SIZE = ByteSize(_m.parts)
_LATER_BYTES = sa.func.sum(_SIZE).over(order_by=_m.position.desc(), rows=(None, 0)) - _SIZE
_latest = (
    sa.select(_m.id, _m.role, _m.parts, _m.position, _LATER_BYTES.label("later_bytes"))
    .where(_m.conversation_id == sa.bindparam("here"), _m.position < sa.bindparam("before"))
    .order_by(_m.position.desc())
    .limit(sa.bindparam("count"))
    .subquery()
).c
_EARLIER = (
    sa.select(_latest.id, _latest.role, _latest.parts)
    .where(_latest.later_bytes < sa.bindparam("bytes"))
    .order_by(_latest.position.desc())
)


def read(
    db: sa.Connection, claim: Claim, count: int
) -> tuple[list[HistoryMessage], dict[str, ToolCall]]:
    """The latest messages before a turn, oldest first, and the turn's own tool calls."""
    where = {"here": claim.conversation_id, "before": claim.position, "count": count}
    rows = prepared.rows(db, _EARLIER, where | {"bytes": MAX_BYTES})
    replies = [*rows, (claim.id, "assistant", claim.parts)]
    with_tools = [id for id, _, parts in replies if ToolPart in map(type, parts)]
    records = calls.of_turns(db, with_tools)
    history = [HistoryMessage(role, parts, records[id]) for id, role, parts in rows if parts]
    return history[::-1], records[claim.id]
