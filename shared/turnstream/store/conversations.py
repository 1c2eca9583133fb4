"""An owner's conversations. Someone else's, or a deleted one, looks like an unknown id."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa

from turnstream.errors import Refusal
from turnstream.protocol.message import Conversation, new_id
from turnstream.store import prepared
from turnstream.store.schema import conversations, now

TITLE_CHARS = 80

_c = conversations.c
_COLUMNS = [_c[name] for name in Conversation.__struct_fields__]
_OWNED = sa.and_(
    _c.id == sa.bindparam("wanted"), _c.owner == sa.bindparam("asker"), _c.deleted_at.is_(None)
)
_INSERT = conversations.insert()
_GET = sa.select(*_COLUMNS).where(_OWNED)
_EXTEND = (
    conversations.update()
    .where(_OWNED)
    .values(
        last_position=_c.last_position + sa.bindparam("count"),
        title=sa.func.coalesce(_c.title, sa.bindparam("title", type_=_c.title.type)),
        folded_title=sa.func.coalesce(
            _c.folded_title, sa.bindparam("folded_title", type_=_c.title.type)
        ),
    )
    .returning(_c.last_position, _c.agent_id)
)


def not_found(conversation_id: str) -> Refusal:
    return Refusal(404, "session_not_found", sessionId=conversation_id)


def title_from(text: str) -> str | None:
    return " ".join(text.lstrip()[: 4 * TITLE_CHARS].split())[:TITLE_CHARS].rstrip() or None


def _titled(title: str | None) -> dict[str, str | None]:
    return {"title": title or None, "folded_title": title.casefold() if title else None}


def new_row(
    owner: str,
    *,
    title: str | None = None,
    agent_id: str | None = None,
    alias: str | None = None,
    last_position: int = 0,
) -> dict[str, Any]:
    """The columns of a new conversation, for whoever inserts it."""
    time = now()
    values = {"id": new_id(), "agent_id": agent_id, "created_at": time, "updated_at": time}
    private = {"owner": owner, "alias": alias, "last_position": last_position}
    return values | private | _titled(title)


def create(db: sa.Connection, /, owner: str, **values: Any) -> Conversation:
    """Takes the keywords of `new_row`."""
    row = new_row(owner, **values)
    db.execute(_INSERT, row)
    return Conversation(**{name: row[name] for name in Conversation.__struct_fields__ & row.keys()})


def get(db: sa.Connection, owner: str, conversation_id: str) -> Conversation:
    row = db.execute(_GET, {"wanted": conversation_id, "asker": owner}).first()
    if row is None:
        raise not_found(conversation_id)
    return Conversation(**row._mapping)


def page(
    db: sa.Connection,
    owner: str,
    *,
    limit: int,
    before: tuple[datetime, str] | None = None,
    search: str = "",
    agent_id: str | None = None,
    archived: bool = False,
    pinned: bool = False,
) -> list[Conversation]:
    query = sa.select(*_COLUMNS).where(_c.owner == owner, _c.deleted_at.is_(None))
    query = query.where(_c.archived_at.is_not(None) if archived else _c.archived_at.is_(None))
    if before:
        query = query.where(sa.tuple_(_c.updated_at, _c.id) < before)
    for word in search.casefold().split():
        query = query.where(_c.folded_title.contains(word, autoescape=True))
    if agent_id:
        query = query.where(_c.agent_id == agent_id)
    if pinned:
        query = query.where(_c.pinned_at.is_not(None))
    rows = db.execute(query.order_by(_c.updated_at.desc(), _c.id.desc()).limit(limit))
    return [Conversation(**row._mapping) for row in rows]


def change(db: sa.Connection, /, owner: str, conversation_id: str, **values: Any) -> Conversation:
    if "title" in values:
        values |= _titled(values["title"])
    if not values:
        return get(db, owner, conversation_id)
    statement = conversations.update().where(_OWNED).values(values).returning(*_COLUMNS)
    row = db.execute(statement, {"wanted": conversation_id, "asker": owner}).first()
    if row is None:
        raise not_found(conversation_id)
    return Conversation(**row._mapping)


def extend(
    db: sa.Connection, owner: str, conversation_id: str, count: int = 0, title: str | None = None
) -> tuple[int, str | None]:
    """Lock the conversation, note the activity and reserve `count` positions.

    Every change to its messages starts here. Returns the last position reserved and its agent.
    """
    values = {"wanted": conversation_id, "asker": owner, "count": count, "updated_at": now()}
    row = prepared.first(db, _EXTEND, values | _titled(title))
    if row is None:
        raise not_found(conversation_id)
    last_position, agent_id = row
    return last_position, agent_id
