"""Agents that hold a slot or a thread for as long as their prompt is `hold`."""

import asyncio
import socket
import threading

import anyio.to_thread

from turnstream import agent

_look_up = socket.getaddrinfo


def block(prompt):
    if prompt == "hold":
        with open("blocked", "a") as marks:
            marks.write(".")
        threading.Event().wait()


def look_up(host, *args, **options):
    """The name `hold` stands for one whose server never answers."""
    block(host)
    return _look_up(host, *args, **options)


socket.getaddrinfo = look_up


@agent
async def slot(turn):
    with open("running", "a") as marks:
        marks.write(turn.owner[0])
    await asyncio.Future()
    yield


@agent
async def threaded(turn):
    """Makes 200 blocking calls of the kind that the context names."""
    call = {
        "asyncio": lambda: asyncio.to_thread(block, turn.prompt),
        "anyio": lambda: anyio.to_thread.run_sync(block, turn.prompt),
        "look-up": lambda: asyncio.get_running_loop().getaddrinfo(turn.prompt, 80),
    }[turn.context["kind"]]
    await asyncio.gather(*(call() for _ in range(200)))
    yield "Done."
