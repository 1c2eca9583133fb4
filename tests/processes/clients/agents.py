"""The agent of the real workers. Its prompt is a folder, where files tell it to go on."""

import asyncio
import os
from pathlib import Path

from turnstream import AgentError, Thinking, ToolResult, ToolUse, agent


@agent(recovery="redo")
async def forecaster(turn):
    async def told(*names):
        while not (found := [name for name in names if Path(turn.prompt, name).exists()]):
            await asyncio.sleep(0.02)
        return found[0]

    if not turn.parts:
        for word in ("Look ", "it up."):
            yield Thinking(word)
            await asyncio.sleep(0.02)
        yield ToolUse("c1", "weather", {"city": "Oslo"})
        yield ToolResult("c1", "grey")
    for word in (f"Worker {os.getpid()} ", "says:"):
        yield word
        await asyncio.sleep(0.02)
    await told("more")
    yield " grey"
    if await told("end", "fail") == "fail":
        raise AgentError("The sky fell.")
    yield " all day. ☂"
