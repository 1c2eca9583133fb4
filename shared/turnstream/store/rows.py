"""A message's row, as the API reads it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import force_setattr

from turnstream.protocol.entry import START
from turnstream.protocol.events import Done, Error, Outcome, Usage
from turnstream.protocol.jobs import Job
from turnstream.protocol.message import Message, Role, Status, StopReason, content
from turnstream.protocol.parts import Part, ended, text_of, with_approvals
from turnstream.store.schema import messages


class Row(msgspec.Struct, frozen=True):
    id: str
    conversation_id: str
    position: int
    owner: str
    role: Role
    parts: list[Part]
    status: Status
    created_at: datetime
    updated_at: datetime
    alias: str | None = None
    agent_id: str | None = None
    request_hash: str | None = None
    unfinished: bool = False
    stop: str | None = None
    cursor: str | None = None
    stop_reason: StopReason | None = None
    error_message: str | None = None
    usage: Usage | None = None
    attempt: int = 0

    def __post_init__(self) -> None:
        if not self.unfinished:
            force_setattr(self, "parts", ended(self.parts))

    @property
    def stored_parts(self) -> list[Part]:
        """A lapse is worked out on reading. The stored format has no such value."""
        return with_approvals(self.parts, "lapsed", "pending")

    @property
    def is_turn(self) -> bool:
        return self.request_hash is not None

    @property
    def entry_id(self) -> bytes:
        """The entry of the log at which `parts` stand."""
        return self.cursor.encode() if self.cursor else START

    @property
    def job(self) -> Job:
        return Job.of(self.agent_id or "", self.id, self.owner)

    @property
    def outcome(self) -> Outcome | None:
        match self.stop_reason:
            case None:
                return None
            case "end_turn" | "max_tokens":
                return Done(self.conversation_id, self.stop_reason, self.usage)
        return Error(self.conversation_id, self.stop_reason, self.error_message, self.usage)

    def message(self) -> Message:
        return Message(
            id=self.id,
            conversation_id=self.conversation_id,
            role=self.role,
            content=content(self.role, text_of(self.parts), self.status),
            parts=self.parts,
            status=self.status,
            agent_id=self.agent_id,
            created_at=self.created_at,
            updated_at=self.updated_at,
            stop_reason=self.stop_reason,
            error_message=self.error_message,
            usage=None if self.unfinished else self.usage,
        )


COLUMNS: Sequence[sa.Column[Any]] = [messages.c[name] for name in Row.__struct_fields__]


def all_rows(result: Iterable[Sequence[Any]]) -> list[Row]:
    return [Row(*values) for values in result]


def first_row(result: Iterable[Sequence[Any]]) -> Row | None:
    return next(iter(all_rows(result)), None)
