"""Accepting a turn: the prompt and the turn's row are stored together or not at all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from turnstream.errors import Refusal
from turnstream.protocol.entry import START
from turnstream.protocol.message import Role, new_id
from turnstream.protocol.parts import FilePart, Part, TextPart, ToolPart, text_of
from turnstream.store import agent_choice, backlog, conversations, prepared, repeats, schema
from turnstream.store.agent_choice import Catalog
from turnstream.store.database import lock, transaction
from turnstream.store.inserts import Batch
from turnstream.store.rows import COLUMNS, Row, all_rows
from turnstream.store.schema import UNFINISHED, messages, now

IfBusy = Literal["reject", "queue", "interrupt"]

RECENT_MESSAGES = 50


class Draft(NamedTuple):
    role: Role
    parts: list[Part]
    alias: str | None = None


@dataclass(frozen=True, kw_only=True)
class Submission:
    owner: str
    drafts: Sequence[Draft]
    """Messages to store before the turn. The last one is the prompt."""
    conversation_id: str | None = None
    agent_id: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    claims: dict[str, Any] = field(default_factory=dict)
    if_busy: IfBusy = "reject"
    reuse_prompt: bool = False
    """Do not store the prompt again if the conversation, empty replies aside, ends with it."""
    idempotency_key: str | None = None
    request_hash: str = ""
    """Tells a repeated request from another with the same key or cursor."""
    is_retry: bool = False
    """Its client says that it has sent this request before."""
    place: "Callable[[sa.Connection, Submission], Submission] | None" = None
    """Finds or prepares the conversation in the submit's transaction, so a refusal undoes it."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What a wire format must remember of the request. No agent sees it."""


class Accepted(NamedTuple):
    turn: Row
    ahead: list[Row]
    """The conversation's earlier unfinished turns. The last of them to end enqueues this one."""
    backlog: int
    """The owner's other queued and running turns."""


class Undecided(Refusal):
    """Whether the prompt is a repeat depends on what these turns have said. Stop them first."""

    def __init__(self, turns: list[Row]) -> None:
        super().__init__(409, "turn_in_progress", turnId=turns[0].id)
        self.turns = turns


_m = messages.c
# The row locks order this against each turn's commit: either that turn is seen here as finished,
# or its commit sees `followed` and enqueues the next.
_FOLLOW = (
    messages.update()
    .where(UNFINISHED, _m.owner == sa.bindparam("asker"))
    .where(_m.conversation_id == sa.bindparam("here"))
    .values(followed=True)
    .returning(*COLUMNS)
)
_INTERRUPT = _FOLLOW.values(stop="asked")
_INSERTED = (
    *("id", "conversation_id", "position", "owner", "alias", "role", "parts", "status"),
    *("agent_id", "created_at", "updated_at", "request_hash", "unfinished", "cursor"),
)
_RECENT = (
    sa.select(*COLUMNS)
    .where(_m.conversation_id == sa.bindparam("here"))
    .order_by(_m.position.desc())
    .limit(RECENT_MESSAGES)
)


def submit(
    db: sa.Connection,
    submission: Submission,
    *,
    catalog: Catalog,
    max_unfinished: int,
    trace: dict[str, str],
) -> Accepted:
    owner, limit = submission.owner, backlog.limit_from(max_unfinished)
    fresh = not (submission.conversation_id or submission.place)
    if fresh and _is_usual(
        db, submission, limit
    ):  # there is nothing to lock, so one statement may do
        turn, ahead, batches = _prepare(db, submission, catalog, trace)
        if (others := backlog.insert_if_low(db, owner, batches, limit)) is not None:
            return Accepted(turn, ahead, others)
    with transaction(db):
        if submission.place:
            _refuse_used_key(db, submission)
            submission = submission.place(db, submission)
        turn, ahead, batches = _prepare(db, submission, catalog, trace)
        worth_trying = not fresh and _is_usual(db, submission, limit)
        others = backlog.insert_if_low(db, owner, batches, limit) if worth_trying else None
        if others is None:
            leaving = sum(1 for row in ahead if row.stop and row.status != "waiting")
            others = backlog.require_room(db, owner, limit, leaving)
            for table, rows in batches:
                db.execute(table.insert(), rows)
    return Accepted(turn, ahead, others)


