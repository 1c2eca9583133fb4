"""Where in its conversation's tree a submission goes. Nothing here changes a message."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from turnstream.errors import Conflict, Invalid, NotFound
from turnstream.protocol.parts import FilePart, Part, TextPart, ToolPart, text_of
from turnstream.store import conversations, messages, prepared, schema, tree
from turnstream.store.columns import encoded
from turnstream.store.conversations import Locked
from turnstream.store.database import lock
from turnstream.store.rows import SELECT, Row, first_row
from turnstream.store.submission import After, Draft, InChat, Replacing, Retrying, Submission

RECENT_MESSAGES = 50
RECENT_BYTES = 2**20
RETRYABLE = ("failed", "interrupted")

_m, _t = schema.messages.c, schema.turns.c
_NAME = sa.bindparam("name", type_=_m.id.type)
_HERE = _m.conversation_id == sa.bindparam("here")
_BY_ALIAS = sa.select(_m.id).where(_HERE, _m.alias == _NAME).correlate(None)
# An edit keeps its message's alias, so of several versions this prefers one with the same parts.
_NAMED = (
    SELECT.where(_HERE, _m.id.in_(sa.union_all(_BY_ALIAS, sa.select(_NAME))))
    .order_by((_m.parts == sa.bindparam("parts")).desc(), _m.position.desc())
    .limit(1)
)


class Spot(NamedTuple):
    conversation: Locked
    parent_id: str | None
    drafts: Sequence[Draft] = ()
    """Those that are still to be stored."""
    model: Row | None = None
    """The turn whose agent and context the new one takes, where the request names none."""


class AlreadySent(Conflict):
    """The request repeats the one that started this turn."""

    def __init__(self, turn: Row) -> None:
        super().__init__("already_sent", turnId=turn.id)
        self.turn = turn


class Undecided(Conflict):
    """Whether the prompt is a repeat depends on what these turns have said. Stop them first."""

    def __init__(self, turns: list[Row]) -> None:
        super().__init__("turn_in_progress", turnId=turns[0].id)
        self.turns = turns


def find(db: sa.Connection, submission: Submission) -> Spot:
    """It locks the conversation."""
    match place := submission.place:
        case After():
            here, turn = _lock_around(db, submission, place.turn_id, is_turn=True)
            return Spot(here, turn.id, submission.drafts, turn)
        case Replacing():
            return _beside(db, submission, place)
        case Retrying():
            return _for_retry(db, *_lock_around(db, submission, place.turn_id, is_turn=True))
        case InChat():
            return _in_chat(db, submission, place)
    here = conversations.lock(db, submission.owner, submission.conversation_id or "")
    is_stored = submission.reuse_prompt and _ends_with_prompt(db, submission, here)
    return Spot(here, here.head_id, () if is_stored else submission.drafts)


def _lock_around(
    db: sa.Connection, submission: Submission, message_id: str, *, is_turn: bool = False
) -> tuple[Locked, Row]:
    """Lock a message's conversation, and read the message under that lock."""
    owner, missing = (
        submission.owner,
        NotFound("turn_not_found" if is_turn else "message_not_found"),
    )
    if submission.conversation_id:
        here = conversations.lock(db, owner, submission.conversation_id)
    else:
        found = db.scalar(sa.select(_m.conversation_id).where(_m.id == message_id))
        if not (found and (named := conversations.lock_named(db, owner, found))):
            raise missing
        here = named
    row = messages.by_id(db, message_id)
    if row is None or row.conversation_id != here.id or (is_turn and not row.is_turn):
        raise missing
    return here, row


def _beside(db: sa.Connection, submission: Submission, place: Replacing) -> Spot:
    here, old = _lock_around(db, submission, place.message_id)
    if old.role != "user":
        if submission.drafts:
            message = "`replaces` names a reply, which takes no `prompt`. To edit, name the prompt."
            raise Invalid("invalid_request", message)
        if tree.prompt_at_or_before(db, old.id) is None:
            raise Invalid("prompt_required", "No prompt comes before this reply.")
        return Spot(here, old.parent_id, model=old if old.is_turn else None)
    if not submission.drafts:
        raise Invalid("prompt_required", "`replaces` names a user's message, so send its new text.")
    [draft] = submission.drafts
    files = [part for part in old.parts if place.keep_files and isinstance(part, FilePart)]
    return Spot(here, old.parent_id, [draft._replace(parts=[*draft.parts, *files])])


