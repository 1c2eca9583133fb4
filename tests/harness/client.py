"""An HTTP client that reads event streams the way the docs tell users to."""

import contextlib
import json
from dataclasses import dataclass

import httpx
import msgspec

from turnstream.protocol.events import Event
from turnstream.protocol.fold import fold

KEYS = {"ada": "ada-key", "bob": "bob-key"}
API_KEYS = ",".join(f"{owner}:{key}" for owner, key in KEYS.items())
SSE = {"accept": "text/event-stream"}


@dataclass
class Frame:
    id: str | None
    event: str | None
    data: dict


def parse_frame(block):
    """The frame in a block of lines, or None for a comment."""
    fields = dict(line.split(": ", 1) for line in block.decode().split("\n") if line[0] != ":")
    if "data" not in fields:
        return None
    return Frame(fields.get("id"), fields.get("event"), json.loads(fields["data"]))


def parts_of(frames):
    """The parts, as JSON, that an event stream's frames fold to."""
    events = [msgspec.convert(frame.data, Event) for frame in frames if frame.event != "turn"]
    return json.loads(msgspec.json.encode(fold(events)))


def text_of(frames):
    return "".join(part["text"] for part in parts_of(frames) if part["type"] == "text")


class Stream:
    """An open response. `frames` holds all that has been read of it."""

    def __init__(self, response):
        self.response = response
        self.turn_id = response.headers.get("x-turn-id")
        self.frames = []
        self.raw = b""
        self._chunks = response.aiter_raw()
        self._unread = b""

    @property
    def cursor(self):
        return self.frames[-1].id

    @property
    def session_id(self):
        return self.frames[0].data["sessionId"]

    @property
    def text(self):
        return text_of(self.frames)

    async def next(self):
        """The next frame, or None at a clean end. An aborted stream raises `TransportError`."""
        while True:
            block, found, rest = self._unread.partition(b"\n\n")
            if not found:
                if (chunk := await anext(self._chunks, None)) is None:
                    return None
                self.raw += chunk
                self._unread += chunk
                continue
            self._unread = rest
            if frame := parse_frame(block):
                self.frames.append(frame)
                return frame

    async def until(self, event, count=1):
        """Read on to the `count`th further frame with this event name."""
        while count:
            frame = await self.next()
            assert frame, f"the stream ended before {event}: {self.frames[-3:]}"
            count -= frame.event == event
        return frame

    async def finish(self):
        """Read to the end, and return the last frame's data."""
        while await self.next():
            pass
        return self.frames[-1].data

    async def close(self):
        await self._chunks.aclose()
        await self.response.aclose()


class Client(httpx.AsyncClient):
    def __init__(self, url, owner="ada", **options):
        headers = {"authorization": f"Bearer {KEYS[owner]}"} if owner else {}
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        # Plain HTTP on loopback, so loading certificates would only cost time.
        defaults = {"timeout": 30, "limits": limits, "trust_env": False, "verify": False}
        super().__init__(base_url=url, headers=headers, **defaults | options)
        self._streams = []

    async def open(self, method, path, *, cursor=None, headers=None, **options):
        headers = SSE | ({"last-event-id": cursor} if cursor else {}) | (headers or {})
        request = self.build_request(method, path, headers=headers, **options)
        response = await self.send(request, stream=True)
        assert response.status_code == 200, (response.status_code, await response.aread())
        self._streams.append(Stream(response))
        return self._streams[-1]

    async def start(self, prompt="go", *, headers=None, **body):
        """Start a turn and stream it. Its `turn` frame has been read."""
        stream = await self.open("POST", "/turn", json={"prompt": prompt, **body}, headers=headers)
        await stream.until("turn")
        return stream

    async def follow(self, turn_id, cursor=None):
        return await self.open("GET", f"/turn/{turn_id}", cursor=cursor)

    async def submit(self, prompt="go", *, headers=None, **body):
        """Start a turn without waiting. Returns its `turnId` and `sessionId`."""
        headers = {"prefer": "respond-async"} | (headers or {})
        return await self.json("POST", "/turn", json={"prompt": prompt, **body}, headers=headers)

    async def json(self, method, path, **options):
        response = await self.request(method, path, **options)
        assert response.is_success, (response.status_code, response.text)
        return response.json()

    async def message(self, turn_id):
        return await self.json("GET", f"/turn/{turn_id}")

    async def stop(self, turn_id):
        return await self.json("POST", f"/turn/{turn_id}/stop")

    async def history(self, session_id):
        """A conversation's last 200 messages, oldest first."""
        page = await self.json("GET", f"/api/conversations/{session_id}/messages?limit=200")
        return page["items"][::-1]

    async def aclose(self):
        for stream in self._streams:
            with contextlib.suppress(RuntimeError):  # a task may still be reading it
                await stream.close()
        await super().aclose()
