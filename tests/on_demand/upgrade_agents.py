"""Agents that run unchanged on version 0.1.0 and on this one. They note their work in `ran`."""

import asyncio
import json
from pathlib import Path

from turnstream import (
    AgentError,
    Checkpoint,
    Data,
    FilePart,
    ModelAgent,
    Thinking,
    ToolResult,
    ToolUse,
    Turn,
    Usage,
    agent,
    tool,
)

RAN, UPGRADED = Path("ran"), Path("upgraded")


def note(work):
    with RAN.open("a") as file:
        print(work, file=file)


def charge(order: str) -> str:
    """Charge for an order."""
    note(f"charge {order}")
    return f"Charged for {order}."


@tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    note(f"refund {order}")
    return f"Refunded {order}."


shop = ModelAgent("shop", tools=[charge, refund])


@agent
async def teller(turn: Turn):
    yield Thinking("Hmm ☕")
    yield ToolUse("look", "look", {"for": turn.prompt}, memo={"kept": True})
    yield ToolResult("look", f'"Found"\n{turn.prompt} ' * 2000)
    yield Data("sources", [1, {"big": 2**70}])
    yield Usage(input=7, output=3)
    yield f"About {turn.prompt}"
    if turn.prompt == "failure":
        raise AgentError("It broke.")
    if turn.prompt == "silence":
        await asyncio.Event().wait()


@agent(recovery="redo")
async def redoer(turn: Turn):
    if not turn.checkpoint:
        yield "Saved. "
        yield Checkpoint({"step": 1})
    if not UPGRADED.exists():
        yield "Taken back."
        await asyncio.Event().wait()
    yield f"From step {turn.checkpoint['step']}."


@agent(recovery="continue")
async def continuer(turn: Turn):
    yield "Second half." if turn.parts else "First half. "
    if not UPGRADED.exists():
        await asyncio.Event().wait()


@agent
async def interruptible(turn: Turn):
    yield "Only in the log."
    await asyncio.Event().wait()


@agent
async def witness(turn: Turn):
    """Writes down all that it is given of the conversation."""
    seen = [
        {
            "role": message.role,
            "content": message.content,
            "files": [
                (p.media_type, p.url, p.name) for p in message.parts if isinstance(p, FilePart)
            ],
            "calls": {
                id: (c.started, c.approved, c.result, c.memo) for id, c in message.calls.items()
            },
        }
        for message in turn.history
    ]
    Path(f"{turn.id}.json").write_text(json.dumps(seen))
    yield "Seen."