def _for_retry(db: sa.Connection, here: Locked, turn: Row) -> Spot:
    """A reply that has been retried stands for its newest retry, whose work must not run again."""
    if turn.status not in RETRYABLE:
        message = f"Only a failed or interrupted turn can be retried. This one is {turn.status}."
        raise Conflict("not_retryable", message)
    first = db.scalar(sa.select(_t.retry_of).where(_t.id == turn.id)) or turn.id
    retries = tree.children(here.id, turn.parent_id).where(_t.retry_of == first)
    newest = first_row(db, db.execute(retries.limit(1))) or turn
    if newest.unfinished or newest.status == "complete":
        raise AlreadySent(newest)
    return Spot(here, turn.parent_id, model=newest)


def _in_chat(db: sa.Connection, submission: Submission, place: InChat) -> Spot:
    here, drafts = _lock_chat(db, submission, place.chat_id), submission.drafts
    if not drafts:
        named = _named(db, here, place.message_id)
        start = (named.id if named else None) if place.message_id else here.head_id
        if prompt_id := tree.prompt_at_or_before(db, start):
            return Spot(here, prompt_id)
        raise NotFound("message_not_found", "The chat has no such message to answer again.")
    # An edit back to an earlier text adds a version too, so that its id names what the client has.
    is_edit = place.message_id and not place.regenerate
    prompt = _named(db, here, drafts[-1].alias, () if is_edit else drafts[-1].parts)
    if prompt is None:
        return Spot(here, here.head_id, drafts)
    if prompt.role != "user":
        raise Invalid("invalid_request", "This message id belongs to a reply.")
    if not place.regenerate and prompt.parts != drafts[-1].parts:
        return Spot(here, prompt.parent_id, drafts)
    if not (place.regenerate or place.message_id):
        reply = tree.newest_child(db, prompt)
        if reply and reply.is_turn and (reply.unfinished or place.join_finished):
            raise AlreadySent(reply)
    return Spot(here, prompt.id)


def _lock_chat(db: sa.Connection, submission: Submission, chat_id: str) -> Locked:
    owner = submission.owner
    if here := conversations.lock_named(db, owner, chat_id):
        return here
    if not submission.drafts:
        raise conversations.not_found(chat_id)
    lock(db, f"chat {owner} {chat_id}")  # a copy of the request may be making it as well
    if here := conversations.lock_named(db, owner, chat_id):
        return here
    new = conversations.create(db, owner, agent_id=submission.agent_id, alias=chat_id)
    return Locked(new.id, agent_id=new.agent_id)


def _named(
    db: sa.Connection, here: Locked, name: str | None, parts: Sequence[Part] = ()
) -> Row | None:
    if name is None or here.head_id is None:
        return None
    where = {"here": here.id, "name": name, "parts": encoded(parts)}
    return first_row(db, prepared.rows(db, _NAMED, where))


def _ends_with_prompt(db: sa.Connection, submission: Submission, here: Locked) -> bool:
    recent = tree.page(db, here.head_id, RECENT_MESSAGES, RECENT_BYTES)
    last = next((row for row in recent if not _is_empty_reply(row)), None)
    if last is None or last.role != "user" or not _repeats(submission.drafts[-1].parts, last.parts):
        return False
    # A running turn's row may be empty, whatever it has streamed.
    running = [row for row in recent if row.unfinished and row.position > last.position]
    if running and all(turn.stopping or submission.if_busy == "interrupt" for turn in running):
        raise Undecided(running)
    return not running


def _is_empty_reply(row: Row) -> bool:
    """Thinking and data alone say nothing, to a token stream's client or to a model."""
    return row.role != "user" and not any(isinstance(p, TextPart | ToolPart) for p in row.parts)


def _repeats(prompt: list[Part], stored: list[Part]) -> bool:
    """A request that reuses the stored prompt need not send its files again."""
    files = (part for part in prompt if isinstance(part, FilePart))
    return text_of(prompt) == text_of(stored) and all(file in stored for file in files)
