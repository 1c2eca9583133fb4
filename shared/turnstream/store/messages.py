"""Reading, adding, editing and removing messages."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from turnstream.errors import Refusal
from turnstream.protocol.message import Role, Status, new_id
from turnstream.protocol.parts import Part, text_of, with_text
from turnstream.store import agent_choice, conversations, prepared, schema
from turnstream.store.rows import COLUMNS, Row, all_rows, first_row
from turnstream.store.schema import NOT_ENDED, UNFINISHED, messages, now

_m, _c = messages.c, schema.conversations.c
_BY_ID = sa.select(*COLUMNS).where(_m.id == sa.bindparam("id"))
_OWNED = (
    sa.select(*COLUMNS)
    .join(schema.conversations)
    .where(_m.id == sa.bindparam("id"), _c.owner == sa.bindparam("owner"), _c.deleted_at.is_(None))
)


def _owned(db: sa.Connection, owner: str, message_id: str) -> Row | None:
    return first_row(prepared.rows(db, _OWNED, {"id": message_id, "owner": owner}))


def get_turn(db: sa.Connection, owner: str, turn_id: str) -> Row:
    row = _owned(db, owner, turn_id)
    if row is None or not row.is_turn:
        raise Refusal(404, "turn_not_found")
    return row


def get(db: sa.Connection, owner: str, conversation_id: str, message_id: str) -> Row:
    row = _owned(db, owner, message_id)
    if row is None or row.conversation_id != conversation_id:
        raise Refusal(404, "Message not found")
    return row


def by_id(db: sa.Connection, message_id: str) -> Row | None:
    """For callers that have already checked the owner."""
    return first_row(prepared.rows(db, _BY_ID, {"id": message_id}))


def by_ids(db: sa.Connection, ids: Sequence[str]) -> list[Row]:
    """For callers that have already checked the owner."""
    return all_rows(db.execute(sa.select(*COLUMNS).where(_m.id.in_(ids))))


def progress(db: sa.Connection, ids: Sequence[str]) -> dict[str, tuple[Status, str]]:
    """The status and cursor of those turns that are still unfinished."""
    query = sa.select(_m.id, _m.status, _m.cursor).where(_m.id.in_(ids), NOT_ENDED)
    return {id: (status, cursor) for id, status, cursor in db.execute(query)}


def page(
    db: sa.Connection, owner: str, conversation_id: str, limit: int, before: int | None = None
) -> list[Row]:
    """Newest first."""
    conversations.get(db, owner, conversation_id)
    query = sa.select(*COLUMNS).where(_m.conversation_id == conversation_id)
    if before is not None:
        query = query.where(_m.position < before)
    return all_rows(db.execute(query.order_by(_m.position.desc()).limit(limit)))


def unfinished(db: sa.Connection, owner: str, conversation_id: str) -> list[Row]:
    """Oldest first."""
    conversations.get(db, owner, conversation_id)
    query = sa.select(*COLUMNS).where(_unfinished_in(owner, conversation_id))
    return all_rows(db.execute(query.order_by(_m.position)))


def _unfinished_in(owner: str, conversation_id: str) -> sa.ColumnElement[bool]:
    return sa.and_(UNFINISHED, _m.owner == owner, _m.conversation_id == conversation_id)


def add(
    db: sa.Connection,
    owner: str,
    conversation_id: str,
    role: Role,
    parts: list[Part],
    *,
    status: Status = "complete",
    agent_id: str | None = None,
) -> Row:
    title = conversations.title_from(text_of(parts))
    position, _ = conversations.extend(db, owner, conversation_id, 1, title)
    time = now()
    values = (new_id(), conversation_id, position, owner, role, parts, status, time, time)
    row = Row(*values, agent_id=agent_id)
    db.execute(messages.insert(), {column.name: getattr(row, column.name) for column in COLUMNS})
    return row


def replace_text(db: sa.Connection, row: Row, text: str) -> Row:
    """Edit a finished message. Its log no longer leads to its parts, so it loses its cursor."""
    conversations.extend(db, row.owner, row.conversation_id)
    parts = with_text(get(db, row.owner, row.conversation_id, row.id).stored_parts, text)
    values = {"parts": parts, "cursor": None, "holder": None, "updated_at": now()}
    statement = messages.update().where(_m.id == row.id).values(values)
    return Row(*db.execute(statement.returning(*COLUMNS)).one())


class Removed(NamedTuple):
    turn_ids: Sequence[str] = ()
    unfinished: Sequence[Row] = ()
    """Those of the turns that had not ended."""


def remove_after(db: sa.Connection, owner: str, conversation_id: str, message_id: str) -> Removed:
    named = sa.select(_m.position).where(_m.conversation_id == conversation_id, _m.id == message_id)
    conversations.get(db, owner, conversation_id)
    if db.scalar(named) is None:  # the lock would count as activity
        return Removed()
    conversations.extend(db, owner, conversation_id)
    position = db.scalar(named)  # it may have been removed before the lock was had
    return Removed() if position is None else remove_from(db, owner, conversation_id, position + 1)


def remove_from(db: sa.Connection, owner: str, conversation_id: str, position: int) -> Removed:
    """The caller holds the conversation's lock."""
    agent_choice.keep_before_removal(db, conversation_id, position)
    stopped = mark_stopped(db, owner, conversation_id, position)
    later = messages.delete().where(_m.conversation_id == conversation_id, _m.position >= position)
    gone = db.execute(later.returning(_m.id, _m.request_hash))
    return Removed([id for id, request_hash in gone if request_hash is not None], stopped)


def mark_stopped(db: sa.Connection, owner: str, conversation_id: str, start: int = 0) -> list[Row]:
    """Record a stop on the unfinished turns from a position on. Returns them, oldest first."""
    statement = (
        messages.update()
        .where(_unfinished_in(owner, conversation_id), _m.position >= start)
        .values(stop="asked")
    )
    rows = all_rows(db.execute(statement.returning(*COLUMNS)))
    return sorted(rows, key=lambda row: row.position)


def mark_turn_stopped(db: sa.Connection, turn_id: str) -> Row | None:
    """Record a stop on one turn, unless it has finished."""
    statement = messages.update().where(_m.id == turn_id, _m.unfinished).values(stop="asked")
    return first_row(db.execute(statement.returning(*COLUMNS)))


def delete_conversation(db: sa.Connection, owner: str, conversation_id: str) -> list[Row]:
    """Returns the turns that must now be stopped."""
    conversations.change(db, owner, conversation_id, deleted_at=now(), alias=None)
    return mark_stopped(db, owner, conversation_id)
