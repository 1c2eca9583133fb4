"""Agents that do what a test writes, line by line, into the file that their prompt names."""

import asyncio
import contextlib
import itertools
import os
import signal
import threading
import time
from pathlib import Path

from turnstream import Checkpoint, ToolUse, agent
from turnstream.protocol.parts import text_of


async def hang():
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(600)


async def obey(turn, start=0, skip_words=0):
    with open(f"{turn.prompt}.runs", "a") as runs:
        runs.write(f"{os.getpid()}\n")
    try:
        for index in itertools.count(start):
            while len(lines := Path(turn.prompt).read_text().split("\n")) <= index + 1:
                await asyncio.sleep(0.02)
            match lines[index]:
                case "END":
                    return
                case "DIE":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "BLOCK":
                    time.sleep(10)
                case "HANG":
                    await hang()
                case "THREAD":
                    threading.Thread(target=time.sleep, args=(600,), daemon=False).start()
                    await asyncio.to_thread(time.sleep, 600)
                case "FREEZE":
                    Path(f"{turn.prompt}.frozen").touch()
                    time.sleep(600)
                case "SAVE":
                    yield Checkpoint(index + 1)
                case "TOOL":
                    yield ToolUse(f"call-{index}", "look", {})
                case "FLOOD":
                    for _ in range(12_000):
                        yield "x" * 999 + " "
                case _ if skip_words:
                    skip_words -= 1
                case word:
                    yield word.replace("PID", str(os.getpid())) + " "
    finally:
        Path(f"{turn.prompt}.{os.getpid()}.left").touch()


@agent
async def once(turn):
    async for output in obey(turn):
        yield output


@agent(recovery="continue")
async def continuing(turn):
    async for output in obey(turn, skip_words=len(text_of(turn.parts).split())):
        yield output


@agent(recovery="redo")
async def redoing(turn):
    async for output in obey(turn, start=turn.checkpoint or 0):
        yield output
