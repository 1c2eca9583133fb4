"""A request for a turn, whatever wire format it came in. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from turnstream.protocol.message import Role
from turnstream.protocol.parts import Part

IfBusy = Literal["reject", "queue", "interrupt"]


class Draft(NamedTuple):
    role: Role
    parts: list[Part]
    alias: str | None = None


@dataclass(frozen=True)
class After:
    """Go on from a turn, on a new branch if others have. Other branches' turns are no obstacle."""

    turn_id: str


@dataclass(frozen=True)
class Replacing:
    """Add a version of a message: of a prompt with the draft, or of a reply with no draft."""

    message_id: str
    keep_files: bool = False


@dataclass(frozen=True)
class Retrying:
    """Add a version of a failed or interrupted reply, which goes on from its last step."""

    turn_id: str


@dataclass(frozen=True)
class InChat:
    """Under ids that a client made up: at the end, or as a version of the message with that id."""

    chat_id: str
    regenerate: bool
    """Answer the stored prompt again. With no draft, the one at or before `message_id`."""
    message_id: str | None
    join_finished: bool
    """Whether the same prompt again is a repeated request even once its turn has ended."""


@dataclass(frozen=True, kw_only=True)
class Submission:
    owner: str
    drafts: Sequence[Draft] = ()
    """Messages to store before the turn. The last one is the prompt."""
    conversation_id: str | None = None
    place: After | Replacing | Retrying | InChat | None = None
    """Without one, the turn goes at the end of the current branch, or into a new conversation."""
    agent_id: str | None = None
    context: dict[str, Any] = field(default_factory=dict)
    claims: dict[str, Any] = field(default_factory=dict)
    if_busy: IfBusy = "reject"
    reuse_prompt: bool = False
    """Do not store the prompt again if the conversation, empty replies aside, ends with it."""
    idempotency_key: str | None = None
    request_hash: str = ""
    """Tells a repeated request from another with the same key or cursor."""
    is_resent: bool = False
    """Its client says that it has sent this request before."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What a wire format must remember of the request. No agent sees it."""
