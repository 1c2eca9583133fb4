"""Files' rows, and their bytes where no bucket holds them.

A file is purged once its `review_at` has passed and no message has it. The purge and `attach` both
lock the file's row, so a message either keeps the file or learns that it is gone.
"""

import secrets as random
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from turnstream.store.database import lock, upsert
from turnstream.store.schema import (
    attachments,
    conversations,
    file_chunks,
    files,
    messages,
    now,
    secrets,
)

HOLD = timedelta(hours=1)
"""How long the purge leaves alone a file that is being written, or is about to be attached."""
LEAST_CHARGE = 2**20
"""What a small file counts as among an owner's unsent ones, which bounds their number too."""
BATCH = 100
BATCH_BYTES = 128 * 2**20
REMOVED = "removed:"
"""A row whose id starts with this has no owner. It notes that the bucket has pieces to delete."""
LATE_WRITES = timedelta(minutes=1)
"""How long such a note stays, since a write that was given up may still reach the bucket."""


class StoredFile(NamedTuple):
    id: str
    owner: str
    media_type: str
    name: str | None = None
    size: int = 0
    digest: str | None = None
    in_bucket: bool = False


_f, _k, _a = files.c, file_chunks.c, attachments.c
_FILES = sa.select(*(_f[name] for name in StoredFile._fields))
_WHOLE = _FILES.where(_f.digest.is_not(None))
_UNATTACHED = ~sa.exists().where(_a.file_id == _f.id)
_IN_A_LIVE_CONVERSATION = sa.exists().where(
    _a.file_id == _f.id,
    messages.c.id == _a.message_id,
    conversations.c.id == messages.c.conversation_id,
    conversations.c.deleted_at.is_(None),
)
_IS_NOTE = _f.owner == ""


def _readable() -> sa.Select[*tuple[Any, ...]]:
    awaits_its_message = sa.and_(_UNATTACHED, _f.review_at > now())
    return _WHOLE.where(sa.or_(_IN_A_LIVE_CONVERSATION, awaits_its_message))


