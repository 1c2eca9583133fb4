"""Conversations and messages under ids that a client made up."""

from dataclasses import dataclass, field, replace

import sqlalchemy as sa

from turnstream.errors import Refusal
from turnstream.store import conversations, messages, schema
from turnstream.store.database import lock
from turnstream.store.rows import COLUMNS, Row, first_row
from turnstream.store.submit import Draft, Submission

_c, _m = schema.conversations.c, schema.messages.c
_NAME = sa.bindparam("name", type_=_c.id.type)
_FIND = sa.select(_c.id).where(
    _c.owner == sa.bindparam("asker"),
    sa.or_(_c.alias == _NAME, _c.id == _NAME),
    _c.deleted_at.is_(None),
)


def find(db: sa.Connection, owner: str, chat_id: str) -> str | None:
    """The conversation with this alias or id."""
    found: str | None = db.scalar(_FIND, {"asker": owner, "name": chat_id})
    return found


def last_turn(db: sa.Connection, owner: str, conversation_id: str) -> Row | None:
    """The turn that the conversation ends with, if it ends with one."""
    rows = messages.page(db, owner, conversation_id, 1)
    return rows[0] if rows and rows[0].is_turn else None


class AlreadySent(Refusal):
    """The request repeats the one that started this turn."""

    def __init__(self, turn: Row) -> None:
        super().__init__(409, "already_sent", turnId=turn.id)
        self.turn = turn


@dataclass
class Placement:
    """Puts a prompt in its chat: at the end, or in the place of the message whose id it has."""

    chat_id: str
    regenerate: bool
    """Answer the stored prompt again. With no draft, the one at or before `message_id`."""
    message_id: str | None
    join_finished: bool
    """Whether the same prompt again is a repeated request even once its turn has ended."""
    removed: messages.Removed = field(default_factory=messages.Removed)
    """The turns that had to go."""

    def __call__(self, db: sa.Connection, submission: Submission) -> Submission:
        lock(db, f"chat {submission.owner} {self.chat_id}")
        here = find(db, submission.owner, self.chat_id)
        if here is None and submission.drafts:
            new = conversations.create(
                db, submission.owner, agent_id=submission.agent_id, alias=self.chat_id
            )
            return replace(submission, conversation_id=new.id)
        if here is None:
            raise conversations.not_found(self.chat_id)
        conversations.extend(db, submission.owner, here)
        submission = replace(submission, conversation_id=here)

        if not submission.drafts:
            prompt = _prompt_of(db, here, self.message_id)
        elif (known := _named(db, here, submission.drafts[-1].alias)) is None:
            return submission
        elif (prompt := known).role != "user":
            raise Refusal(400, "invalid_request", "This message id belongs to a reply.")
        elif not self.regenerate and prompt.parts != submission.drafts[-1].parts:
            self.removed = messages.remove_from(db, submission.owner, here, prompt.position)
            return submission
        elif not self.regenerate and not self.message_id:
            self._refuse_repeat(db, prompt)
        self.removed = messages.remove_from(db, submission.owner, here, prompt.position + 1)
        return replace(submission, drafts=[Draft("user", prompt.parts)], reuse_prompt=True)

    def _refuse_repeat(self, db: sa.Connection, prompt: Row) -> None:
        later = _in(prompt.conversation_id).where(_m.position > prompt.position)
        reply = first_row(db.execute(later.order_by(_m.position)))
        if reply and reply.is_turn and (reply.unfinished or self.join_finished):
            raise AlreadySent(reply)


def _in(conversation_id: str) -> "sa.Select[*tuple[object, ...]]":
    return sa.select(*COLUMNS).where(_m.conversation_id == conversation_id).limit(1)


def _named(db: sa.Connection, conversation_id: str, name: str | None) -> Row | None:
    if name is None:
        return None
    return first_row(db.execute(_in(conversation_id).where((_m.alias == name) | (_m.id == name))))


def _prompt_of(db: sa.Connection, conversation_id: str, message_id: str | None) -> Row:
    prompts = _in(conversation_id).where(_m.role == "user").order_by(_m.position.desc())
    if message_id:
        named = _named(db, conversation_id, message_id)
        prompts = prompts.where(_m.position <= named.position if named else sa.false())
    if prompt := first_row(db.execute(prompts)):
        return prompt
    raise Refusal(404, "message_not_found", "The chat has no such message to answer again.")
