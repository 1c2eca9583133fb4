"""Reading, adding, editing and removing messages."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from turnstream.errors import NotFound
from turnstream.protocol.message import Conversation, Message, Role, Status, new_id
from turnstream.protocol.parts import Part, text_of, with_text
from turnstream.store import (
    attachments,
    conversations,
    guarded,
    line,
    prepared,
    schema,
    steps,
    tree,
)
from turnstream.store.columns import encoded
from turnstream.store.guarded import Insert, Update
from turnstream.store.line import Unfinished
from turnstream.store.rows import SELECT, SELECT_OUTLINE, Row, all_rows, first_row
from turnstream.store.schema import NOT_ENDED, messages, now, turns

PAGE_BYTES = 4 * 2**20
"""A page ends with the message whose parts take it past this."""
REMOVED_AT_ONCE = 2000
"""A statement can take only so many parameters."""

_m, _t, _c = messages.c, turns.c, schema.conversations.c
_BY_ID = SELECT.where(_m.id == sa.bindparam("id"))
_OUTLINE = SELECT_OUTLINE.where(_m.id == sa.bindparam("id"))
_IS_OWNED = _c.id == _m.conversation_id, _c.owner == sa.bindparam("owner"), _c.deleted_at.is_(None)
_OWNED, _OWNED_OUTLINE = _BY_ID.where(*_IS_OWNED), _OUTLINE.where(*_IS_OWNED)


def owned(db: sa.Connection, owner: str, message_id: str) -> Row | None:
    return first_row(db, prepared.rows(db, _OWNED, {"id": message_id, "owner": owner}))


def get_turn(db: sa.Connection, owner: str, turn_id: str) -> Row:
    return _turn(owned(db, owner, turn_id))


def get_turn_outline(db: sa.Connection, owner: str, turn_id: str) -> Row:
    return _turn(first_row(db, prepared.rows(db, _OWNED_OUTLINE, {"id": turn_id, "owner": owner})))


def _turn(row: Row | None) -> Row:
    if row is None or not row.is_turn:
        raise NotFound("turn_not_found")
    return row


def get_turn_with_notes(db: sa.Connection, owner: str, turn_id: str) -> tuple[Row, dict[str, Any]]:
    """Its outline, and what a wire format stored of its request."""
    turn = get_turn_outline(db, owner, turn_id)
    return turn, msgspec.json.decode(request_of(db, turn_id).get("notes", b"{}"))


def request_of(db: sa.Connection, turn_id: str) -> dict[str, msgspec.Raw]:
    """Each field as JSON text, since a `context` can take tens of megabytes once it is parsed."""
    text = db.scalar(sa.select(sa.type_coerce(_t.request, sa.Text)).where(_t.id == turn_id))
    return msgspec.json.decode(text or "{}", type=dict[str, msgspec.Raw])


def get(db: sa.Connection, owner: str, conversation_id: str, message_id: str) -> Row:
    row = owned(db, owner, message_id)
    if row is None or row.conversation_id != conversation_id:
        raise NotFound("Message not found")
    return row


def by_id(db: sa.Connection, message_id: str) -> Row | None:
    """For callers that have already checked the owner."""
    return first_row(db, prepared.rows(db, _BY_ID, {"id": message_id}))


def by_ids(db: sa.Connection, ids: Sequence[str]) -> list[Row]:
    """For callers that have already checked the owner."""
    return all_rows(db, db.execute(SELECT.where(_m.id.in_(ids))))


def outline(db: sa.Connection, message_id: str) -> Row | None:
    """For callers that have already checked the owner."""
    return first_row(db, prepared.rows(db, _OUTLINE, {"id": message_id}))


def outlines(db: sa.Connection, ids: Sequence[str]) -> list[Row]:
    """For callers that have already checked the owner."""
    return all_rows(db, db.execute(SELECT_OUTLINE.where(_m.id.in_(ids))))


def head_outline(db: sa.Connection, owner: str, conversation_id: str) -> Row | None:
    """The last message of the current branch."""
    head_id = conversations.get(db, owner, conversation_id).head_id
    return outline(db, head_id) if head_id else None


def progress(db: sa.Connection, ids: Sequence[str]) -> dict[str, tuple[Status, str]]:
    """The status and cursor of those turns that are still unfinished."""
    query = sa.select(_t.id, _t.status, _t.cursor).where(_t.id.in_(ids), NOT_ENDED)
    return {id: (status, cursor) for id, status, cursor in db.execute(query)}


def page(
    db: sa.Connection, owner: str, conversation_id: str, limit: int, before: int | None = None
) -> list[Row]:
    """The current branch, newest first, or the branch above the message at position `before`."""
    start = conversations.get(db, owner, conversation_id).head_id
    if before is not None:
        here = _m.conversation_id == conversation_id
        if last := db.execute(sa.select(_m.parent_id).where(here, _m.position == before)).first():
            start = last.parent_id
        else:  # it has been removed since
            start = tree.branch_down_to(db, conversation_id, start, before)[-1]
    return tree.page(db, start, limit, PAGE_BYTES)


def running_turn(db: sa.Connection, owner: str, conversation_id: str) -> Row | None:
    """The oldest unfinished turn's outline. One that is being stopped comes after any other."""
    conversations.get(db, owner, conversation_id)
    turn = min(line.unfinished(db, owner, conversation_id), key=lambda t: t.stopping, default=None)
    return turn and outline(db, turn.id)


