"""Edits the few JSON values that SQL cannot. It holds one value in memory at a time."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Callable
from typing import Any

import msgspec
import sqlalchemy as sa

from turnstream.store.migrations.progress import Progress
from turnstream.store.migrations.split_0002 import data_urls

Range = dict[str, str]
"""The parameters of `IN_RANGE`."""
IN_RANGE = "m.conversation_id >= :first AND m.conversation_id <= :last"

CHUNK_BYTES = 2**20
MAX_NUMBER_CHARS = 4300
"""Version 0.1.0 could store longer whole numbers, which msgspec cannot read back."""

# A pattern may also match an agent's own JSON, which then costs a read and changes nothing.
_WITH_FILES_OR_QUESTIONS = sa.text(
    f"SELECT id, owner, unfinished FROM turnstream_messages AS m WHERE {IN_RANGE}"
    " AND (parts LIKE :file OR parts LIKE :question)"
).bindparams(file='%"url":"data:%', question='%"approval":"pending"%')
_READ = sa.text("SELECT parts FROM turnstream_messages WHERE id = :id")
_WRITE = sa.text(
    "UPDATE turnstream_messages SET parts = :parts, files_bytes = :size WHERE id = :id"
)
_MARK_UNANSWERED = sa.text(
    "UPDATE turnstream_tool_calls SET unanswered = TRUE WHERE turn_id = :turn AND id = :call"
)
_FIND_FILE = sa.text(
    "SELECT id FROM turnstream_files"
    " WHERE owner = :owner AND digest = :digest AND media_type = :media_type"
)
_ADD_FILE = sa.text(
    "INSERT INTO turnstream_files (id, owner, media_type, name, size, digest, created_at)"
    " VALUES (:id, :owner, :media_type, :name, :size, :digest,"
    " (SELECT created_at FROM turnstream_messages WHERE id = :message))"
)
_ADD_CHUNK = sa.text(
    "INSERT INTO turnstream_file_chunks (file_id, start, data) VALUES (:id, :start, :data)"
)
_ATTACH = sa.text(
    "INSERT INTO turnstream_attachments (message_id, file_id) VALUES (:message, :file)"
    " ON CONFLICT DO NOTHING"
)


def rewrite_parts(db: sa.Connection, conversations: Range, progress: Progress) -> None:
    """Move files out of messages, and note the approvals that have no answer."""
    for id, owner, unfinished in db.execute(_WITH_FILES_OR_QUESTIONS, conversations).all():
        parts, sizes = _load(db.execute(_READ, {"id": id}).scalar_one()), []
        for part in parts:
            if part["type"] == "tool" and part.get("approval") == "pending":
                db.execute(_MARK_UNANSWERED, {"turn": id, "call": part["id"]})
                if not unfinished:
                    part["approval"] = "lapsed"
            # An unfinished turn's parts must go on matching its log.
            elif part["type"] == "file" and not unfinished and _move_file(db, id, owner, part):
                sizes.append(part["size"])
        db.execute(_WRITE, {"id": id, "parts": _dump(parts), "size": sum(sizes)})
        progress.add(files=len(sizes))


def _move_file(db: sa.Connection, message_id: str, owner: str, part: dict[str, Any]) -> bool:
    """Store the bytes of a `data:` URL, unless the owner has them, and point the part at them."""
    if not part["url"].startswith("data:"):
        return False
    try:
        media_type, data = data_urls.parse(part["url"])
    except ValueError:
        return False
    file = {
        "owner": owner,
        "digest": hashlib.sha256(data).hexdigest(),
        "media_type": media_type
        or data_urls.plain_type(part["mediaType"])
        or data_urls.UNKNOWN_TYPE,
    }
    if (id := db.scalar(_FIND_FILE, file)) is None:
        id = _new_id()
        details = {"id": id, "name": part.get("name"), "size": len(data), "message": message_id}
        db.execute(_ADD_FILE, file | details)
        for at in range(0, len(data), CHUNK_BYTES):
            db.execute(_ADD_CHUNK, {"id": id, "start": at, "data": data[at : at + CHUNK_BYTES]})
    db.execute(_ATTACH, {"message": message_id, "file": id})
    part.update(url=f"/api/files/{id}", id=id, size=len(data))
    # As for a posted file, so that a client that sends the message again is seen to repeat it.
    part["mediaType"] = part["mediaType"] or file["media_type"]
    return True


def _new_id() -> str:
    """A version 7 UUID."""
    value = (time.time_ns() // 1_000_000) << 80 | int.from_bytes(os.urandom(10))
    return str(uuid.UUID(int=value & ~(0xF << 76 | 3 << 62) | 7 << 76 | 2 << 62))


def quote_long_numbers(db: sa.Connection, conversations: Range) -> None:
    for column in ("parts", "request", "checkpoint"):
        _replace_long_numbers(db, "messages", column, IN_RANGE, conversations)
    # A count of tokens has to stay a number.
    _replace_long_numbers(db, "messages", "usage", IN_RANGE, conversations, lambda _: 0)
    in_range = f"turn_id IN (SELECT id FROM turnstream_messages AS m WHERE {IN_RANGE})"
    _replace_long_numbers(db, "tool_calls", "memo", in_range, conversations, keys="turn_id, id")


def quote_long_numbers_in_webhooks(db: sa.Connection) -> None:
    _replace_long_numbers(db, "outbox", "payload", "TRUE", {})


def _replace_long_numbers(
    db: sa.Connection,
    table: str,
    column: str,
    where: str,
    parameters: Range,
    replace: Callable[[str], object] = str,
    keys: str = "id",
) -> None:
    if db.dialect.name == "postgresql":
        suspect = f"octet_length({column}) > {MAX_NUMBER_CHARS} AND {column} ~ '[0-9]{{40}}'"
    else:
        suspect = f"length({column}) > {MAX_NUMBER_CHARS} AND {column} GLOB '*{'[0-9]' * 40}*'"
    table, this = f"turnstream_{table}", f"({keys}) = (:{keys.replace(' ', ' :')})"
    suspects = sa.text(f"SELECT {keys} FROM {table} AS m WHERE {where} AND {suspect}")
    for key in [row._asdict() for row in db.execute(suspects, parameters)]:
        text = db.execute(sa.text(f"SELECT {column} FROM {table} WHERE {this}"), key).scalar_one()
        write = sa.text(f"UPDATE {table} SET {column} = :value WHERE {this}")
        db.execute(write, {**key, "value": _dump(_load(text, replace))})


def _load(text: str, replace: Callable[[str], object] = str) -> Any:
    def whole_number(digits: str) -> object:
        return replace(digits) if len(digits) > MAX_NUMBER_CHARS else int(digits)

    return json.loads(text, parse_int=whole_number)


def _dump(value: Any) -> str:
    return msgspec.json.encode(value).decode()
