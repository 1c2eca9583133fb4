"""The agents that the workers of the browser tests load."""

import asyncio
import json
import os
import time
from pathlib import Path

import turnstream
from turnstream import AgentError, ModelAgent, Turn, agent


async def perform(turn: Turn):
    """Yield what a test appends to the file that the prompt names. See `Site.say`."""
    path = Path(os.environ["BROWSER_SCRIPTS"], turn.prompt)
    path.touch()
    with path.open("rb") as file:
        while True:
            line = file.readline()
            while not line.endswith(b"\n"):
                await asyncio.sleep(0.005)
                line += file.readline()
            match json.loads(line):
                case str(text):
                    yield text
                case ["end"]:
                    return
                case ["fail", message]:
                    raise AgentError(message)
                case ["sleep", seconds]:
                    await asyncio.sleep(seconds)
                case ["clock"]:
                    yield f"@{time.time() * 1000:.0f} "
                case ["file", hexadecimal, *fields]:
                    yield turnstream.File(bytes.fromhex(hexadecimal), *fields)
                case [output, *fields]:
                    yield getattr(turnstream, output)(*fields)


@agent(recovery="redo")
async def scripted(turn: Turn):
    """Starts its script again on another worker."""
    async for output in perform(turn):
        yield output


@agent
async def fragile(turn: Turn):
    """Does not survive its worker."""
    async for output in perform(turn):
        yield output


@agent
async def shout(turn: Turn):
    """Repeats the prompt in capitals, after the number of earlier messages."""
    yield f"{len(turn.history)} {turn.prompt.upper()}"


@agent(recovery="redo")
async def careful(turn: Turn):
    """Asks before it pays."""
    if "pay" not in turn.calls:
        yield turnstream.ToolUse("pay", "pay", {"amount": 5})
        yield turnstream.AskApproval("pay")
    elif turn.calls["pay"].approved:
        yield turnstream.ToolResult("pay", "receipt 17")
        yield "Paid."
    else:
        yield turnstream.ToolResult("pay", "denied", is_error=True)
        yield "Not paid."


@agent(recovery="redo")
async def twice(turn: Turn):
    """Asks about two calls: one after the other, or both at once if the prompt is "together"."""
    for name in "first", "second":
        if name not in turn.calls:
            yield turnstream.ToolUse(name, name, {"amount": 5})
        if name not in turn.calls or turn.calls[name].approved is None:
            yield turnstream.AskApproval(name)
            if turn.prompt != "together":
                return
    if [call.approved is not None for call in turn.calls.values()] == [True, True]:
        yield str([turn.calls[name].approved for name in ("first", "second")])


def refund():
    """Adds a line to a file each time that it runs."""
    with Path(os.environ["BROWSER_SCRIPTS"], "refunds").open("a") as refunds:
        refunds.write("refund\n")
    return "refunded"


clerk = ModelAgent("clerk", model="m", tools=[refund])

AWKWARD = {
    "id": 1234567890123456789,
    "ids": [-(2**63), 2**53 + 1, 10**30],
    "floats": [1.0, -0.0, 0.1 + 0.2, 1e21, 1.2345678901234568e18, 5e-324],
    "amount": 5,
    "\u0430mount": 500,
    "amount\u200b": 5000,
    "file": "report\u202efdp.exe",
    "host": "p\u0430ypal.example",
    "blank": "a\u00a0b\u3164\ufe0f\U000e0041\u2028",
    "greeting": "Hi\nПривет",
    "__proto__": {"admin": True},
}


@agent(recovery="redo")
async def awkward(turn: Turn):
    """Asks about arguments that are easy to show wrongly."""
    if "pay" not in turn.calls:
        yield turnstream.ToolUse("pay", "p\u0430y", AWKWARD)
        yield turnstream.AskApproval("pay")
    else:
        yield "The same." if repr(turn.parts[0].args) == repr(AWKWARD) else "Changed."
