"""The agent that needs no model."""

import asyncio
import re
from collections.abc import AsyncIterator

from turnstream import Turn, agent
from turnstream.protocol.parts import text_of


@agent(recovery="continue")
async def echo(turn: Turn) -> AsyncIterator[str]:
    """Repeats the prompt word by word."""
    rest = turn.prompt[len(text_of(turn.parts)) :]
    for index, word in enumerate(re.finditer(r"\S+\s*|\s+", rest)):
        if index:
            await asyncio.sleep(0.05)
        yield word[0]
