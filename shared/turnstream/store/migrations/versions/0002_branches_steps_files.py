"""Split the message row into messages, turns, steps, inputs, files and usage."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TIME = sa.DateTime(timezone=True)


def required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def counts(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in names]


def flags(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(n, sa.Boolean, nullable=False, server_default=sa.false()) for n in names]


def key(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def child_of(table: str, column: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [f"turnstream_{table}.id"], ondelete="CASCADE")


def index(table: str, name: str, columns: str, where: Any = None, unique: bool = False) -> None:
    table = f"turnstream_{table}"
    where = sa.text(where) if isinstance(where, str) else where
    options = {"postgresql_where": where, "sqlite_where": where}
    op.create_index(f"{table}_{name}", table, columns.split(), unique=unique, **options)


def upgrade() -> None:
    op.drop_table("turnstream_tool_calls")
    op.drop_table("turnstream_messages")
    create_tables()
    create_indexes()


def create_tables() -> None:
    for column in (
        *optional(sa.Text, "head_id", "first_agent_id"),
        *optional(TIME, "read_at"),
        *optional(sa.Text, "metadata"),
    ):
        op.add_column("turnstream_conversations", column)
    op.create_table(
        "turnstream_messages",
        key("id"),
        *required(sa.Text, "conversation_id", "owner", "role"),
        *required(sa.Integer, "position"),
        *optional(sa.Text, "parent_id", "alias", "status", "agent_id"),
        *counts("parts_bytes", "files_bytes"),
        *required(TIME, "created_at", "updated_at"),
        # Long values come last, because SQLite reads through a value to reach those after it.
        *optional(sa.Text, "metadata"),
        *required(sa.Text, "parts"),
        child_of("conversations", "conversation_id"),
        sa.UniqueConstraint("conversation_id", "position", name="turnstream_messages_position"),
    )
    op.create_table(
        "turnstream_turns",
        key("id"),
        *required(sa.Text, "conversation_id", "owner", "agent_id", "request_hash", "status"),
        *required(sa.Integer, "position"),
        *optional(sa.Text, "idempotency_key", "retry_of", "behind", "holder", "cursor"),
        *flags("followed", "runnable", "stopping"),
        *counts("attempt", "crashes", "steps", "first_step", "events_bytes", "values_bytes"),
        sa.Column("spent_s", sa.Float, nullable=False, server_default="0"),
        *required(TIME, "created_at", "updated_at"),
        *optional(TIME, "started_at", "ended_at"),
        *optional(sa.Text, "usage", "stop_reason", "error_message", "cause"),
        *required(sa.Text, "request"),
        *optional(sa.Text, "checkpoint", "state"),
        child_of("messages", "id"),
    )
    op.create_table(
        "turnstream_steps",
        key("turn_id"),
        key("number", sa.Integer),
        *required(sa.Text, "kind"),
        *required(TIME, "created_at"),
        *optional(sa.Text, "name", "value", "events"),
        child_of("turns", "turn_id"),
    )
    op.create_table(
        "turnstream_inputs",
        *map(key, ("turn_id", "kind", "name")),
        *required(TIME, "created_at"),
        *optional(TIME, "due_at", "closed_at"),
        *optional(sa.BigInteger, "taken_by_attempt"),
        *optional(sa.Text, "asked_of", "answered_by", "question", "answer"),
        child_of("turns", "turn_id"),
    )
    op.create_table(
        "turnstream_files",
        key("id"),
        *required(sa.Text, "owner", "media_type"),
        *optional(sa.Text, "name", "digest"),
        *counts("size"),
        *flags("in_bucket"),
        *required(TIME, "created_at"),
        *optional(TIME, "review_at"),
    )
    op.create_table(
        "turnstream_file_chunks",
        key("file_id"),
        key("start", sa.BigInteger),
        *required(sa.LargeBinary, "data"),
        child_of("files", "file_id"),
    )
    op.create_table(
        "turnstream_attachments",
        *map(key, ("message_id", "file_id")),
        child_of("messages", "message_id"),
        child_of("files", "file_id"),
    )
    op.create_table(
        "turnstream_usage",
        key("id"),
        *required(sa.Text, "owner", "conversation_id", "turn_id", "agent_id"),
        *optional(sa.Text, "model"),
        *counts("input", "output", "cache_read", "cache_write", "total"),
        *flags("estimated"),
        *required(TIME, "created_at"),
    )
    op.create_table("turnstream_secrets", key("name"), *required(sa.Text, "value"))


def create_indexes() -> None:
    index("messages", "children", "conversation_id parent_id position")
    index("messages", "alias", "conversation_id alias", "alias IS NOT NULL")
    index("turns", "unfinished", "owner conversation_id position", "ended_at IS NULL")
    index("turns", "runnable", "owner position", sa.column("runnable", sa.Boolean) == sa.true())
    index("turns", "blocked", "owner behind", "behind IS NOT NULL")
    index("turns", "idempotency", "owner idempotency_key", "idempotency_key IS NOT NULL", True)
    index("inputs", "open", "asked_of created_at", "closed_at IS NULL")
    index("inputs", "due", "due_at", "closed_at IS NULL AND due_at IS NOT NULL")
    index("files", "digest", "owner digest")
    index("files", "review", "review_at", "review_at IS NOT NULL")
    index("attachments", "file", "file_id")
    index("usage", "owner", "owner created_at")