def shown(db: sa.Connection, rows: Sequence[Row]) -> list[Message]:
    """Messages of one conversation as their owner sees them."""
    siblings = tree.siblings(db, rows)
    return [row.message(siblings.get(row.id)) for row in rows]


def content(parts: Sequence[Part], time: datetime) -> dict[str, Any]:
    """The columns that change with a message's parts."""
    json, files_bytes = encoded(parts), sum(f.size or 0 for f in attachments.stored_in(parts))
    return {"parts": json, "parts_bytes": len(json), "files_bytes": files_bytes, "updated_at": time}


def insertion(row: Row) -> Insert:
    """Call `attachments.attach` once it has landed."""
    own = ("id", "conversation_id", "parent_id", "position", "owner", "alias", "role", "agent_id")
    values = {name: getattr(row, name) for name in own} | {"created_at": row.created_at}
    status = {"status": None if row.is_turn else row.status}
    return Insert(
        messages, values | status | content([] if row.is_turn else row.parts, row.created_at)
    )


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
    """At the end of the current branch."""
    here, time = conversations.lock(db, owner, conversation_id), now()
    values = (new_id(), here.id, here.last_position + 1, owner, role, parts, status, time, time)
    row = Row(*values, agent_id=agent_id, parent_id=here.head_id)
    title = conversations.title_from(text_of(parts))
    moved = conversations.active(here, title, head_id=row.id, last_position=row.position)
    guarded.apply(db, [insertion(row), moved])
    return row


def replace_text(db: sa.Connection, row: Row, text: str) -> Row:
    """Edit a finished message. Its log no longer leads to its parts, so it loses its cursor."""
    here, time = conversations.lock(db, row.owner, row.conversation_id), now()
    parts = with_text(get(db, row.owner, here.id, row.id).parts, text)
    forgotten = dict.fromkeys(("cursor", "holder", "checkpoint"))
    turn = Update(turns, {"id": row.id, "updated_at": time, **forgotten})
    message = Update(messages, {"id": row.id, **content(parts, time)})
    guarded.apply(db, [turn, message, conversations.active(here)])
    steps.forget_events(db, row.id)
    return get(db, row.owner, here.id, row.id)


def change_conversation(
    db: sa.Connection, /, owner: str, conversation_id: str, **values: Any
) -> Conversation:
    """A `head_id` among the values makes current the newest branch through that message."""
    if "head_id" in values:
        conversations.lock(db, owner, conversation_id)
        if not _has(db, conversation_id, values["head_id"]):
            raise NotFound(
                "message_not_found", "`headId` must name a message of this conversation."
            )
        values["head_id"] = tree.newest_through(db, conversation_id, values["head_id"])
    return conversations.change(db, owner, conversation_id, **values)


def _has(db: sa.Connection, conversation_id: str, message_id: str | None) -> bool:
    named = sa.select(_m.id).where(_m.conversation_id == conversation_id, _m.id == message_id)
    return db.scalar(named) is not None


def stop_turns(
    db: sa.Connection, owner: str, conversation_id: str, after: str | None = None
) -> list[Unfinished]:
    """Record a stop on the conversation's unfinished turns, or on those after a message."""
    conversations.lock(db, owner, conversation_id)
    later = tree.descendants(db, conversation_id, after) if after else None
    return line.stop_all(db, owner, conversation_id, later)


class Removed(NamedTuple):
    turn_ids: Sequence[str] = ()
    unfinished: Sequence[Unfinished] = ()
    """Those of the turns that had not ended."""


def remove_after(db: sa.Connection, owner: str, conversation_id: str, message_id: str) -> Removed:
    """Remove what comes after a message, on every branch through it."""
    here = conversations.lock(db, owner, conversation_id)
    if not _has(db, here.id, message_id):
        return Removed()
    later, turn_ids = tree.descendants(db, here.id, message_id), list[str]()
    stopped = line.stop_all(db, owner, here.id, later)
    for start in range(0, len(later), REMOVED_AT_ONCE):
        these = _m.id.in_(later[start : start + REMOVED_AT_ONCE])
        attachments.release(db, sa.select(_m.id).where(these))
        gone = db.execute(messages.delete().where(these).returning(_m.id, _m.status))
        turn_ids += [id for id, own_status in gone if own_status is None]
    line.close_gaps(db, owner, here.id, stopped)
    head = message_id if here.head_id in later else here.head_id
    guarded.apply(db, [conversations.active(here, head_id=head)])
    return Removed(turn_ids, stopped)


def delete_conversation(db: sa.Connection, owner: str, conversation_id: str) -> list[Unfinished]:
    """Returns the turns that must now be stopped."""
    conversations.change(db, owner, conversation_id, deleted_at=now(), alias=None)
    return line.stop_all(db, owner, conversation_id)
