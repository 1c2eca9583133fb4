"""A client of the HTTP API that rides out lost connections and restarts."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any, NamedTuple, Self, get_args
from urllib.parse import quote, urlsplit

import aiohttp
import msgspec

from turnstream.errors import SetupError
from turnstream.protocol.decoding import decode_event
from turnstream.protocol.events import Event, Outcome

KEY_VARIABLE = "TURNSTREAM_KEY"
SILENCE_S = 45
"""After three missed keep-alives a stream is resumed. That does no harm if it was only quiet."""
NOTICE_S = 2

_PASSING = (502, 503, 504)
_LOST = (aiohttp.ClientError, TimeoutError)
_EVENT_NAMES = {kind.__struct_config__.tag for kind in get_args(Event)}


class ClientError(SetupError):
    """The server refused a request, or cannot be reached. Only a refusal has a `status`."""

    def __init__(self, message: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class _PassingRefusal(aiohttp.ClientError):
    """The server refused for now, and asked for this long a pause."""

    def __init__(self, message: str, retry_after_s: int) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class Started(NamedTuple):
    turn_id: str
    session_id: str


class Frame(NamedTuple):
    id: str
    name: str
    data: bytes


class FrameParser:
    """Bytes in, whole frames out. A frame that a lost connection cut off never appears."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        searched = max(len(self._unread) - 1, 0)
        self._unread += chunk
        if (end := self._unread.rfind(b"\n\n", searched)) < 0:
            return []
        blocks = bytes(self._unread[:end]).split(b"\n\n")
        del self._unread[: end + 2]
        found = [dict(line.partition(b": ")[::2] for line in b.split(b"\n")) for b in blocks]
        return [
            Frame(fields[b"id"].decode(), fields[b"event"].decode(), fields[b"data"])
            for fields in found
            if fields.keys() >= {b"id", b"event", b"data"}
        ]


class Client:
    """Use it with `async with`. It gives up after `patience_s` without an answer."""

    def __init__(self, url: str, key: str | None = None, *, patience_s: float = 120) -> None:
        self.url = _checked_url(url)
        self.key = key
        self.patience_s = patience_s
        self.on_trouble: Callable[[str], None] | None = None
        """Called once, with the cause, when requests have been failing for `NOTICE_S`."""

    async def __aenter__(self) -> Self:
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=SILENCE_S)
        self._session = aiohttp.ClientSession(timeout=timeout)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def call(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] = {}
    ) -> Any:
        """The JSON answer, or None for a 204. The request must be safe to repeat."""
        patience = _Patience(self)
        while True:
            try:
                async with await self._send(method, path, body, headers) as response:
                    if response.status == 204:
                        return None
                    return msgspec.json.decode(await response.read())
            except msgspec.DecodeError:
                raise ClientError(f"{self.url} is not a turnstream server.") from None
            except _LOST as error:
                await patience.wait(error)

    async def start(self, prompt: str, *, request_id: str | None = None, **options: Any) -> Started:
        """Start a turn, once for each `request_id`. Options are fields of `POST /turn`."""
        headers = {"prefer": "respond-async", "idempotency-key": request_id or str(uuid.uuid4())}
        answer = await self.call("POST", "/turn", {"prompt": prompt, **options}, headers)
        return Started(answer["turnId"], answer["sessionId"])

    async def follow(
        self, turn_id: str, cursor: str | None = None
    ) -> AsyncGenerator[tuple[str, Event], None]:
        """Each event after the cursor, with its own cursor, up to and including the outcome."""
        patience = _Patience(self)
        while True:
            headers = {"accept": "text/event-stream"}
            if cursor:
                headers["last-event-id"] = cursor
            try:
                async with await self._send("GET", f"/turn/{turn_id}", None, headers) as response:
                    if response.status == 204:
                        return
                    parser = FrameParser()
                    async for chunk in response.content.iter_any():
                        for frame in parser.feed(chunk):
                            patience.renew()
                            cursor = frame.id
                            if frame.name in _EVENT_NAMES:
                                event = decode_event(frame.data)
                                yield cursor, event
                                if isinstance(event, Outcome):
                                    return
                raise aiohttp.ClientPayloadError("the stream ended before the turn did")
            except _LOST as error:
                await patience.wait(error)

    async def stop(self, turn_id: str) -> Any:
        """Stop the turn, and return its committed message."""
        return await self.call("POST", f"/turn/{turn_id}/stop")

    async def answer(self, turn_id: str, call_id: str, approved: bool) -> None:
        path = f"/turn/{turn_id}/approvals/{quote(call_id, safe='')}"
        await self.call("POST", path, {"approved": approved})

    async def _send(
        self, method: str, path: str, body: Any, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        if self.key:
            if not self.key.strip().isprintable():
                raise ClientError("The key holds a line break or a control character.")
            headers = {**headers, "authorization": f"Bearer {self.key.strip()}"}
        response = await self._session.request(
            method, self.url + path, json=body, headers=headers, allow_redirects=False
        )
        if response.status < 300:
            return response
        async with response:
            refusal = _refusal(response, await response.read())
        if response.status in _PASSING or refusal.code == "too_many_viewers":
            seconds = response.headers.get("retry-after", "")
            raise _PassingRefusal(str(refusal), int(seconds) if seconds.isdecimal() else 0)
        raise refusal


class _Patience:
    """Pauses between tries, longer each time, until the trouble has lasted too long."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.renew()

    def renew(self) -> None:
        self._since: float | None = None
        self._told = False

    async def wait(self, error: Exception) -> None:
        self._since = self._since or time.monotonic()
        lasted_s = time.monotonic() - self._since
        refused = isinstance(getattr(error, "os_error", None), ConnectionRefusedError)
        cause = "Connection refused" if refused else str(error) or "no answer in time"
        trouble = f"{self._client.url} is not available: {cause}"
        if lasted_s >= self._client.patience_s:
            raise ClientError(trouble) from error
        if lasted_s >= NOTICE_S and self._client.on_trouble and not self._told:
            self._told = True
            self._client.on_trouble(trouble)
        asked_s = error.retry_after_s if isinstance(error, _PassingRefusal) else 0
        pause_s = max(asked_s, min(0.1 + lasted_s / 2, 2))
        await asyncio.sleep(min(pause_s, self._client.patience_s - lasted_s))


def _refusal(response: aiohttp.ClientResponse, body: bytes) -> ClientError:
    try:
        told = msgspec.json.decode(body, type=dict[str, Any])
        return ClientError(
            str(told.get("message") or told["error"]), response.status, told.get("error")
        )
    except (msgspec.DecodeError, KeyError):
        place = f", and points to {to}" if (to := response.headers.get("location")) else ""
        return ClientError(f"{response.url} answered {response.status}{place}.", response.status)


def _checked_url(text: str) -> str:
    text = text.strip()
    url = (text if "://" in text else f"http://{text}").rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.username is not None or parts.query or parts.fragment:
        raise ClientError("The server's URL must be like https://chat.example.com")
    return url
