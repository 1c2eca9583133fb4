"""What agent authors import. The modules below it are shared by the API and the worker."""

from typing import TYPE_CHECKING

from turnstream.authoring.agents import Agent, agent
from turnstream.authoring.functions import tool
from turnstream.authoring.mcp import MCP
from turnstream.authoring.outputs import (
    AskApproval,
    Checkpoint,
    File,
    MaxTokens,
    Output,
    ToolResult,
    ToolStart,
)
from turnstream.authoring.tools import ToolError
from turnstream.authoring.turn import Turn
from turnstream.errors import AgentError
from turnstream.protocol.events import Data, Snapshot, Text, Thinking, ToolUse, Usage
from turnstream.protocol.history import HistoryMessage, ToolCall
from turnstream.protocol.parts import DataPart, FilePart, Part, TextPart, ThinkingPart, ToolPart

if TYPE_CHECKING:
    from turnstream.model.agent import ModelAgent
else:

    def __getattr__(name: str) -> object:
        """The model client is imported on first use, because a replica has no use for it."""
        if name != "ModelAgent":
            raise AttributeError(f"module 'turnstream' has no attribute {name!r}")
        from turnstream.model.agent import ModelAgent

        return ModelAgent


__all__ = [
    "MCP",
    "Agent",
    "AgentError",
    "AskApproval",
    "Checkpoint",
    "Data",
    "DataPart",
    "File",
    "FilePart",
    "HistoryMessage",
    "MaxTokens",
    "ModelAgent",
    "Output",
    "Part",
    "Snapshot",
    "Text",
    "TextPart",
    "Thinking",
    "ThinkingPart",
    "ToolCall",
    "ToolError",
    "ToolPart",
    "ToolResult",
    "ToolStart",
    "ToolUse",
    "Turn",
    "Usage",
    "agent",
    "tool",
]
