"""An owner's conversations. Someone else's, or a deleted one, looks like an unknown id."""

from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from turnstream.errors import NotFound
from turnstream.protocol.message import Conversation, new_id
from turnstream.store import prepared
from turnstream.store.guarded import Update
from turnstream.store.schema import conversations, now

TITLE_CHARS = 80


class Locked(NamedTuple):
    """A conversation whose messages nobody else can change until the transaction ends."""

    id: str
    title: str | None = None
    agent_id: str | None = None
    first_agent_id: str | None = None
    head_id: str | None = None
    last_position: int = 0


_c = conversations.c
_COLUMNS = [_c[name] for name in Conversation.__struct_fields__]
_WANTED = sa.bindparam("wanted", type_=_c.id.type)
_VISIBLE = sa.and_(_c.owner == sa.bindparam("asker"), _c.deleted_at.is_(None))
_OWNED = sa.and_(_c.id == _WANTED, _VISIBLE)
_NAMED = sa.and_(sa.or_(_c.alias == _WANTED, _c.id == _WANTED), _VISIBLE)
_GET = sa.select(*_COLUMNS).where(_OWNED)
_FIND = sa.select(_c.id).where(_NAMED)
_LOCKING = sa.select(*(_c[name] for name in Locked._fields)).with_for_update(key_share=True)
_LOCK, _LOCK_NAMED = _LOCKING.where(_OWNED), _LOCKING.where(_NAMED)
_LOCK_ANY = _LOCKING.where(_c.id == _WANTED)


def not_found(conversation_id: str) -> NotFound:
    return NotFound("session_not_found", sessionId=conversation_id)


def title_from(text: str) -> str | None:
    return " ".join(text.lstrip()[: 4 * TITLE_CHARS].split())[:TITLE_CHARS].rstrip() or None


def _titled(title: str | None) -> dict[str, str | None]:
    return {"title": title or None, "folded_title": title.casefold() if title else None}


def new_row(
    owner: str, *, title: str | None = None, agent_id: str | None = None, alias: str | None = None
) -> dict[str, Any]:
    """The columns of a new conversation, for whoever inserts it."""
    time = now()
    values = {"id": new_id(), "agent_id": agent_id, "created_at": time, "updated_at": time}
    return values | {"owner": owner, "alias": alias, "last_position": 0} | _titled(title)


def create(db: sa.Connection, /, owner: str, **values: Any) -> Conversation:
    """Takes the keywords of `new_row`."""
    row = new_row(owner, **values)
    db.execute(conversations.insert(), row)
    return Conversation(**{name: row[name] for name in Conversation.__struct_fields__ & row.keys()})


def get(db: sa.Connection, owner: str, conversation_id: str) -> Conversation:
    row = db.execute(_GET, {"wanted": conversation_id, "asker": owner}).first()
    if row is None:
        raise not_found(conversation_id)
    return Conversation(**row._mapping)


def find(db: sa.Connection, owner: str, name: str) -> str | None:
    """The id of the conversation with this alias or id."""
    found: str | None = db.scalar(_FIND, {"asker": owner, "wanted": name})
    return found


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


def lock(db: sa.Connection, owner: str, conversation_id: str) -> Locked:
    """Every change to a conversation's messages, or to the order of its turns, starts here."""
    row = prepared.first(db, _LOCK, {"wanted": conversation_id, "asker": owner})
    if row is None:
        raise not_found(conversation_id)
    return Locked(*row)


def lock_named(db: sa.Connection, owner: str, name: str) -> Locked | None:
    """The conversation with this alias or id."""
    row = prepared.first(db, _LOCK_NAMED, {"wanted": name, "asker": owner})
    return None if row is None else Locked(*row)


def lock_even_if_deleted(db: sa.Connection, conversation_id: str) -> None:
    prepared.first(db, _LOCK_ANY, {"wanted": conversation_id})


def active(here: Locked, title: str | None = None, **values: Any) -> Update:
    """Note activity, with these new values. An untitled conversation takes the title."""
    titled = _titled(title) if title and not here.title else {}
    return Update(conversations, {"id": here.id, "updated_at": now(), **titled, **values})
