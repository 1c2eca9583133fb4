"""A turn as the OpenAI Responses API shows it."""

import itertools
from collections.abc import Iterable
from typing import Any

from turnstream.protocol.difference import tidy
from turnstream.protocol.events import Outcome, ToolPreview, ToolUse, Usage
from turnstream.protocol.parts import Part, TextPart, ThinkingPart, ToolPart
from turnstream.store.rows import Row
from turnstream.store.schema import now
from turnstream.text import to_json

Json = dict[str, Any]

_STATUS = {"end_turn": "completed", "max_tokens": "incomplete", "aborted": "cancelled"}
# The schema requires these. They are the API's defaults, since a request may ask for no other.
_SETTINGS: Json = {
    "instructions": None,
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "truncation": "auto",
    "text": {"format": {"type": "text"}},
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_logprobs": 0,
    "reasoning": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "store": True,
}
HONOURED: Json = _SETTINGS | {"include": []}
"""The one value, besides null, that a request may give each of these parameters."""
_UNSAID: Json = {
    "background": False,
    "previous_response_id": None,
    "metadata": {},
    "service_tier": "default",
    "safety_identifier": None,
    "prompt_cache_key": None,
}


def stored(turn: Row, notes: Json) -> Json:
    shown = response(turn, notes, output(turn.id, turn.parts, turn.outcome), turn.outcome)
    return shown | {"status": "queued"} if turn.status == "queued" else shown


def response(turn: Row, notes: Json, items: list[Json], outcome: Outcome | None) -> Json:
    """`notes` are the parameters of the request that a response repeats."""
    status = _STATUS.get(outcome.stop_reason, "failed") if outcome else "in_progress"
    # A live stream has the row from before the commit, which has only just happened.
    ended_at = now() if turn.unfinished else turn.updated_at
    cause = getattr(outcome, "error_message", None) or "The agent failed."
    return {
        "id": turn.id,
        "object": "response",
        "created_at": int(turn.created_at.timestamp()),
        "completed_at": int(ended_at.timestamp()) if status == "completed" else None,
        "status": status,
        "model": turn.agent_id,
        "output": items,
        "error": {"code": "server_error", "message": cause} if status == "failed" else None,
        "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
        "usage": _usage(outcome.usage) if outcome and outcome.usage else None,
        **_SETTINGS | _UNSAID | notes,
    }


def _usage(usage: Usage) -> Json:
    cached = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    return {
        "input_tokens": usage.input + usage.cache_read + usage.cache_write,
        "input_tokens_details": cached,
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.total,
    }


def output(
    turn_id: str, parts: Iterable[Part], outcome: Outcome | None, serials: Iterable[int] = ()
) -> list[Json]:
    """`serials` number the runs of text and thinking, where a stream has retracted some."""
    items, parts, numbers = [], tidy(parts), iter(serials or itertools.count())
    for part in parts:
        if isinstance(part, TextPart | ThinkingPart):
            status = last_status(outcome) if part is parts[-1] else "completed"
            items.append(run_item(turn_id, next(numbers), part, status))
        elif isinstance(part, ToolPart):
            approval = {"approval": part.approval} if part.approval else {}
            items.append(call_item(ToolUse(part.id, part.name, part.args)) | approval)
            if part.preview is not None:
                items.append(result_item(ToolPreview(part.id, bool(part.is_error), part.preview)))
    return items


def last_status(outcome: Outcome | None) -> str:
    """The status of the run that a turn ends with."""
    if outcome is None:
        return "in_progress"
    return "completed" if outcome.stop_reason == "end_turn" else "incomplete"


def run_item(turn_id: str, serial: int, run: TextPart | ThinkingPart, status: str) -> Json:
    pieces = [piece(run)] if run.text else []
    if isinstance(run, TextPart):
        message = {"role": "assistant", "status": status, "content": pieces}
        return {"type": "message", "id": f"msg_{turn_id}_{serial}", **message}
    reasoning = {"status": status, "summary": pieces}
    return {"type": "reasoning", "id": f"rs_{turn_id}_{serial}", **reasoning}


def piece(run: TextPart | ThinkingPart) -> Json:
    if isinstance(run, TextPart):
        return {"type": "output_text", "text": run.text, "annotations": [], "logprobs": []}
    return {"type": "summary_text", "text": run.text}


def call_item(call: ToolUse) -> Json:
    fields = {"call_id": call.id, "name": call.name, "arguments": to_json(call.args).decode()}
    return {"type": "function_call", "id": f"fc_{call.id}", **fields, "status": "completed"}


def result_item(result: ToolPreview) -> Json:
    fields = {"call_id": result.id, "output": result.preview, "status": "completed"}
    failure = {"is_error": True} if result.is_error else {}
    return {"type": "function_call_output", "id": f"fco_{result.id}", **fields, **failure}
