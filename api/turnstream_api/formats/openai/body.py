"""What the OpenAI SDKs post to create a response."""

import contextlib
import mimetypes
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from turnstream.errors import Refusal
from turnstream.files import links
from turnstream.protocol.events import Event, Text, Thinking, ToolPreview, ToolUse
from turnstream.protocol.fold import fold
from turnstream.protocol.parts import FilePart, Part, TextPart, is_blank, text_of
from turnstream.store.submission import Draft
from turnstream.text import UnfitJson, check_structure, from_json
from turnstream_api.formats.fields import MAX_PARTS, File, Name
from turnstream_api.formats.openai.objects import HONOURED
from turnstream_api.http import requests

MAX_ITEMS = 10_000
"""Each may become a row, and all are inserted in one transaction."""
MAX_METADATA_CHARS = 64 * 1024
"""A response repeats its metadata, so a replica holds it for as long as the turn runs."""

_NO_EFFECT_ON_THE_RESULT = {
    *("user", "safety_identifier", "service_tier", "stream_options"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}


class ResponseRequest(msgspec.Struct, frozen=True, kw_only=True):
    """`model` names the agent."""

    input: str | Annotated[list[dict[str, Any]], msgspec.Meta(max_length=MAX_ITEMS)]
    model: Name | None = None
    stream: bool | None = None
    background: bool | None = None
    previous_response_id: Name | None = None
    metadata: dict[str, str] | None = None
    context: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if sum(len(k) + len(v) for k, v in (self.metadata or {}).items()) > MAX_METADATA_CHARS:
            raise ValueError(f"`metadata` may have at most {MAX_METADATA_CHARS} characters")

    def submission_fields(self) -> dict[str, Any]:
        items = self.input
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        repeated = ("background", "previous_response_id", "metadata")
        return {
            "drafts": _drafts(items),
            "agent_id": self.model or None,
            "context": self.context or {},
            "notes": {name: value for name in repeated if (value := getattr(self, name))},
        }


def read(body: dict[str, Any]) -> ResponseRequest:
    for name, value in body.items():
        known = name in ResponseRequest.__struct_fields__ or name in _NO_EFFECT_ON_THE_RESULT
        if not known and value not in (None, {}, HONOURED.get(name)):
            message = f"`{name[:100]}` is not supported here. The agent that `model` names decides."
            raise Refusal(400, "unsupported_parameter", message, param=name[:100])
    return requests.convert(body, ResponseRequest)


def _unsupported(what: str) -> Refusal:
    return Refusal(400, "unsupported_value", f"`input` cannot hold {what}.", param="input")


def _drafts(items: list[dict[str, Any]]) -> list[Draft]:
    _check_arguments(items)
    drafts: list[Draft] = []
    reply: list[Event] = []
    calls: set[str] = set()
    for item in items:
        if item.get("role") != "user":
            events = _reply_events(item, calls)
            calls.update(event.id for event in events if isinstance(event, ToolUse))
            reply += events
            continue
        if reply:
            drafts.append(Draft("assistant", fold(reply)))
        drafts.append(Draft("user", [_part(piece) for piece in _pieces(item)]))
        reply, calls = [], set()
    prompt = drafts[-1].parts if drafts and not reply else []
    if is_blank(prompt):
        message = "`input` must end with a user's message that is not empty."
        raise Refusal(400, "prompt_required", message, param="input")
    return drafts


def _check_arguments(items: list[dict[str, Any]]) -> None:
    """They are JSON inside strings, which the body's own check took for one value each."""
    calls = (item for item in items if item.get("type") == "function_call")
    with _reading_arguments():
        check_structure(*(text for call in calls if isinstance(text := call.get("arguments"), str)))


@contextlib.contextmanager
def _reading_arguments() -> Iterator[None]:
    try:
        yield
    except UnfitJson:
        raise
    except ValueError:
        raise _unsupported("`arguments` that are not JSON") from None


def _pieces(item: dict[str, Any], key: str = "content") -> list[Any]:
    content = item.get(key)
    if isinstance(content, str):
        return [{"type": "input_text", "text": content}]
    if not isinstance(content, list):
        raise _unsupported(f"an item whose `{key}` is neither text nor a list")
    if len(content) > MAX_PARTS:
        raise _unsupported(f"an item with over {MAX_PARTS} pieces")
    return content


def _text(item: dict[str, Any], key: str) -> str:
    parts = [_part(piece) for piece in _pieces(item, key)]
    if any(isinstance(part, FilePart) for part in parts):
        raise _unsupported("a file outside a user's message")
    return text_of(parts)


def _reply_events(item: dict[str, Any], calls: set[str]) -> list[Event]:
    """An item of an earlier response's output, which a client that keeps the history sends back."""
    match item:
        case {"role": "assistant"}:
            return [Text(text)] if (text := _text(item, "content")) else []
        case {"role": str(role)}:
            raise _unsupported(f"a {role[:100]!r} message. The agent has its own instructions")
        case {"type": "reasoning"}:
            return [Thinking(text)] if (text := _text(item, "summary")) else []
        case {"type": "function_call", "call_id": str(id), "name": str(name), "arguments": str()}:
            with _reading_arguments():
                return [ToolUse(id, name, from_json(item["arguments"]))]
        case {"type": "function_call_output", "call_id": str(id)}:
            if id not in calls:
                raise _unsupported("an output without its call. The agent runs its own tools")
            return [ToolPreview(id, item.get("is_error") is True, _text(item, "output"))]
    raise _unsupported(f"an item of type {str(item.get('type'))[:100]!r}")


def _part(piece: Any) -> Part:
    match piece:
        case {"type": "input_text" | "output_text" | "summary_text", "text": str(text)}:
            return TextPart(text)
        case {"type": "input_image", "image_url": str(url)}:
            return _file(url, None, "image/*")
        case {"type": "input_file", "file_data": str(url)} | {
            "type": "input_file",
            "file_url": str(url),
        }:
            return _file(url, piece.get("filename"), "application/octet-stream")
        case {"type": "input_image" | "input_file", "file_id": str(file_id)}:
            return requests.convert({"id": file_id, "name": piece.get("filename")}, File).part()
    raise _unsupported(
        "content other than text, `image_url`, `file_data`, `file_url` and `file_id`"
    )


def _file(url: str, name: Any, fallback: str) -> FilePart:
    try:
        media_type = mimetypes.guess_type(url[:2000])[0] or mimetypes.guess_type(str(name))[0]
    except ValueError:
        raise _unsupported("a URL that does not parse") from None
    media_type = None if links.id_in(url) else media_type or fallback  # a stored file has its own
    return requests.convert({"mediaType": media_type, "url": url, "name": name}, File).part()
