"""A conversation as messages that every provider accepts, however its turns ended.

No message is empty, each call has its result, call ids are unique, and roles alternate.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from turnstream.authoring.tools import NOT_RUN, OUTCOME_UNKNOWN, wire_name
from turnstream.model import files, steps
from turnstream.model.steps import Step, StepCall
from turnstream.protocol.history import HistoryMessage
from turnstream.protocol.parts import FilePart
from turnstream.text import to_json

Message = dict[str, Any]
Exchange = list[Message]
"""A user's message and all that answered it. History is dropped an exchange at a time."""


@dataclass
class Dialect:
    model: str
    takes_links: bool = False
    always_reasons: bool = False
    """Every assistant message must have `reasoning_content`, even an empty one."""


def of_history(
    history: Sequence[HistoryMessage], dialect: Dialect, *, simple: bool = False
) -> list[Exchange]:
    """`simple` leaves out what a provider may have refused: files, and unanswered messages."""
    exchanges: list[Exchange] = []
    for message in history:
        if message.role == "user":
            attached = [part for part in message.parts if isinstance(part, FilePart)]
            exchanges.append([of_user(message.content, attached, dialect, simple=simple)])
        elif answer := of_steps(steps.of_parts(message.parts, message.calls), dialect):
            # Many chat templates refuse a conversation that the assistant opens.
            exchanges = exchanges or [[of_user("", [], dialect)]]
            exchanges[-1] += answer
    return [exchange for exchange in exchanges if len(exchange) > 1 or not simple]


def of_user(
    text: str, attached: Sequence[FilePart], dialect: Dialect, *, simple: bool = False
) -> Message:
    if not attached:
        return {"role": "user", "content": text if text.strip() else "(no text)"}
    content = _items(text) if text.strip() else []
    room = files.MAX_TEXT_BYTES
    for file in attached:
        item = files.content_of(file, takes_links=dialect.takes_links, text_bytes=room)
        room -= len(item.get("text", "").encode())
        content.append(files.note(file, files.LEFT_OUT) if simple and "text" not in item else item)
    if all("text" in item for item in content):
        return {"role": "user", "content": "\n\n".join(item["text"] for item in content)}
    return {"role": "user", "content": content}


def of_steps(reply: Iterable[Step], dialect: Dialect) -> list[Message]:
    messages: list[Message] = []
    for step in reply:
        text = step.text if step.text.strip() else None
        if not (text or step.calls):
            continue
        message: Message = {"role": "assistant", "content": text}
        if dialect.always_reasons:
            message["reasoning_content"] = step.thinking
        messages.append(message)
        if step.calls:
            # Signatures and reasoning fields mean something only to the model that made them.
            if (memo := step.calls[0].memo) and memo.model == dialect.model:
                message |= memo.reasoning
            message["tool_calls"] = calls = [_call(call, dialect) for call in step.calls]
            messages += [
                {"role": "tool", "tool_call_id": sent["id"], "content": _result(call)}
                for sent, call in zip(calls, step.calls, strict=True)
            ]
    return messages


def join(instructions: str | None, exchanges: Iterable[Exchange]) -> list[Message]:
    messages: list[Message] = []
    if instructions and instructions.strip():
        messages.append({"role": "system", "content": instructions})
    ids: set[str] = set()
    renamed: list[str] = []
    for exchange in exchanges:
        for message in exchange:
            role, last = message["role"], messages[-1] if messages else {"role": None}
            if calls := message.get("tool_calls"):
                renamed = [_unique(call["id"], ids) for call in calls]
                calls = [call | {"id": id} for call, id in zip(calls, renamed, strict=True)]
                message = message | {"tool_calls": calls}
            if role == "tool":
                message = message | {"tool_call_id": renamed.pop(0)}
            elif role == last["role"]:
                message = message | {
                    "content": _both(messages.pop()["content"], message["content"])
                }
            elif role == "user" and last["role"] == "tool":
                messages.append(_closing_message(messages))
            messages.append(message)
    return messages


def _call(call: StepCall, dialect: Dialect) -> dict[str, Any]:
    # Servers parse the arguments of earlier calls, and refuse any that are not an object.
    arguments = to_json(call.args).decode() if isinstance(call.args, dict) else "{}"
    function = {"name": wire_name(call.name), "arguments": arguments}
    sent: dict[str, Any] = {"id": call.id, "type": "function", "function": function}
    if call.memo and call.memo.model == dialect.model:
        sent["id"] = call.memo.id or call.id
        if call.memo.extra_content:
            sent["extra_content"] = call.memo.extra_content
    elif not re.fullmatch(r"[\w-]{1,40}", call.id, re.ASCII):
        sent["id"] = _digest(call.id)
    return sent


def _result(call: StepCall) -> str:
    if (result := call.record.result) is not None:
        return result if result.strip() else "(no output)"
    # Another kind of agent may run a call without saying that it has started.
    return OUTCOME_UNKNOWN if call.record.started or not (call.memo or call.asked) else NOT_RUN


def _closing_message(messages: Sequence[Message]) -> Message:
    """Mistral's models refuse a user's message straight after a tool's."""
    caller = next(message for message in reversed(messages) if "tool_calls" in message)
    reasoning = {"reasoning_content": ""} if "reasoning_content" in caller else {}
    return {"role": "assistant", "content": "(The reply ended here.)", **reasoning}


def _unique(call_id: str, taken: set[str]) -> str:
    if call_id in taken:
        call_id = _digest(f"{call_id} {len(taken)}")
    taken.add(call_id)
    return call_id


def _digest(text: str) -> str:
    """Nine letters and digits, which is the strictest form that a provider asks of an id."""
    return hashlib.sha256(text.encode()).hexdigest()[:9]


def _both(first: Any, second: Any) -> Any:
    if second is None:
        return first
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return _items(first) + _items(second)


def _items(content: Any) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
