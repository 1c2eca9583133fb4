"""The AI SDK's message shape, to and from parts."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from turnstream.files import links
from turnstream.protocol.difference import tidy
from turnstream.protocol.events import Outcome
from turnstream.protocol.message import Status
from turnstream.protocol.parts import (
    APPROVED,
    DataPart,
    FilePart,
    Part,
    TextPart,
    ThinkingPart,
    ToolPart,
    Wire,
)
from turnstream.store.rows import Row
from turnstream.text import from_json

Json = dict[str, Any]
LAPSED = "The approval lapsed: the turn ended before this call could run."


class UIMessage(Wire, frozen=True):
    id: str
    role: str
    parts: list[Json]
    metadata: Json | None = None


def message(row: Row) -> UIMessage:
    parts = [ui_part(part) for part in tidy(row.parts)]
    about = metadata(row.status, row.outcome) if row.role == "assistant" else None
    return UIMessage(row.alias or row.id, row.role, parts, about)


def metadata(status: Status, outcome: Outcome | None) -> Json:
    about: Json = msgspec.to_builtins(outcome) if outcome else {}
    return {"status": status} | {key: value for key, value in about.items() if key != "type"}


def ui_part(part: Part) -> Json:
    match part:
        case TextPart():
            return {"type": "text", "text": part.text, "state": "done"}
        case ThinkingPart():
            return {"type": "reasoning", "text": part.text, "state": "done"}
        case DataPart():
            return {"type": f"data-{part.name}", "data": part.value}
        case FilePart():
            name = {"filename": part.name} if part.name else {}
            return {"type": "file", "mediaType": part.media_type, "url": part.url, **name}
    tool = {"type": f"tool-{part.name}", "toolCallId": part.id, "input": part.args}
    if part.approval and part.approval != "lapsed":
        answer = {} if part.approval == "pending" else {"approved": APPROVED[part.approval]}
        tool["approval"] = {"id": part.id, **answer}
    return tool | {"providerExecuted": True} | _tool_state(part)


def _tool_state(part: ToolPart) -> Json:
    if part.approval == "denied":
        return {"state": "output-denied"}
    if part.preview is not None:
        state = "output-error" if part.is_error else "output-available"
        return {"state": state} | result(part.preview, bool(part.is_error))
    if part.approval == "lapsed":
        return {"state": "output-error"} | result(LAPSED, is_error=True)
    states = {"pending": "approval-requested", "approved": "approval-responded"}
    return {"state": states.get(part.approval or "", "input-available")}


def result(preview: str, is_error: bool) -> Json:
    """Front ends read fields of a tool's output, so whole JSON is given as a value."""
    if is_error:
        return {"errorText": preview}
    if preview.startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return {"output": from_json(preview)}
    return {"output": preview}


def held_parts(posted: Iterable[Json], stored: Sequence[Part]) -> list[Part]:
    """What a client holds of a turn. It decides what that client is sent, and is never stored."""
    tools = {part.id: part for part in stored if isinstance(part, ToolPart)}
    # The client has a link where the stored part has a path.
    files = {(p.id, str(p.name)): p for p in stored if isinstance(p, FilePart) and p.id}
    held: list[Part] = []
    for part in posted:
        match part:
            case {"type": "text", "text": str(text)}:
                held.append(TextPart(text))
            case {"type": "reasoning", "text": str(text)}:
                held.append(ThinkingPart(text))
            case {"type": "file", "mediaType": str(media_type), "url": str(url)}:
                file = FilePart(media_type, url, part.get("filename"))
                held.append(files.get((links.id_in(url) or "", str(file.name)), file))
            case {"type": str(kind), "data": value} if kind.startswith("data-"):
                held.append(DataPart(kind.removeprefix("data-"), value))
            case {"toolCallId": str(call_id), "state": str(state)} if call_id in tools:
                tool = tools[call_id]
                if not state.startswith("output-"):
                    asked = state.startswith("approval-") and tool.approval
                    bare = ToolPart(tool.id, tool.name, tool.args)
                    tool = replace(bare, approval="pending") if asked else bare
                held.append(tool)
    return held
