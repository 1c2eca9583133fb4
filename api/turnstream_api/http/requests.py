"""Reading requests. A body is JSON whatever its `Content-Type` says."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator
from typing import Any, TypeVar

import msgspec
from fastapi import Request
from starlette.types import Receive

from turnstream.errors import Refusal
from turnstream.protocol.event_id import EventId
from turnstream.store.submission import Submission
from turnstream.text import UnfitJson, from_json
from turnstream_api.auth.identity import Identity

T = TypeVar("T")

INLINE_BYTES = 64 * 1024
"""A longer body is parsed in a thread, so that streams go on meanwhile."""


@contextlib.asynccontextmanager
async def json_body(request: Request, asker: Identity) -> AsyncIterator[dict[str, Any]]:
    """The body counts toward the replica's bound during the block, and is emptied after it.

    A route that goes on to wait for a turn must keep nothing that it took from the body.
    """
    async with request.app.state.replica.uploads.receive(request, asker.owner) as data:
        body = parse(data) if len(data) <= INLINE_BYTES else await asyncio.to_thread(parse, data)
        data.clear()
        try:
            yield body
        finally:
            body.clear()


async def small_body(request: Request, asker: Identity, shape: type[T]) -> T:
    """For a shape that bounds the size of each of its fields."""
    async with json_body(request, asker) as body:
        return convert(body, shape)


def parse(data: bytes | bytearray) -> dict[str, Any]:
    try:
        value = from_json(data or b"{}")
    except UnfitJson:
        raise
    except ValueError:
        raise Refusal(400, "invalid_json") from None
    if not isinstance(value, dict):
        raise Refusal(400, "invalid_json", "The body must be a JSON object.")
    return value


def convert(body: dict[str, Any], shape: type[T]) -> T:
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        raise invalid(_shortened(str(error))) from None


def _shortened(message: str) -> str:
    """It may quote a value of any length, and ends with where that value is."""
    return message if len(message) <= 400 else f"{message[:200]}…{message[-200:]}"


def invalid(message: str) -> Refusal:
    return Refusal(400, "invalid_request", message)


def require_text(body: dict[str, Any], key: str, code: str) -> None:
    if not isinstance(body.get(key), str) or not body[key].strip():
        raise Refusal(400, code)


async def wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def wants_stream(request: Request) -> bool:
    return "text/event-stream" in ",".join(request.headers.getlist("accept")).lower()


def wants_async(request: Request) -> bool:
    return "respond-async" in ",".join(request.headers.getlist("prefer")).lower()


def last_event_id(request: Request) -> EventId | None:
    text = request.headers.get("last-event-id") or request.query_params.get("lastEventId")
    return EventId.parse(text) if text else None


def hash_of(*request: Any) -> str:
    """The same for a repeated request, whatever the order of its keys."""
    return hashlib.sha256(msgspec.json.encode(request, order="sorted")).hexdigest()[:32]


def submission(
    request: Request, asker: Identity, body: dict[str, Any], **fields: Any
) -> Submission:
    """A submission with what every format shares: who asks, and how to recognise a repeat."""
    key = request.headers.get("idempotency-key") or None
    return Submission(
        owner=asker.owner,
        claims=asker.claims,
        idempotency_key=key,
        # OpenAI's SDKs send a request again when its connection fails, and make no key for it.
        is_resent=request.headers.get("x-stainless-retry-count", "0") != "0",
        request_hash=hash_of(request.path_params, body),
        **fields,
    )
