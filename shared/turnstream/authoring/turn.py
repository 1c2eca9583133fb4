"""What an agent is given."""

from dataclasses import dataclass, field
from typing import Any

from turnstream.protocol.history import HistoryMessage, ToolCall
from turnstream.protocol.parts import FilePart, Part
from turnstream.settings import Settings


@dataclass(frozen=True)
class Turn:
    prompt: str
    files: list[FilePart] = field(default_factory=list)
    history: list[HistoryMessage] = field(default_factory=list)
    """The messages before the prompt, oldest first, without empty replies."""

    owner: str = ""
    claims: dict[str, Any] = field(default_factory=dict)
    """Verified: the claims of the owner's token, or what an embedding app supplied."""
    context: dict[str, Any] = field(default_factory=dict)
    """Untrusted: whatever the request sent as `context`."""

    parts: list[Part] = field(default_factory=list)
    """What earlier attempts left of this reply. The agent's output is added to it."""
    calls: dict[str, ToolCall] = field(default_factory=dict)
    """The tool calls that earlier attempts recorded."""
    checkpoint: Any = None

    id: str = ""
    conversation_id: str = ""
    settings: Settings = field(default_factory=Settings, repr=False)
