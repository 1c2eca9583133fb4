"""What a model may call."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from turnstream.authoring.outputs import File
from turnstream.authoring.turn import Turn
from turnstream.protocol.events import Data

TIMEOUT_S = 600.0

OUTCOME_UNKNOWN = (
    "Outcome unknown: this call was interrupted, and may or may not have taken effect."
    " Do not repeat it without checking, or asking the user."
)
NOT_RUN = "This call was not run: the reply ended first."
DENIED = "The user denied this call, so it was not run."

Emit = Callable[[Data | File], None]
Run = Callable[[Turn, Emit], Awaitable[Any]]


class ToolError(Exception):
    """Raise this in a tool for an error whose message both the model and the user may read."""


@dataclass(frozen=True)
class Policy:
    approval: bool = False
    """The turn's owner must say yes to each call."""
    repeatable: bool = False
    """A call that a crash cut off may run again."""
    timeout_s: float = TIMEOUT_S

    def __post_init__(self) -> None:
        if not self.timeout_s > 0:
            raise ValueError(f"timeout_s must be above 0, not {self.timeout_s!r}")


class Tool(ABC):
    def __init__(self, name: str, description: str, schema: dict[str, Any], policy: Policy) -> None:
        self.name = wire_name(name)
        self.description = description
        self.schema = schema
        self.policy = policy

    def definition(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.schema}
        return {"type": "function", "function": function}

    @abstractmethod
    def bind(self, args: dict[str, Any]) -> Run:
        """The call, not yet begun. Raises `ToolError` if the arguments are wrong."""


def wire_name(name: str) -> str:
    """A name that every provider accepts."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if 0 < len(plain) <= 64 and name.isascii():
        return plain
    return f"{plain[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if named.setdefault(tool.name, tool) is not tool:
            raise ValueError(f"two tools are named {tool.name!r}")
    return named
