"""The chaos run's agents. A prompt is `TAG COUNT`, and a whole reply is COUNT numbered words.

Each word also names the run that made it, so that two attempts never say the same thing.
"""

import asyncio
import secrets

from turnstream import Checkpoint, ModelAgent, Turn, agent, tool
from turnstream.protocol.parts import text_of

PAUSE_S = 0.05


def note(tag, effect):
    """A side effect that outlives the worker."""
    with open("effects", "a") as ledger:
        ledger.write(f"{tag} {effect}\n")


async def words(turn, start=0):
    run = secrets.token_hex(2)
    for number in range(start, int(turn.prompt.split()[1])):
        yield f"{number}:{run} "
        await asyncio.sleep(PAUSE_S)


@agent(recovery="continue")
async def continuing(turn):
    async for word in words(turn, len(text_of(turn.parts).split())):
        yield word


@agent(recovery="redo")
async def redoing(turn):
    said = turn.checkpoint or 0
    async for word in words(turn, said):
        yield word
        said += 1
        if said % 10 == 0:
            yield Checkpoint(said)


@agent
async def once(turn):
    note(turn.prompt.split()[0], "once")
    async for word in words(turn):
        yield word


async def charge(turn: Turn):
    note(turn.prompt.split()[0], "charge")
    await asyncio.sleep(4 * PAUSE_S)
    return "charged"


@tool(approval=True)
async def refund(turn: Turn):
    note(turn.prompt.split()[0], "refund")
    await asyncio.sleep(4 * PAUSE_S)
    return "refunded"


tools = ModelAgent("tools", model="scripted", tools=[charge, refund])