def _refuse_used_key(db: sa.Connection, submission: Submission) -> None:
    """Make copies of a request take turns, and refuse all but the first.

    Elsewhere the key's unique index does that. But a regenerate or an edit removes the turn that
    an earlier copy started, and its key with it, before the index can object.
    """
    if key := submission.idempotency_key:
        lock(db, f"key {submission.owner} {key}")
        if turn := repeats.by_key(db, submission.owner, key):
            raise Refusal(409, "turn_in_progress", turnId=turn.id)


def _is_usual(db: sa.Connection, submission: Submission, limit: int) -> bool:
    """A prompt and its turn, which one statement can count and insert."""
    return len(submission.drafts) <= 1 and backlog.allows_rough_count(db, limit)


def _prepare(
    db: sa.Connection, submission: Submission, catalog: Catalog, trace: dict[str, str]
) -> tuple[Row, list[Row], list[Batch]]:
    """The turn, the unfinished turns ahead of it, and the rows to insert."""
    owner, drafts, ahead, batches = submission.owner, submission.drafts, list[Row](), list[Batch]()
    title = conversations.title_from(text_of(next(d.parts for d in drafts if d.role == "user")))
    if (here := submission.conversation_id) is None:
        agent_id, position = catalog.admit(submission.agent_id), len(drafts) + 1
        new = conversations.new_row(
            owner, title=title, agent_id=submission.agent_id, last_position=position
        )
        here = new["id"]
        batches.append((schema.conversations, [new]))
    else:
        position, own = conversations.extend(db, owner, here, len(drafts) + 1, title)
        if submission.agent_id:
            agent_id = catalog.admit(submission.agent_id)
        else:
            agent_id = agent_choice.choose(db, here, own, catalog)
        ahead = _make_way(db, submission, here)
        if submission.reuse_prompt and _ends_with_prompt(db, submission, here):
            drafts = []

    time = now()
    values = [
        _values(Row(new_id(), here, at, owner, role, parts, "complete", time, time, alias))
        for at, (role, parts, alias) in enumerate(drafts, position - len(drafts))
    ]
    turn = Row(
        *(new_id(), here, position, owner, "assistant", [], "queued", time, time),
        agent_id=agent_id,
        request_hash=submission.request_hash,
        unfinished=True,
        cursor=START.decode(),
    )
    request = {
        "context": submission.context,
        "claims": submission.claims,
        "notes": submission.notes,
        "trace": trace,
    }
    values.append(_values(turn, request, submission.idempotency_key))
    return turn, ahead, [*batches, (messages, values)]


def _values(row: Row, request: Any = None, key: str | None = None) -> dict[str, Any]:
    values = {name: getattr(row, name) for name in _INSERTED}
    return values | {"request": request, "idempotency_key": key}


def _make_way(db: sa.Connection, submission: Submission, conversation_id: str) -> list[Row]:
    follow = _INTERRUPT if submission.if_busy == "interrupt" else _FOLLOW
    ahead = all_rows(
        prepared.rows(db, follow, {"asker": submission.owner, "here": conversation_id})
    )
    busy = [turn for turn in ahead if not turn.stop]
    if busy and submission.if_busy == "reject":
        raise Refusal(409, "turn_in_progress", turnId=min(busy, key=lambda t: t.position).id)
    return ahead


def _ends_with_prompt(db: sa.Connection, submission: Submission, conversation_id: str) -> bool:
    recent = all_rows(prepared.rows(db, _RECENT, {"here": conversation_id}))
    last = next((row for row in recent if not _is_empty_reply(row)), None)
    if last is None or last.role != "user" or not _repeats(submission.drafts[-1].parts, last.parts):
        return False
    # A running turn's row is empty until it commits, whatever it has streamed.
    running = [row for row in recent if row.unfinished and row.position > last.position]
    if running and all(turn.stop for turn in running):
        raise Undecided(running)
    return not running


def _is_empty_reply(row: Row) -> bool:
    """Thinking and data alone say nothing, to a token stream's client or to a model."""
    return row.role != "user" and not any(isinstance(p, TextPart | ToolPart) for p in row.parts)


def _repeats(prompt: list[Part], stored: list[Part]) -> bool:
    """A retry need not send the stored prompt's files again."""
    files = (part for part in prompt if isinstance(part, FilePart))
    return text_of(prompt) == text_of(stored) and all(file in stored for file in files)
