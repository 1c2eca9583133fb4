"""What an agent may yield, beyond the events that reach viewers unchanged.

The worker has stored a tool record, a checkpoint or a file by the time the agent's `yield` returns.
"""

from dataclasses import dataclass, field
from typing import Any

from turnstream.protocol.data_urls import plain_type
from turnstream.protocol.events import Data, Snapshot, Text, Thinking, ToolUse, Usage


@dataclass(frozen=True)
class ToolStart:
    """The call is about to run. A later attempt sees this as `turn.calls[id].started`."""

    id: str


@dataclass(frozen=True)
class ToolResult:
    """A call's whole result, kept for the model. Viewers get a preview of it."""

    id: str
    result: Any
    is_error: bool = False
    preview: str | None = None
    """What viewers get instead, where the result is not for them."""


@dataclass(frozen=True)
class AskApproval:
    """Once the agent returns, wait for the owner's answer on this call, then run it again."""

    id: str


@dataclass(frozen=True)
class Checkpoint:
    """JSON data that the next attempt gets back as `turn.checkpoint`."""

    state: Any


@dataclass(frozen=True)
class MaxTokens:
    """The reply was cut short by a length limit, so the turn ends with `max_tokens`."""


@dataclass(frozen=True)
class File:
    """A file for the user. It is stored, and the reply gets a part that refers to it."""

    data: bytes = field(repr=False)
    media_type: str
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | bytearray | memoryview):
            raise TypeError(f"a File's data is bytes, not {type(self.data).__name__}")
        if not (media_type := plain_type(self.media_type)):
            raise ValueError(f"a File's media type is like image/png, not {self.media_type!r}")
        object.__setattr__(self, "data", bytes(self.data))
        object.__setattr__(self, "media_type", media_type)


Output = (
    str
    | Text
    | Thinking
    | Data
    | File
    | Snapshot
    | ToolUse
    | ToolStart
    | ToolResult
    | AskApproval
    | Checkpoint
    | Usage
    | MaxTokens
)
