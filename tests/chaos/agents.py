"""The chaos run's agents. They obey an `Order`, and write down what they see and do.

Each word also names the run that made it, so that two attempts never say the same thing.
"""

import asyncio
import base64
import json
import secrets
from pathlib import Path

from turnstream import AgentError, Checkpoint, File, FilePart, ModelAgent, Turn, agent, tool
from turnstream.protocol.parts import ToolPart, text_of

# Relative, because a worker imports this folder as the package `chaos`.
from .script import MEDIA_TYPE, PAUSE_S, bytes_of, digest, order_in


def note(ledger, *entry):
    """One write of one line, which outlives the worker."""
    with open(ledger, "ab", buffering=0) as file:
        file.write(json.dumps(entry).encode() + b"\n")


def look(turn):
    """Note the conversation as this attempt was given it, in the form of `tree.Node.view`."""

    def prompt(text, parts):
        urls = [part.url for part in parts if isinstance(part, FilePart)]
        return ["user", text, [digest(base64.b64decode(url.partition(",")[2])) for url in urls]]

    def reply(text, parts):
        return ["assistant", text, [p.name for p in parts if isinstance(p, FilePart | ToolPart)]]

    views = {"user": prompt, "assistant": reply}
    history = [views[message.role](message.content, message.parts) for message in turn.history]
    note("sights", turn.id, [*history, prompt(turn.prompt, turn.files)])


def picture(order):
    return File(bytes_of(order.picture), MEDIA_TYPE, order.picture)


async def reply(turn, start=0):
    look(turn)
    order, run = order_in(turn.prompt), secrets.token_hex(2)
    if order.draws and not any(isinstance(part, FilePart) for part in turn.parts):
        yield picture(order)
    for number in range(start, order.words):
        yield f"{number}:{run} "
        if number + 1 == order.fails_at and order.fails_now(Path.cwd()):
            raise AgentError("As ordered.")
        await asyncio.sleep(PAUSE_S)


@agent(recovery="continue")
async def continuing(turn):
    async for output in reply(turn, len(text_of(turn.parts).split())):
        yield output


@agent(recovery="redo")
async def redoing(turn):
    said = turn.checkpoint or 0
    async for output in reply(turn, said):
        yield output
        if isinstance(output, str) and (said := said + 1) % 10 == 0:
            yield Checkpoint(said)


@agent
async def once(turn):
    note("effects", turn.id, "once")
    async for output in reply(turn):
        yield output


async def charge(turn: Turn):
    note("effects", turn.id, "charge")
    await asyncio.sleep(4 * PAUSE_S)
    order = order_in(turn.prompt)
    return picture(order) if order.draws else "charged"


@tool(approval=True)
async def refund(turn: Turn):
    note("effects", turn.id, "refund")
    await asyncio.sleep(4 * PAUSE_S)
    return "refunded"


_model = ModelAgent("model", model="scripted", tools=[charge, refund])


@agent(recovery="redo")
async def tools(turn):
    look(turn)
    async for output in _model(turn):
        yield output
