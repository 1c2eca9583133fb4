"""Agents whose worker kills itself, once, at the point that the turn's context names."""

import contextlib
import os
import signal
from pathlib import Path

from turnstream import ModelAgent, ToolResult, ToolStart, ToolUse, Turn, agent, tool


def die_at(point, turn):
    if turn.context.get("die") == point and not Path("died").exists():
        Path("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)


def count(turn: Turn):
    """Adds a line to a file in the worker's folder."""
    with Path("runs").open("a") as runs:
        runs.write("run\n")
    die_at("in the tool", turn)
    return "counted"


model = ModelAgent(
    "plain",
    tools=[
        count,
        tool(count, name="recount", repeatable=True),
        tool(count, name="ask", approval=True),
    ],
)
POINTS = {ToolUse: "after the call", ToolStart: "after the start", ToolResult: "after the result"}


@agent(recovery="redo")
async def mortal(turn):
    async with contextlib.aclosing(model(turn)) as outputs:
        async for output in outputs:
            if isinstance(output, ToolResult):
                die_at("before the result", turn)
            yield output
            die_at(POINTS.get(type(output), "elsewhere"), turn)
