"""A turn's conversation for a framework. No I/O."""

from collections.abc import Mapping
from dataclasses import replace

from turnstream.authoring.turn import Turn
from turnstream.model import files, messages
from turnstream.model.messages import Dialect, Message
from turnstream.protocol.data_urls import base64_size
from turnstream.protocol.history import HistoryMessage, ToolCall
from turnstream.protocol.parts import FilePart, Part, TextPart, ToolPart

FILE_COPIES = 6
"""Measured with both frameworks over the OpenAI SDK."""
MAX_INLINE_BYTES = 32 * 2**20
"""Of one message's files, so that their copies fit in a worker beside another turn's."""


def chat_messages(turn: Turn, results: Mapping[str, str] | None = None) -> list[Message]:
    """Chat-completions messages that every provider accepts, the prompt last.

    With `results`, the tool calls that the reply already has follow the prompt. It gives the
    result of each call that has none on record.
    """
    history = [*turn.history, HistoryMessage("user", [TextPart(turn.prompt), *turn.files])]
    for index, message in enumerate(history):
        if message.role == "user":
            unanswered = index + 1 < len(history) and history[index + 1].role == "user"
            history[index] = HistoryMessage("user", _safe(message.parts, unanswered))
    if results is not None:
        history.append(_reply_so_far(turn, results))
    return messages.join(None, messages.of_history(history, Dialect(model="")))


def _reply_so_far(turn: Turn, results: Mapping[str, str]) -> HistoryMessage:
    ends = [at + 1 for at, part in enumerate(turn.parts) if isinstance(part, ToolPart)]
    calls = turn.calls | {
        id: replace(turn.calls.get(id, ToolCall()), result=text) for id, text in results.items()
    }
    return HistoryMessage("assistant", turn.parts[: max(ends, default=0)], calls)


def _safe(parts: list[Part], unanswered: bool) -> list[Part]:
    safe, room = list[Part](), base64_size(MAX_INLINE_BYTES) + 2**16
    for part in parts:
        if isinstance(part, FilePart):
            if remark := _reason_to_name(part, unanswered, room):
                part = TextPart(f"\n\n{files.note(part, remark)['text']}")
            elif not files.is_text(part):
                room -= len(part.url)
        safe.append(part)
    return safe


def _reason_to_name(file: FilePart, unanswered: bool, room: int) -> str | None:
    """What to say of a file that the framework is not to get."""
    if not file.url.startswith("data:"):
        # Given a link as a file, a framework may fetch it from inside the worker's network.
        return files.LEFT_OUT if file.id else f"is at {file.url}"
    if unanswered:
        return files.LEFT_OUT  # it may be why no reply came, and would fail every later turn
    return "is too large to send" if len(file.url) > room and not files.is_text(file) else None
