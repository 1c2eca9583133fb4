"""Which messages have which stored files. A file that no message has is purged."""

from collections.abc import Sequence

import sqlalchemy as sa

from turnstream.protocol.parts import FilePart, Part
from turnstream.store.database import upsert
from turnstream.store.schema import attachments, files, now

_a, _f = attachments.c, files.c


def stored_in(parts: Sequence[Part]) -> list[FilePart]:
    return [part for part in parts if isinstance(part, FilePart) and part.id]


def attach(db: sa.Connection, owner: str, message_id: str, parts: Sequence[Part]) -> int:
    """Returns how many of the parts' files are gone, or were attached to this message before."""
    if not (ids := {part.id for part in stored_in(parts)}):
        return 0
    owned = sa.select(sa.literal(message_id), _f.id).where(_f.id.in_(ids), _f.owner == owner)
    owned = owned.with_for_update(read=True, key_share=True)  # waits for a purge that has begun
    insert = upsert(db.dialect, attachments).from_select([_a.message_id, _a.file_id], owned)
    return len(ids) - len(db.execute(insert.on_conflict_do_nothing().returning(_a.file_id)).all())


def release(db: sa.Connection, message_ids: sa.Select[str]) -> None:
    """Call this before removing these messages, so that the purge looks at their files."""
    theirs = sa.select(_a.file_id).where(_a.message_id.in_(message_ids))
    db.execute(files.update().where(_f.id.in_(theirs)).values(review_at=now()))
