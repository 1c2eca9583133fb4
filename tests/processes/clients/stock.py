"""The stock clients behind one interface: send, follow, resume, stop, and what each then holds."""

import asyncio
import json
import secrets
from typing import NamedTuple

import pytest

from tests.harness.client import KEYS
from tests.harness.processes import eventually

openai = pytest.importorskip("openai")

AI_SDK = ["ai6", "ai7", "workflow"]
OPENAI = ["openai-js", "openai-python"]
KINDS = AI_SDK + OPENAI


class Held(NamedTuple):
    """`status` is a stored message's, or "error" where the client has reported one."""

    status: str
    parts: list


def stored(message):
    """A stored message, in the terms of `Held`."""
    parts = [
        ("tool", part["name"], part["args"], part.get("preview"))
        if part["type"] == "tool"
        else (part["type"], part["text"])
        for part in message["parts"]
    ]
    return Held(message["status"], parts)


def ui_parts(parts):
    return [
        ("tool", part["type"].removeprefix("tool-"), part["input"], part.get("output"))
        if part["type"].startswith("tool-")
        else (part["type"].replace("reasoning", "thinking"), part["text"])
        for part in parts
    ]


def output_parts(items):
    results = {i["call_id"]: i["output"] for i in items if i["type"] == "function_call_output"}
    parts = []
    for item in items:
        if item["type"] == "message":
            parts.append(("text", item["content"][0]["text"]))
        elif item["type"] == "reasoning":
            parts.append(("thinking", item["summary"][0]["text"]))
        elif item["type"] == "function_call":
            arguments = json.loads(item["arguments"])
            parts.append(("tool", item["name"], arguments, results.get(item["call_id"])))
    return parts


class Stock:
    async def shows(self, text):
        async def check():
            return text in await self.text()

        await eventually(check, 60)


class InNode(Stock):
    """Any other method is the one of that name in driver.mjs."""

    def __init__(self, driver):
        self.id = secrets.token_hex(8)
        self._driver = driver

    def __getattr__(self, method):
        async def call(*args):
            response = await self._driver.post(f"/{self.id}/{method}", json=args)
            assert response.is_success, response.text
            return response.json()

        return call


class AiSdk(InNode):
    async def turn_id(self):
        return (await self.now())["turnId"]

    async def text(self):
        replies = [m for m in (await self.now())["messages"][-1:] if m["role"] == "assistant"]
        return "".join(p["text"] for m in replies for p in m["parts"] if p["type"] == "text")

    async def held(self):
        chat = await self.settled()
        (reply,) = [message for message in chat["messages"] if message["role"] == "assistant"]
        status = "error" if chat["status"] == "error" else reply["metadata"]["status"]
        return Held(status, ui_parts(reply["parts"]))


class Responses(Stock):
    async def turn_id(self):
        return (await self.now())["events"][0]["response"]["id"]

    async def text(self):
        events = (await self.now())["events"]
        return "".join(e["delta"] for e in events if e["type"] == "response.output_text.delta")

    async def held(self):
        end = await self.settled()
        if end.get("error"):
            return Held("error", [])
        status = {"completed": "complete", "cancelled": "stopped", "failed": "error"}
        return Held(status[end["response"]["status"]], output_parts(end["response"]["output"]))


class OpenAiJs(Responses, InNode):
    pass


class OpenAiPython(Responses):
    def __init__(self, urls):
        self._urls = urls
        self.sdk = openai.AsyncOpenAI(base_url=f"{urls[0]}/v1", api_key=KEYS["ada"])

    async def _read(self, **params):
        try:
            async with self.sdk.responses.stream(**params) as stream:
                async for event in stream:
                    self._events.append(event.to_dict(warnings=False))
        except Exception as error:
            self._error = repr(error)

    def _start(self, events, **params):
        self._events, self._error = events, None
        self._running = asyncio.create_task(self._read(**params))

    async def send(self, prompt):
        self._start([], model="", input=prompt)

    async def follow(self, turn_id):
        self._start([], response_id=turn_id)

    async def resume(self):
        self.sdk.base_url = f"{self._urls[-1]}/v1"
        after = self._events[-1]["sequence_number"]
        self._start(self._events, response_id=await self.turn_id(), starting_after=after)

    async def stop(self):
        await self.sdk.responses.cancel(await self.turn_id())

    async def now(self):
        return {"events": self._events, "error": self._error}

    async def settled(self):
        await asyncio.wait_for(self._running, 60)
        return await self.now() | {"response": self._events[-1].get("response")}
