"""What an agent may yield, beyond the events that reach viewers unchanged.

The worker has stored a tool record or a checkpoint by the time the agent's `yield` returns.
"""

from dataclasses import dataclass
from typing import Any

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


Output = (
    str
    | Text
    | Thinking
    | Data
    | Snapshot
    | ToolUse
    | ToolStart
    | ToolResult
    | AskApproval
    | Checkpoint
    | Usage
    | MaxTokens
)
