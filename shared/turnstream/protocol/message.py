"""Conversations and messages as their owners see them."""

import os
import time
import uuid
from datetime import datetime
from typing import Literal

from turnstream.protocol.events import Done, Outcome, Usage
from turnstream.protocol.parts import Part, Wire

Role = Literal["user", "assistant"]
Status = Literal["queued", "streaming", "waiting", "complete", "stopped", "failed", "interrupted"]
StopReason = Literal["end_turn", "max_tokens", "aborted", "error", "interrupted"]

STOPPED_MARK = " [stopped]"
_STATUS_OF: dict[str, Status] = {
    "aborted": "stopped",
    "error": "failed",
    "interrupted": "interrupted",
}


class Conversation(Wire, frozen=True, kw_only=True):
    id: str
    title: str | None = None
    agent_id: str | None = None
    pinned_at: datetime | None = None
    archived_at: datetime | None = None
    created_at: datetime
    updated_at: datetime
    head_id: str | None = None
    """The last message of its current branch."""


class Message(Wire, frozen=True, kw_only=True):
    id: str
    conversation_id: str
    role: Role
    content: str
    parts: list[Part]
    status: Status
    agent_id: str | None
    created_at: datetime
    updated_at: datetime
    stop_reason: StopReason | None = None
    error_message: str | None = None
    usage: Usage | None = None
    parent_id: str | None = None
    sibling_ids: list[str] | None = None
    """Its versions, oldest first, if it has more than one."""


def content(role: Role, text: str, status: Status) -> str:
    if role == "user":
        return text
    return text.strip() + (STOPPED_MARK if status == "stopped" else "")


def without_mark(text: str) -> str | None:
    """The text before a client's own stopped mark, or None if it has none."""
    if text.endswith(STOPPED_MARK) or text == STOPPED_MARK.lstrip():
        return text[: -len(STOPPED_MARK)]
    return None


def status_of(outcome: Outcome) -> Status:
    return "complete" if isinstance(outcome, Done) else _STATUS_OF[outcome.stop_reason]


def age_s(id: str) -> float:
    """The time since `new_id` made this id."""
    return time.time() - (uuid.UUID(id).int >> 80) / 1000


def new_id() -> str:
    """A version 7 UUID. They start with the time, which keeps inserts at the end of an index."""
    value = (time.time_ns() // 1_000_000) << 80 | int.from_bytes(os.urandom(10))
    return str(uuid.UUID(int=value & ~(0xF << 76 | 3 << 62) | 7 << 76 | 2 << 62))
