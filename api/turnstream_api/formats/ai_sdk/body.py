"""What `useChat` posts."""

from collections.abc import Iterable
from typing import Any, Literal

from turnstream.errors import Refusal
from turnstream.protocol.parts import Part, TextPart, ToolPart, Wire, is_blank
from turnstream.store.submission import Draft, InChat
from turnstream_api.formats.fields import MAX_PARTS, File, Name, TurnOptions
from turnstream_api.http import requests

# What the SDK itself puts beside `approved`.
_APPROVAL_KEYS = {"id", "reason", "requestReason", "isAutomatic", "signature", "descriptor"}


class PostedMessage(Wire, frozen=True):
    role: Literal["user", "assistant"]
    parts: list[dict[str, Any]]
    id: Name | None = None

    def draft(self) -> Draft:
        if len(self.parts) > MAX_PARTS:
            raise requests.invalid(f"A user's message may have at most {MAX_PARTS} parts.")
        parts = [_stored(part) for part in self.parts]
        if is_blank(parts):
            raise Refusal(400, "prompt_required")
        return Draft("user", parts, self.id or None)

    def decisions(self, stored: Iterable[Part]) -> dict[str, bool]:
        """The answers to approvals, by call. `stored` is the reply as the server has it."""
        args = {part.id: part.args for part in stored if isinstance(part, ToolPart)}
        answers = {}
        for part in self.parts:
            match part:
                case {
                    "state": "approval-responded",
                    "toolCallId": str(call_id),
                    "approval": {"approved": bool(approved), **others},
                }:
                    # Its sender may believe that either of these changes what will run.
                    if unknown := others.keys() - _APPROVAL_KEYS:
                        name = min(map(str, unknown))[:100]
                        raise requests.invalid(f"An approval cannot have {name!r}.")
                    comparable = call_id in args and "input" in part
                    if approved and comparable and not _same(part["input"], args[call_id]):
                        raise requests.invalid(
                            "An approved call's `input` must be the one that was asked about."
                        )
                    answers[call_id] = approved
        return answers

    def answers_approvals(self) -> bool:
        return bool(self.decisions([]))


def _same(posted: Any, stored: Any) -> bool:
    """Equal but for what JavaScript does to a value that it reads and writes again."""
    if isinstance(stored, dict):
        keys_match = isinstance(posted, dict) and posted.keys() == stored.keys()
        return keys_match and all(_same(posted[key], stored[key]) for key in stored)
    if isinstance(stored, list):
        lengths_match = isinstance(posted, list) and len(posted) == len(stored)
        return lengths_match and all(map(_same, posted, stored))
    posted, stored = _as_javascript(posted), _as_javascript(stored)
    return type(posted) is type(stored) and posted == stored


def _as_javascript(value: Any) -> Any:
    try:
        return float(value) if type(value) is int else value
    except OverflowError:
        return None  # it reads Infinity, and writes null


def _stored(part: dict[str, Any]) -> Part:
    match part:
        case {"type": "text", "text": str(text)}:
            return TextPart(text)
        case {"type": "file"}:
            return requests.convert(part | {"name": part.get("filename")}, File).part()
    kind = str(part.get("type"))[:100]
    raise requests.invalid(f"A user's message may have text and file parts, not {kind!r}.")


class ChatRequest(TurnOptions, frozen=True, kw_only=True):
    """Any other field becomes part of `context`."""

    id: Name | None = None
    messages: list[dict[str, Any]] | None = None
    message: dict[str, Any] | None = None
    trigger: Literal["submit-message", "regenerate-message"] | None = None
    message_id: Name | None = None

    def newest(self) -> PostedMessage | None:
        """The one posted message that counts. For the others, stored history is the truth."""
        posted = self.message or (self.messages[-1] if self.messages else None)
        if posted is None and self.trigger != "regenerate-message":
            raise Refusal(400, "prompt_required", "Send `messages` or `message`.")
        return None if posted is None else requests.convert(posted, PostedMessage)

    def placement(self) -> InChat:
        # `WorkflowChatTransport` sends no chat id unless it is told to.
        chat_id = self.id or (self.messages or [{}])[0].get("id")
        if not (isinstance(chat_id, str) and 0 < len(chat_id) <= 256):
            raise requests.invalid("`id` must name the chat.")
        regenerate = self.trigger == "regenerate-message"
        return InChat(chat_id, regenerate, self.message_id, self.trigger == "submit-message")

    def submission_fields(
        self, body: dict[str, Any], prompt: PostedMessage | None
    ) -> dict[str, Any]:
        extras = {k: value for k, value in body.items() if k not in self.__struct_encode_fields__}
        # The client's `stop()` only disconnects, so the next send finds the turn running.
        fields = self._fields([prompt.draft()] if prompt else [], "interrupt")
        return fields | {"context": extras | fields["context"]}
