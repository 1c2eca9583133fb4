"""The tables. A change here needs a migration."""

import json
from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from turnstream.protocol.events import Usage
from turnstream.protocol.parts import Part
from turnstream.text import clean


class Str(sa.TypeDecorator[str]):
    """Text. Ids and search words come straight from URLs, and PostgreSQL rejects a NUL."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and clean(value)


class Json(sa.TypeDecorator[Any]):
    """A value of one Python type, stored as JSON text."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, shape: Any = Any) -> None:
        super().__init__()
        self.shape = shape
        self._decode = msgspec.json.Decoder(shape).decode

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        try:
            return None if value is None else self._decode(value)
        except msgspec.ValidationError:
            return msgspec.convert(json.loads(value or "", parse_int=_whole_or_text), self.shape)


def _whole_or_text(digits: str) -> int | str:
    """Version 0.1.0 stored numbers of 4,300 digits and a sign, which msgspec cannot read back."""
    return digits if len(digits) > 4300 else int(digits)


class Time(sa.TypeDecorator[datetime]):
    """An instant. SQLite drops the zone, so it is always stored as UTC."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value if value is None or value.tzinfo else value.replace(tzinfo=UTC)


class ByteSize(sa.FunctionElement[int]):
    """A text's size. PostgreSQL knows it without reading the text."""

    type, inherit_cache = sa.Integer(), True


@compiles(ByteSize)
def _compile_byte_size(element: ByteSize, compiler: Any, **options: Any) -> str:
    form = "length(CAST({} AS BLOB))" if compiler.dialect.name == "sqlite" else "octet_length({})"
    return form.format(compiler.process(element.clauses, **options))


def now() -> datetime:
    return datetime.now(UTC)


metadata = sa.MetaData()

conversations = sa.Table(
    "turnstream_conversations",
    metadata,
    sa.Column("id", Str, primary_key=True),
    sa.Column("owner", Str, nullable=False),
    sa.Column("alias", Str),  # the id that a client made up, unique for its owner
    sa.Column("title", Str),
    sa.Column("folded_title", Str),  # for searches that ignore case in every script
    sa.Column("agent_id", Str),
    sa.Column("last_position", sa.Integer, nullable=False),
    sa.Column("pinned_at", Time),
    sa.Column("archived_at", Time),
    sa.Column("deleted_at", Time),
    sa.Column("created_at", Time, nullable=False),
    sa.Column("updated_at", Time, nullable=False),
)

messages = sa.Table(
    "turnstream_messages",
    metadata,
    sa.Column("id", Str, primary_key=True),
    sa.Column(
        "conversation_id",
        Str,
        sa.ForeignKey(conversations.c.id, ondelete="CASCADE"),
        nullable=False,
    ),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("owner", Str, nullable=False),
    sa.Column("alias", Str),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("parts", Json(list[Part]), nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("agent_id", Str),
    sa.Column("created_at", Time, nullable=False),
    sa.Column("updated_at", Time, nullable=False),
    # The rest is for turns. `request_hash` is set on every turn and on nothing else.
    sa.Column("request_hash", sa.Text),
    sa.Column("idempotency_key", Str),
    sa.Column("request", Json()),  # context, claims, a format's notes, the trace to continue
    sa.Column("unfinished", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("followed", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("stop", sa.Text),
    sa.Column("holder", sa.Text),  # the one claim that may write to this row
    sa.Column("attempt", sa.Integer, nullable=False, server_default="0"),
    sa.Column("crashes", sa.Integer, nullable=False, server_default="0"),
    sa.Column("spent_s", sa.Float, nullable=False, server_default="0"),
    sa.Column("cursor", sa.Text),  # the log entry at which `parts` stand; null after an edit
    sa.Column("checkpoint", Json()),
    sa.Column("stop_reason", sa.Text),
    sa.Column("error_message", Str),
    sa.Column("usage", Json(Usage)),
    sa.UniqueConstraint("conversation_id", "position", name="turnstream_messages_position"),
)

tool_calls = sa.Table(
    "turnstream_tool_calls",
    metadata,
    sa.Column("turn_id", Str, sa.ForeignKey(messages.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("id", Str, primary_key=True),
    sa.Column("started", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("approved", sa.Boolean),
    sa.Column("result", sa.Text),
    sa.Column("memo", Json()),
)

workers = sa.Table(
    "turnstream_workers",
    metadata,
    sa.Column("id", Str, primary_key=True),
    sa.Column("host", Str, nullable=False),
    sa.Column("agents", Json(dict[str, str | None]), nullable=False),  # the default first
    sa.Column("running", sa.Integer, nullable=False),
    sa.Column("alive", sa.Boolean, nullable=False),
    sa.Column("started_at", Time, nullable=False),
    sa.Column("seen_at", Time, nullable=False),
)

outbox = sa.Table(
    "turnstream_outbox",
    metadata,
    sa.Column("id", Str, primary_key=True),
    sa.Column("owner", Str, nullable=False),
    sa.Column("payload", Json(), nullable=False),
    sa.Column("tries", sa.Integer, nullable=False, server_default="0"),
    sa.Column("due_at", Time, nullable=False),
    sa.Index("turnstream_outbox_due", "due_at"),
)

# A planner uses a partial index only if a query repeats its condition with no parameter in it.
UNFINISHED = messages.c.unfinished == sa.true()
# The same of a turn that is looked up by id, where scanning that index would be the slower plan.
NOT_ENDED = messages.c.stop_reason.is_(None)


def _index(name: str, *columns: Any, where: Any = None, unique: bool = False) -> None:
    name = f"turnstream_{name}"
    sa.Index(name, *columns, unique=unique, postgresql_where=where, sqlite_where=where)


_c, _m = conversations.c, messages.c
_index("conversations_activity", _c.owner, _c.updated_at, _c.id)
_index("conversations_alias", _c.owner, _c.alias, where=_c.alias.is_not(None), unique=True)
_index("conversations_deleted", _c.deleted_at, where=_c.deleted_at.is_not(None))
_index("messages_unfinished", _m.owner, _m.conversation_id, _m.position, where=UNFINISHED)
_index(
    "messages_idempotency",
    _m.owner,
    _m.idempotency_key,
    where=_m.idempotency_key.is_not(None),
    unique=True,
)
