"""A scripted chat-completions endpoint. It lives in the load's process, so both share a clock.

A prompt is a `Script`. Each token reads `[INDEX:MICROSECONDS] `, stamped as it is written.
"""

import asyncio
import random
import re
import ssl
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

TOKEN = re.compile(rb"\[(\d+):(\d+)\]")
NON_LATIN = "流式回复 поток 🌊"

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_FRAME = b'data: {"id":"c1","object":"chat.completion.chunk","created":1,"model":"scripted",%b}\n\n'
_DELTA = _FRAME % b'"choices":[{"index":0,"delta":%b,"finish_reason":%b}]'
_TEXT = _DELTA % (b'{"content":"[%d:%d] %b"}', b"null")
_USAGE = _FRAME % (
    b'"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":%d,"total_tokens":%d}'
)
_ERROR = b'data: {"error":{"message":"The script says to fail."}}\n\n'
_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")


class Script(msgspec.Struct, frozen=True):
    tokens: int = 400
    rate: int = 50
    """Tokens a second, or 0 for all at once."""
    uneven: int = 0
    """The percentage of gaps between tokens that are random, with the same mean."""
    hold: int = 0
    """Fall silent after this many tokens, until `Model.release`."""
    tools: int = 0
    """Calls of the tool `lookup` before the text, one in each request."""
    result_bytes: int = 0
    non_latin: int = 0
    tag: int = 0
    """Tells this call from others in `Model.calls`."""
    fail: int = 0
    """End with an error after the tokens."""

    def __str__(self) -> str:
        return " ".join(f"{k}={v}" for k, v in msgspec.structs.asdict(self).items())

    @classmethod
    def parse(cls, prompt: str) -> "Script":
        return cls(**{key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", prompt)})


def token(index: int) -> str:
    return f"[{index}:{time.monotonic_ns() // 1000}] "


class Model:
    def __init__(self) -> None:
        self.port = self._tls_port = 0
        self.calls: set[Call] = set()
        self.hurried = False
        self._due: defaultdict[int, list[Call]] = defaultdict(list)
        self._loop = asyncio.get_running_loop()
        self._random = random.Random(1)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def tls_url(self) -> str:
        return f"https://127.0.0.1:{self._tls_port}/v1"

    async def serve(self, certificate: Path) -> list[asyncio.Server]:
        """Listen on a plain port and on one with TLS. The certificate's file has its key too."""
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate)
        servers = [
            await self._loop.create_server(
                lambda: Call(self), "127.0.0.1", 0, backlog=4096, ssl=context
            )
            for context in (None, tls)
        ]
        self.port, self._tls_port = (server.sockets[0].getsockname()[1] for server in servers)
        return servers

    def release(self) -> None:
        for call in [call for call in self.calls if call.held]:
            call.speak_from_now()

    def hurry(self) -> None:
        """End every answer now, and each new one at once for as long as `hurried` is set."""
        self.hurried = True
        for call in list(self.calls):
            call.finish()

    def gap_s(self, script: Script) -> float:
        if script.uneven and self._random.random() < script.uneven / 100:
            return self._random.expovariate(script.rate)
        return 1 / script.rate

    def wake(self, call: "Call", at: float) -> None:
        """Calls that fall due in the same millisecond share one timer."""
        tick = int(at * 1000)
        if tick not in self._due:
            self._loop.call_later(max(at - time.monotonic(), 0.001), self._tick, tick)
        self._due[tick].append(call)

    def _tick(self, tick: int) -> None:
        for call in self._due.pop(tick):
            if call in self.calls and not call.is_closing():
                call.speak()


class Call(asyncio.Protocol):
    """One connection, which carries one request at a time."""

    def __init__(self, model: Model) -> None:
        self.script = Script()
        self.held = False
        self.closed: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self._model = model
        self._request = bytearray()
        self._sent = 0
        self._next_at = 0.0
        self._suffix = b""

    def connection_made(self, transport: Any) -> None:
        self._write, self.is_closing = transport.write, transport.is_closing

    def connection_lost(self, exc: Exception | None) -> None:
        self._model.calls.discard(self)
        if not self.closed.done():
            self.closed.set_result(time.monotonic())

    def data_received(self, data: bytes) -> None:
        self._request += data
        body_at = self._request.find(b"\r\n\r\n") + 4
        length = _LENGTH.search(self._request, 0, body_at)
        if length and len(self._request) >= body_at + int(length[1]):
            messages = msgspec.json.decode(self._request[body_at:])["messages"]
            self._request.clear()
            self._answer(messages)

    def _answer(self, messages: list[dict[str, Any]]) -> None:
        prompt_at = max(at for at, message in enumerate(messages) if message["role"] == "user")
        prompt = messages[prompt_at]["content"]
        if not isinstance(prompt, str):
            prompt = " ".join(part.get("text", "") for part in prompt)
        self.script = Script.parse(prompt)
        self._sent, self._suffix = 0, NON_LATIN.encode() * self.script.non_latin
        self._write(_HEAD)
        self._send(_DELTA % (b'{"role":"assistant","content":""}', b"null"))
        results = sum(message["role"] == "tool" for message in messages[prompt_at:])
        if self._model.hurried:
            self.finish()
        elif results < self.script.tools:
            function = {"name": "lookup", "arguments": f'{{"size":{self.script.result_bytes}}}'}
            use = {"index": 0, "id": f"call{results}", "type": "function", "function": function}
            self._send(_DELTA % (msgspec.json.encode({"tool_calls": [use]}), b"null"))
            self.finish(b'"tool_calls"')
        else:
            self._model.calls.add(self)
            self.speak_from_now()

    def speak_from_now(self) -> None:
        self.held, self._next_at = False, time.monotonic()
        self.speak()

    def speak(self) -> None:
        script = self.script
        while True:
            self._send(_TEXT % (self._sent, time.monotonic_ns() // 1000, self._suffix))
            self._sent += 1
            if self._sent == script.hold:
                self.held = True
                return
            if self._sent == script.tokens:
                self.finish()
                return
            if script.rate:
                self._next_at += self._model.gap_s(script)
                self._model.wake(self, self._next_at)
                return

    def finish(self, reason: bytes = b'"stop"') -> None:
        self._model.calls.discard(self)
        usage = _USAGE % (self._sent, self._sent + 9)
        ending = _DELTA % (b"{}", reason) + usage + b"data: [DONE]\n\n"
        self._send(_ERROR if self.script.fail else ending)
        self._send(b"")

    def _send(self, data: bytes) -> None:
        self._write(b"%x\r\n%b\r\n" % (len(data), data))
