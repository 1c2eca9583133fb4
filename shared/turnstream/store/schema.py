"""The tables. A change here needs a migration. docs/architecture.md says how they fit together."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from msgspec.json import Decoder

from turnstream.protocol.decoding import decode_events, decode_parts
from turnstream.protocol.events import Usage
from turnstream.store.columns import Json, Str, Time


def now() -> datetime:
    return datetime.now(UTC)


def _belongs_to(table: sa.Table, name: str, **options: Any) -> sa.Column[str]:
    """A column that names a row of another table. This row is deleted with that one."""
    parent = sa.ForeignKey(table.c.id, ondelete="CASCADE")
    return sa.Column(name, Str, parent, nullable=False, **options)


def _count(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False, server_default="0")


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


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
    sa.Column("head_id", Str),  # the last message of the current branch
    sa.Column("first_agent_id", Str),  # of its first turn
    sa.Column("read_at", Time),
    sa.Column("metadata", Json()),
)

messages = sa.Table(
    "turnstream_messages",
    metadata,
    sa.Column("id", Str, primary_key=True),
    _belongs_to(conversations, "conversation_id"),
    sa.Column("parent_id", Str),
    # Counts up through the conversation, so a message's is above its parent's.
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("owner", Str, nullable=False),
    sa.Column("alias", Str),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("parts", Json(decode_parts), nullable=False),  # a turn's are empty until it ends
    sa.Column("status", sa.Text),  # of a message that no turn made
    sa.Column("agent_id", Str),
    sa.Column("metadata", Json()),
    # These let a read stop at a number of bytes without touching what it leaves out.
    _count("parts_bytes"),
    _count("files_bytes"),  # of the stored files that its parts name
    sa.Column("created_at", Time, nullable=False),
    sa.Column("updated_at", Time, nullable=False),
    sa.UniqueConstraint("conversation_id", "position", name="turnstream_messages_position"),
)

turns = sa.Table(
    "turnstream_turns",
    metadata,
    _belongs_to(messages, "id", primary_key=True),
    sa.Column("conversation_id", Str, nullable=False),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("owner", Str, nullable=False),
    sa.Column("agent_id", Str, nullable=False),
    # What was asked
    sa.Column("request", Json(), nullable=False),  # context, claims, a format's notes, the trace
    sa.Column("request_hash", sa.Text, nullable=False),
    sa.Column("idempotency_key", Str),
    sa.Column("retry_of", Str),  # the first turn of a chain of retries
    # Where it stands
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("behind", Str),  # the unfinished turn that must end before this one may run
    _flag("followed"),  # some turn has been behind this one
    _flag("runnable"),  # it should have a job: it is stopping, or neither waits nor is behind
    _flag("stopping"),
    sa.Column("holder", sa.Text),  # the one claim that may write for this turn
    _count("attempt"),
    _count("crashes"),
    sa.Column("spent_s", sa.Float, nullable=False, server_default="0"),
    # What it has done
    _count("steps"),
    _count("first_step"),  # the latest that starts with a snapshot, so earlier events are not read
    _count("events_bytes"),  # of its steps' events, from that one on
    _count("values_bytes"),  # of its steps' values, such as tool results
    sa.Column("cursor", sa.Text),  # the log entry at which its parts stand; null after an edit
    sa.Column("checkpoint", Json()),
    sa.Column("state", Json()),  # for the next turn on its branch
    sa.Column("usage", Json(Decoder(Usage).decode)),
    # How it ended
    sa.Column("stop_reason", sa.Text),
    sa.Column("error_message", Str),  # for its owner
    sa.Column("cause", Str),  # for the operator alone
    sa.Column("created_at", Time, nullable=False),
    sa.Column("started_at", Time),
    sa.Column("updated_at", Time, nullable=False),
    sa.Column("ended_at", Time),
)

steps = sa.Table(
    "turnstream_steps",
    metadata,
    _belongs_to(turns, "turn_id", primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),  # from 1
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("name", Str),  # a tool call's id
    sa.Column("value", Json()),
    sa.Column("events", Json(decode_events)),  # what viewers got since the step before
    sa.Column("created_at", Time, nullable=False),
)

inputs = sa.Table(
    "turnstream_inputs",
    metadata,
    _belongs_to(turns, "turn_id", primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("name", Str, primary_key=True),  # for an approval, its call's id
    sa.Column("asked_of", Str),  # the owner who may answer
    sa.Column("question", Json()),
    sa.Column("due_at", Time),
    sa.Column("answer", Json()),  # for an approval, {"approved": true or false}
    sa.Column("answered_by", Str),
    sa.Column("taken_by_attempt", sa.BigInteger),
    sa.Column("created_at", Time, nullable=False),
    sa.Column("closed_at", Time),  # when it was answered, or its turn ended
)

files = sa.Table(
    "turnstream_files",
    metadata,
    sa.Column("id", Str, primary_key=True),
    sa.Column("owner", Str, nullable=False),
    sa.Column("media_type", Str, nullable=False),
    sa.Column("name", Str),
    _count("size"),
    sa.Column("digest", sa.Text),  # SHA-256 in hex; null until the last byte is stored
    _flag("in_bucket"),
    sa.Column("created_at", Time, nullable=False),
    sa.Column("review_at", Time),  # from then on it is purged, unless a message has it
)

file_chunks = sa.Table(
    "turnstream_file_chunks",
    metadata,
    _belongs_to(files, "file_id", primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True, autoincrement=False),  # a byte offset
    sa.Column("data", sa.LargeBinary, nullable=False),
)

attachments = sa.Table(
    "turnstream_attachments",
    metadata,
    _belongs_to(messages, "message_id", primary_key=True),
    _belongs_to(files, "file_id", primary_key=True),
)

# No foreign keys, because only erasure may remove a record of usage.
usage = sa.Table(
    "turnstream_usage",
    metadata,
    sa.Column("id", Str, primary_key=True),
    sa.Column("owner", Str, nullable=False),
    sa.Column("conversation_id", Str, nullable=False),
    sa.Column("turn_id", Str, nullable=False),
    sa.Column("agent_id", Str, nullable=False),
    sa.Column("model", Str),
    *map(_count, Usage.__struct_fields__),
    _flag("estimated"),
    sa.Column("created_at", Time, nullable=False),
)

secrets = sa.Table(
    "turnstream_secrets",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)

workers = sa.Table(
    "turnstream_workers",
    metadata,
    sa.Column("id", Str, primary_key=True),
    sa.Column("host", Str, nullable=False),
    sa.Column("agents", Json(), nullable=False),  # the default first
    sa.Column("running", sa.Integer, nullable=False),
    sa.Column("alive", sa.Boolean, nullable=False),
    sa.Column("started_at", Time, nullable=False),
    sa.Column("seen_at", Time, nullable=False),
    sa.Column("schema_version", sa.Text, nullable=False),  # the latest that its code knows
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

_c, _m, _t, _i, _f = conversations.c, messages.c, turns.c, inputs.c, files.c

# A planner uses a partial index only if a query repeats its condition with no parameter in it.
UNFINISHED = _t.ended_at.is_(None)
RUNNABLE = _t.runnable == sa.true()
BLOCKED = _t.behind.is_not(None)
# Use this in place of `UNFINISHED` when a query has the turn's id. It keeps the planner on the
# primary key.
NOT_ENDED = _t.stop_reason.is_(None)


def _index(name: str, *columns: Any, where: Any = None, unique: bool = False) -> None:
    name = f"turnstream_{name}"
    sa.Index(name, *columns, unique=unique, postgresql_where=where, sqlite_where=where)


_index("conversations_activity", _c.owner, _c.updated_at, _c.id)
_index("conversations_alias", _c.owner, _c.alias, where=_c.alias.is_not(None), unique=True)
_index("conversations_deleted", _c.deleted_at, where=_c.deleted_at.is_not(None))
_index("messages_children", _m.conversation_id, _m.parent_id, _m.position)
_index("messages_alias", _m.conversation_id, _m.alias, where=_m.alias.is_not(None))
_index("turns_unfinished", _t.owner, _t.conversation_id, _t.position, where=UNFINISHED)
_index("turns_runnable", _t.owner, _t.position, where=RUNNABLE)
_index("turns_blocked", _t.owner, _t.behind, where=BLOCKED)
_keyed = _t.idempotency_key.is_not(None)
_index("turns_idempotency", _t.owner, _t.idempotency_key, where=_keyed, unique=True)
_index("inputs_open", _i.asked_of, _i.created_at, where=_i.closed_at.is_(None))
_index("inputs_due", _i.due_at, where=sa.and_(_i.closed_at.is_(None), _i.due_at.is_not(None)))
_index("files_digest", _f.owner, _f.digest)
_index("files_review", _f.review_at, where=_f.review_at.is_not(None))
_index("attachments_file", attachments.c.file_id)
_index("usage_owner", usage.c.owner, usage.c.created_at)
