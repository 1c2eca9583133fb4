"""Earlier messages and their tool calls, as an agent gets them."""

from dataclasses import dataclass, field
from typing import Any, Literal

from turnstream.protocol.parts import Part, text_of


@dataclass(frozen=True)
class ToolCall:
    """What the database knows of a tool call, beyond its part."""

    started: bool = False
    approved: bool | None = None
    result: str | None = None
    memo: Any = None


@dataclass(frozen=True)
class HistoryMessage:
    role: Literal["user", "assistant"]
    parts: list[Part]
    calls: dict[str, ToolCall] = field(default_factory=dict)

    @property
    def content(self) -> str:
        return text_of(self.parts)
