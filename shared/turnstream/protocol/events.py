"""The steps of a turn as viewers see them. They know no wire format."""

from typing import Any, Literal

from turnstream.protocol.parts import FilePart, Part, Tagged, Wire


class Usage(Wire, frozen=True, omit_defaults=False):
    """Tokens spent. What an agent yields is added up; `total` defaults to the sum of the rest."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    total: int = 0

    def __add__(self, more: "Usage") -> "Usage":
        total = more.total or more.input + more.output + more.cache_read + more.cache_write
        return Usage(
            self.input + more.input,
            self.output + more.output,
            self.cache_read + more.cache_read,
            self.cache_write + more.cache_write,
            self.total + total,
        )


class Text(Tagged, frozen=True, tag="text", gc=False):
    delta: str


class Thinking(Tagged, frozen=True, tag="thinking", gc=False):
    delta: str


class ToolUse(Tagged, frozen=True, tag="tool_use"):
    """A tool call. `memo` is stored for the agent's later use, and no viewer gets it."""

    id: str
    name: str
    args: Any
    memo: Any = None


class ToolPreview(Tagged, frozen=True, tag="tool_result"):
    id: str
    is_error: bool
    preview: str


class Approval(Tagged, frozen=True, tag="approval"):
    """A tool call needs its owner's yes, or, with `approved`, has had its answer."""

    id: str
    name: str
    args: Any
    approved: bool | None = None


class Data(Tagged, frozen=True, tag="data"):
    """An agent's own progress, citations and the like."""

    name: str
    value: Any


class Snapshot(Tagged, frozen=True, tag="snapshot"):
    """Replaces everything that the viewer holds of this turn."""

    parts: list[Part]


class Done(Tagged, frozen=True, tag="done"):
    session_id: str
    stop_reason: Literal["end_turn", "max_tokens"]
    usage: Usage | None = None


class Error(Tagged, frozen=True, tag="error"):
    session_id: str
    stop_reason: Literal["aborted", "error", "interrupted"]
    error_message: str | None = None
    usage: Usage | None = None


Outcome = Done | Error
Event = (
    Text | Thinking | ToolUse | ToolPreview | Approval | Data | FilePart | Snapshot | Done | Error
)
