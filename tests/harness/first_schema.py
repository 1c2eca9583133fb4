"""A database at schema 0001, with rows as version 0.1.0 wrote them."""

import json
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from turnstream.store import migrate

THEN = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
STOP_REASONS = {"complete": "end_turn", "stopped": "aborted", "failed": "error"}


def create(db):
    assert migrate.version(db) is None  # having run a statement, Alembic leaves the commit to us
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(Path(migrate.__file__).with_name("migrations")))
    command.upgrade(config, "0001")


def insert(db, table, **values):
    """A list or dict is stored as JSON."""
    for name, value in values.items():
        if isinstance(value, list | dict):
            values[name] = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    kinds = {name: sa.DateTime(timezone=True) for name in values if name.endswith("_at")}
    columns = [sa.column(name, kinds.get(name)) for name in values]
    db.execute(sa.table(f"turnstream_{table}", *columns).insert(), values)


def conversation(db, id, *messages, owner="ada"):
    """The messages get the ids ID1, ID2 and so on, and positions with gaps, as deletes left."""
    shared = {"owner": owner, "created_at": THEN, "updated_at": THEN}
    insert(db, "conversations", id=id, last_position=3 * len(messages), **shared)
    for number, message in enumerate(messages, 1):
        place = {"id": f"{id}{number}", "conversation_id": id, "position": 3 * number}
        calls = message.pop("calls", ())
        insert(db, "messages", **shared, **place, **message)
        for call in calls:
            insert(db, "tool_calls", turn_id=place["id"], **call)


def posted(*parts, role="user", status="complete", **columns):
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"role": role, "status": status, "parts": parts, **columns}


def turn(*parts, status="complete", **columns):
    usual = {
        "agent_id": "echo",
        "request_hash": "hash",
        "request": {"context": {}, "claims": {}, "notes": {}, "trace": {}},
        "cursor": "0-0",
        "stop_reason": STOP_REASONS.get(status),
        "unfinished": status not in STOP_REASONS,
    }
    return posted(*parts, role="assistant", status=status) | usual | columns
