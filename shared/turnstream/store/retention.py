"""Finding and removing for good what has been deleted."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from turnstream.store import attachments, line, outbox
from turnstream.store.line import Unfinished
from turnstream.store.schema import UNFINISHED, conversations, messages, now, turns, usage

BATCH = 50

_c, _m, _t = conversations.c, messages.c, turns.c
_DELETED = sa.select(_c.id).where(_c.deleted_at.is_not(None)).limit(BATCH)


def purgeable(db: sa.Connection, deleted_before: datetime) -> list[str]:
    """A batch of deleted conversations in which no turn is still being stopped."""
    busy = sa.exists().where(UNFINISHED, _t.owner == _c.owner, _t.conversation_id == _c.id)
    return list(db.scalars(_DELETED.where(_c.deleted_at <= deleted_before, ~busy)))


def deleted_of(db: sa.Connection, owner: str) -> list[str]:
    """A batch of an owner's deleted conversations."""
    return list(db.scalars(_DELETED.where(_c.owner == owner)))


def _messages_in(conversation_ids: Sequence[str]) -> sa.Select[str]:
    return sa.select(_m.id).where(_m.conversation_id.in_(conversation_ids))


def _turns_in(conversation_ids: Sequence[str]) -> sa.Select[str]:
    return _messages_in(conversation_ids).join(turns)


def turn_ids(db: sa.Connection, conversation_ids: Sequence[str]) -> list[str]:
    return list(db.scalars(_turns_in(conversation_ids)))


def remove(db: sa.Connection, conversation_ids: Sequence[str]) -> None:
    """Their messages, turns and steps follow by cascade."""
    attachments.release(db, _messages_in(conversation_ids))
    outbox.remove_of_turns(db, _turns_in(conversation_ids))
    db.execute(conversations.delete().where(_c.id.in_(conversation_ids)))


def delete_all(db: sa.Connection, owner: str) -> tuple[int, list[Unfinished]]:
    """Delete an owner's conversations. Returns their number and the turns to be stopped."""
    deleted = {"deleted_at": sa.func.coalesce(_c.deleted_at, sa.literal(now(), _c.deleted_at.type))}
    hide = conversations.update().where(_c.owner == owner).values(alias=None, **deleted)
    count = db.execute(hide).rowcount
    return count, line.stop_owners(db, owner)


def remove_unattached(db: sa.Connection, owner: str) -> None:
    """What an owner has that belongs to no conversation."""
    outbox.remove_of_owner(db, owner)
    db.execute(usage.delete().where(usage.c.owner == owner))
