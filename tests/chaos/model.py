"""The model behind the `tools` agent: it charges, asks to refund, then counts like the others."""

import asyncio
import json
import secrets

from tests.chaos.script import PAUSE_S, order_in
from tests.harness.provider import RESET, call, refuse, say


class Pause(asyncio.Event):
    async def wait(self):
        await asyncio.sleep(PAUSE_S)


def respond(folder, body):
    """An order to fail is carried out between the two tools if it is even, else in the text."""
    order, results = None, 0
    for message in body["messages"]:
        if message["role"] == "user" and (found := order_in(json.dumps(message["content"]))):
            order, results = found, 0
        results += message["role"] == "tool"
    if results == 1 and order.fails_at % 2 == 0 and order.fails_now(folder):
        return refuse(403, "As ordered.")
    if results < 2:
        return call(["charge", "refund"][results])
    run = secrets.token_hex(2)
    steps = [step for number in range(order.words) for step in (f"{number}:{run} ", Pause())]
    return say(*steps[: 2 * order.fails_at], RESET) if order.fails_now(folder) else say(*steps)
