"""Split the message row into messages, turns, steps, inputs, files and usage.

The messages table is changed in place, so that a host app's foreign keys to it, and its grants,
stay as they are. Version 0.1.0 cannot run on the result.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

from turnstream.errors import SetupError
from turnstream.store.migrations.progress import Progress
from turnstream.store.migrations.split_0002 import rows

revision = "0002"
down_revision = "0001"

TIME = sa.DateTime(timezone=True)
MESSAGES = "turnstream_messages"
# Long ones first, because SQLite writes the whole table again for each column that it drops.
MOVED_COLUMNS = (
    *("request", "checkpoint", "usage", "request_hash", "idempotency_key", "error_message"),
    *("holder", "cursor", "stop_reason", "old_status", "stop", "unfinished", "followed"),
    *("attempt", "crashes", "spent_s"),
)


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
    db = op.get_bind()
    add_columns()
    if db.dialect.name == "postgresql":
        try_dropping_old(db)
    create_tables()
    progress = rows.split(db)
    drop_old(progress)
    progress.say("Building the indexes.")
    create_indexes()
    if db.dialect.name == "postgresql" and progress.total:
        for table in ("conversations", "messages", "turns", "steps", "inputs", "files"):
            op.execute(f"ANALYZE turnstream_{table}")
    shut_out_old_workers()  # last, because another copy of this command reads their heartbeats


def add_columns() -> None:
    # On PostgreSQL this takes the locks that keep every other process out until the commit.
    for column in (
        *optional(sa.Text, "head_id", "first_agent_id", "metadata"),
        *optional(TIME, "read_at"),
    ):
        op.add_column("turnstream_conversations", column)
    op.drop_index(f"{MESSAGES}_unfinished")
    op.drop_index(f"{MESSAGES}_idempotency")
    # SQLite cannot make a column optional, so `status` is replaced.
    op.execute(f"ALTER TABLE {MESSAGES} RENAME COLUMN status TO old_status")
    for column in (
        *optional(sa.Text, "parent_id", "status", "metadata"),
        *counts("parts_bytes", "files_bytes"),
    ):
        op.add_column(MESSAGES, column)
    op.add_column("turnstream_tool_calls", *flags("unanswered"))


def drop_old(progress: Progress) -> None:
    op.drop_table("turnstream_tool_calls")
    for number, name in enumerate(MOVED_COLUMNS, 1):
        op.drop_column(MESSAGES, name)
        progress.say_at_times(f"Removed {number} of {len(MOVED_COLUMNS)} old columns.")


def try_dropping_old(db: sa.Connection) -> None:
    """Learn of a host app's view on an old column now, and not after all the rows have moved."""
    op.execute("SAVEPOINT trial")
    try:
        drop_old(Progress(0))
    except sa.exc.DBAPIError as error:
        cause: Any = error.orig and error.orig.__cause__
        if getattr(cause, "sqlstate", None) != "2BP01":
            raise
        users = "; ".join(cause.detail.replace("old_status", "status").splitlines())
        raise SetupError(
            f"This upgrade removes what another object uses: {users}. Drop that, and migrate again."
        ) from None
    op.execute("ROLLBACK TO SAVEPOINT trial")
    op.execute("RELEASE SAVEPOINT trial")


def shut_out_old_workers() -> None:
    """Add a required column, so that a 0.1.0 worker exits when it first announces itself.

    SQLite adds such a column only to an empty table. The rows are put back, because they name the
    agents that turns may ask for until new workers have started.
    """
    names = "id, host, agents, started_at, seen_at"
    op.execute(f"CREATE TABLE turnstream_old_workers AS SELECT {names} FROM turnstream_workers")
    op.execute("DELETE FROM turnstream_workers")
    op.add_column("turnstream_workers", *required(sa.Text, "schema_version"))
    op.execute(
        f"INSERT INTO turnstream_workers ({names}, running, alive, schema_version)"
        f" SELECT {names}, 0, FALSE, '0001' FROM turnstream_old_workers"
    )
    op.drop_table("turnstream_old_workers")


def create_tables() -> None:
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
        # Long values come last, because SQLite reads through a value to reach those after it.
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
    index("files", "digest", "owner digest")  # moving the files needs it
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
    index("files", "review", "review_at", "review_at IS NOT NULL")
    index("attachments", "file", "file_id")
    index("usage", "owner", "owner created_at")