def _all(db: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[StoredFile]:
    return [StoredFile(*row) for row in db.execute(query)]


def begin(db: sa.Connection, file: StoredFile) -> None:
    db.execute(files.insert().values(**file._asdict(), created_at=now(), review_at=now() + HOLD))


def keep_writing(db: sa.Connection, file_id: str, size: int) -> bool:
    """False if the file has been removed meanwhile, as its owner's erasure does."""
    update = files.update().where(_f.id == file_id).values(size=size, review_at=now() + HOLD)
    return bool(db.execute(update).rowcount)


def unsent_bytes(db: sa.Connection, owner: str) -> int:
    """What the owner's files that are in no message count as, with those still being written."""
    charge = sa.case((_f.size < LEAST_CHARGE, LEAST_CHARGE), else_=_f.size)
    unsent = (_f.owner == owner, _f.review_at.is_not(None), _UNATTACHED)
    return int(db.scalar(sa.select(sa.func.sum(charge)).where(*unsent)) or 0)


def add_chunk(db: sa.Connection, file_id: str, start: int, data: bytes) -> None:
    db.execute(file_chunks.insert(), {"file_id": file_id, "start": start, "data": data})


def finish(db: sa.Connection, file: StoredFile, review_at: datetime) -> StoredFile | None:
    """None if the file has been removed meanwhile."""
    update = files.update().where(_f.id == file.id).values(**file._asdict(), review_at=review_at)
    return file if db.execute(update).rowcount else None


def finish_unless_stored(db: sa.Connection, file: StoredFile, by_name: bool) -> StoredFile | None:
    """In a transaction. Of several requests that store the same bytes, all get the first's file."""
    lock(db, f"file {file.owner} {file.digest}")
    return same_as(db, file, by_name) or finish(db, file, now() + HOLD)


def same_as(db: sa.Connection, file: StoredFile, by_name: bool) -> StoredFile | None:
    """The owner's oldest file with these bytes and this type. It is held for a message."""
    same = [_f.owner == file.owner, _f.digest == file.digest, _f.media_type == file.media_type]
    if by_name:
        same.append(_f.name == file.name)
    found = _held(db, _all(db, _readable().where(*same).order_by(_f.id).limit(1)))
    return found[0] if found else None


def for_a_message(db: sa.Connection, owner: str, ids: Collection[str]) -> list[StoredFile]:
    """Those that the owner may send. They are held for the message.

    One whose message has just been removed counts, since a client may edit by removing a message
    and sending it again.
    """
    usable = sa.or_(_IN_A_LIVE_CONVERSATION, _UNATTACHED)
    return _held(db, _all(db, _WHOLE.where(_f.owner == owner, _f.id.in_(ids), usable)))


def _held(db: sa.Connection, found: list[StoredFile]) -> list[StoredFile]:
    if found:
        until = now() + HOLD
        soon = (_f.id.in_([file.id for file in found]), _f.review_at < until)
        db.execute(files.update().where(*soon).values(review_at=until))
    return found


def relabel_if_unattached(db: sa.Connection, file: StoredFile) -> None:
    update = files.update().where(_f.id == file.id, _UNATTACHED)
    db.execute(update.values(media_type=file.media_type, name=file.name))


def readable(db: sa.Connection, file_id: str) -> StoredFile | None:
    return next(iter(_all(db, _readable().where(_f.id == file_id))), None)


def of_owner(db: sa.Connection, owner: str, ids: Collection[str]) -> list[StoredFile]:
    return _all(db, _WHOLE.where(_f.owner == owner, _f.id.in_(ids)))


def next_of_owner(db: sa.Connection, owner: str, after: str) -> list[StoredFile]:
    """A batch in the order of their ids."""
    return _all(db, _WHOLE.where(_f.owner == owner, _f.id > after).order_by(_f.id).limit(BATCH))


def read(db: sa.Connection, file_id: str, start: int, length: int) -> bytes | None:
    """Up to `length` bytes, from the one chunk that `start` is in."""
    offset = sa.cast(start - _k.start + 1, sa.Integer)
    query = sa.select(sa.func.substr(_k.data, offset, length, type_=sa.LargeBinary))
    query = query.where(_k.file_id == file_id, _k.start <= start)
    return db.scalar(query.order_by(_k.start.desc()).limit(1))


def remove(db: sa.Connection, gone: Sequence[StoredFile]) -> None:
    """In a transaction. Their chunks and attachments follow by cascade."""
    db.execute(files.delete().where(_f.id.in_([file.id for file in gone])))
    note = {"owner": "", "media_type": "", "in_bucket": True, "created_at": now()}
    note["review_at"] = now() + LATE_WRITES
    if notes := [note | {"id": REMOVED + file.id} for file in gone if file.in_bucket]:
        db.execute(upsert(db.dialect, files).on_conflict_do_nothing(), notes)


def remove_if_unattached(db: sa.Connection, owner: str, file_id: str) -> list[StoredFile]:
    """In a transaction. Returns the file if it has been removed."""
    locked = _all(db, _WHOLE.where(_f.owner == owner, _f.id == file_id).with_for_update())
    return _remove_unattached(db, locked)


def review(db: sa.Connection) -> list[StoredFile] | None:
    """In a transaction, remove or keep a batch of the files that are due.

    Returns those that were removed, or None if none was due.
    """
    due = _FILES.where(_f.review_at <= now(), ~_IS_NOTE).order_by(_f.review_at).limit(BATCH)
    if not (locked := _batch(_all(db, due.with_for_update(skip_locked=True)))):
        return None
    gone = _remove_unattached(db, locked)
    db.execute(files.update().where(_f.id.in_([file.id for file in locked])).values(review_at=None))
    return gone


def _remove_unattached(db: sa.Connection, locked: Sequence[StoredFile]) -> list[StoredFile]:
    # In a statement after the lock's, so that it sees an attachment that the lock waited for.
    gone = _all(db, _FILES.where(_f.id.in_([file.id for file in locked]), _UNATTACHED))
    remove(db, gone)
    return gone


def remove_some_of_owner(db: sa.Connection, owner: str) -> list[StoredFile]:
    """In a transaction."""
    gone = _batch(_all(db, _FILES.where(_f.owner == owner, ~_IS_NOTE).limit(BATCH)))
    remove(db, gone)
    return gone


def _batch(found: list[StoredFile]) -> list[StoredFile]:
    """The first few, so that deleting their chunks fits in a statement's time limit."""
    total = 0
    for count, file in enumerate(found, 1):
        if (total := total + file.size) >= BATCH_BYTES:
            return found[:count]
    return found


def left_in_bucket(db: sa.Connection) -> list[str]:
    """The ids of a batch of removed files whose notes are due."""
    notes = db.scalars(sa.select(_f.id).where(_IS_NOTE, _f.review_at <= now()).limit(BATCH))
    return [note.removeprefix(REMOVED) for note in notes]


def note_gone_from_bucket(db: sa.Connection, ids: Sequence[str]) -> None:
    db.execute(files.delete().where(_f.id.in_([REMOVED + file_id for file_id in ids])))


def any_in_bucket(db: sa.Connection) -> bool:
    return bool(db.scalar(sa.select(sa.exists().where(_f.in_bucket))))


def link_secret(db: sa.Connection) -> str:
    """The installation's own, made by the first process that asks for it."""
    query = sa.select(secrets.c.value).where(secrets.c.name == "file_links")
    if (secret := db.scalar(query)) is not None:
        return str(secret)
    insert = upsert(db.dialect, secrets).values(name="file_links", value=random.token_hex(32))
    db.execute(insert.on_conflict_do_nothing())
    return str(db.execute(query).scalar_one())
