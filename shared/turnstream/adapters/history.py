"""A turn's conversation for a framework. No I/O."""

from turnstream.authoring.turn import Turn
from turnstream.model import files, messages
from turnstream.model.messages import Dialect, Message
from turnstream.protocol.history import HistoryMessage
from turnstream.protocol.parts import FilePart, Part, TextPart


def chat_messages(turn: Turn) -> list[Message]:
    """Chat-completions messages that every provider accepts, the prompt last."""
    history = [*turn.history, HistoryMessage("user", [TextPart(turn.prompt), *turn.files])]
    for index, message in enumerate(history):
        if message.role == "user":
            unanswered = index + 1 < len(history) and history[index + 1].role == "user"
            parts = [_safe(part, unanswered) for part in message.parts]
            history[index] = HistoryMessage("user", parts)
    return messages.join(None, messages.of_history(history, Dialect(model="")))


def _safe(part: Part, unanswered: bool) -> Part:
    if not isinstance(part, FilePart):
        return part
    if not part.url.startswith("data:"):
        # Given a link as a file, a framework may fetch it from inside the worker's network.
        remark = f"is at {part.url}"
    elif unanswered:
        remark = "is left out"  # it may be why no reply came, and would fail every later turn
    else:
        return part
    return TextPart(f"\n\n{files.note(part, remark)['text']}")
