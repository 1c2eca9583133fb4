"""Finding the outline of the turn that an earlier copy of a request started."""

from datetime import timedelta

import sqlalchemy as sa

from turnstream.store import conversations, prepared, schema
from turnstream.store.rows import SELECT_OUTLINE, Row, first_row
from turnstream.store.schema import NOT_ENDED, now

RESEND_DELAY = timedelta(seconds=15)
"""Longer than an SDK waits before it tries again."""
RECENT = 2000
"""How many conversations are searched, and how many messages of the most recent one."""

_c, _m, _t = schema.conversations.c, schema.messages.c, schema.turns.c
_child = schema.messages.alias("child").c
_BY_KEY = SELECT_OUTLINE.where(
    _t.owner == sa.bindparam("asker"), _t.idempotency_key == sa.bindparam("key")
)


def by_key(db: sa.Connection, owner: str, key: str) -> Row | None:
    row = first_row(db, prepared.rows(db, _BY_KEY, {"asker": owner, "key": key}))
    if row:
        conversations.get(db, owner, row.conversation_id)
    return row


def by_body(db: sa.Connection, owner: str, request_hash: str) -> Row | None:
    """The newest turn with this request that runs or has just ended, and that nothing follows.

    Requests that go on from one response side by side each end a branch. So the more recent a
    conversation is, the further back from its newest message this looks.
    """
    newest_first = _c.updated_at.desc()
    rank = sa.func.row_number().over(order_by=newest_first)
    recent = (
        sa.select(_c.id, (_c.last_position - RECENT // rank).label("floor"))
        .where(_c.owner == owner, _c.deleted_at.is_(None))
        .order_by(newest_first)
        .limit(RECENT)
        .subquery()
    ).c
    query = SELECT_OUTLINE.where(
        _m.conversation_id == recent.id,
        _m.position > recent.floor,
        _t.request_hash == request_hash,
        sa.or_(NOT_ENDED, _t.updated_at > now() - RESEND_DELAY),
        ~sa.exists().where(_child.conversation_id == recent.id, _child.parent_id == _m.id),
    )
    return first_row(db, db.execute(query.order_by(_m.created_at.desc()).limit(1)))
