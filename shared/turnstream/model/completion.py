"""One answer of a model, put together from the bytes of its stream. No I/O."""

import json
from dataclasses import dataclass, field
from typing import Any

from turnstream.model import failures
from turnstream.model.chunks import CallDelta, Delta, Function, Tokens, decode, decode_broken_text
from turnstream.model.failures import Failure
from turnstream.protocol.events import Thinking

MAX_BYTES = 64 * 2**20
"""For one line, and for all that is held back from viewers: tool arguments and signatures."""


@dataclass
class Call:
    index: int | None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    """Of the arguments' JSON."""
    extra_content: Any = None


class Completion:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.thoughts: list[str] = []
        self.calls: list[Call] = []
        self.tokens: Tokens | None = None
        self.finish_reason: str | None = None
        self.closed = False
        """Nothing more will be read: `[DONE]` has come, or a failure."""
        self._failure: Failure | None = None
        self._reasoning_field: str | None = None
        self._details: list[dict[str, Any]] = []
        self._held = 0
        self._rest = b""
        self._stray = b""

    def progress(self) -> int:
        """A number that grows while the model produces anything. Keep-alives do not count."""
        return len(self.texts) + len(self.thoughts) + self._held

    def feed(self, data: bytes) -> list[str | Thinking]:
        """The text and thinking that these bytes complete, with neighbours of a kind joined."""
        lines = (self._rest + data).split(b"\n")
        self._rest = rest = lines.pop()
        outputs: list[Any] = []
        for line in lines:
            if not line:
                continue
            if line[:5] != b"data:":
                self._keep_stray(line)
                continue
            try:
                chunk = decode(line[5:])
            except ValueError:
                if not (payload := line[5:].strip()):
                    continue
                if payload == b"[DONE]":
                    self.closed = True
                    break
                try:
                    chunk = decode_broken_text(payload)
                except (ValueError, RecursionError):
                    self._fail(failures.unreadable(line))
                    break
            if chunk.usage is not None:
                self.tokens = chunk.usage
            if chunk.error:
                self._fail(failures.in_stream(chunk.error, line))
                break
            if not chunk.choices:
                continue
            choice = chunk.choices[0]
            if choice.finish_reason:
                self.finish_reason = choice.finish_reason
            if (delta := choice.delta) is None:
                continue
            if (
                delta.reasoning_content is not None
                or delta.reasoning
                or delta.reasoning_details
                or delta.tool_calls
            ):
                self._take_more_than_text(delta, outputs)
            if text := delta.content or delta.refusal:
                self.texts.append(text)
                if outputs and type(outputs[-1]) is str:
                    outputs[-1] += text
                else:
                    outputs.append(text)
        if rest and len(rest) > MAX_BYTES:
            self._fail(failures.unreadable(rest))
        return outputs

    def failure(self, interruption: Failure | None) -> Failure | None:
        """Why the answer is not whole, given what, if anything, cut its stream short."""
        if self._failure:
            return self._failure
        if self.finish_reason or self.closed:
            return failures.of_finish_reason(self.finish_reason)
        if interruption:
            return interruption
        if self._stray and not self.progress():
            return failures.not_a_stream(self._stray)
        return failures.cut_short()

    def reasoning_fields(self) -> dict[str, Any]:
        """The reasoning under the names that it came with, for the provider to get back."""
        fields: dict[str, Any] = {"reasoning_details": self._details} if self._details else {}
        if self._reasoning_field:
            fields[self._reasoning_field] = "".join(self.thoughts)
        return fields

    def _fail(self, failure: Failure) -> None:
        self._failure, self.closed = failure, True

    def _keep_stray(self, line: bytes) -> None:
        """What is not a stream may be an error, or the page at a wrong URL."""
        if len(self._stray) < failures.BODY_BYTES and not line.startswith(_OTHER_SSE_LINES):
            self._stray += line[: failures.BODY_BYTES]

    def _take_more_than_text(self, delta: Delta, outputs: list[Any]) -> None:
        if delta.reasoning_content is not None:
            self._reasoning_field = self._reasoning_field or "reasoning_content"
        # A server that sends both fields sends the same text in each.
        if thought := delta.reasoning_content or delta.reasoning:
            self._reasoning_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self.thoughts.append(thought)
            if outputs and type(outputs[-1]) is Thinking:
                thought = outputs.pop().delta + thought
            outputs.append(Thinking(thought))
        for detail in delta.reasoning_details or ():
            self._take_detail(detail)
        for piece in delta.tool_calls or ():
            self._take_call(piece)
        if self._held > MAX_BYTES:
            self._fail(Failure("The model's tool calls passed the size limit."))

    def _take_detail(self, detail: dict[str, Any]) -> None:
        """Text comes in pieces and its signature last. The signature covers the whole."""
        self._held += sum(len(value) for value in detail.values() if isinstance(value, str))
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
            str(detail.get("type"))
        )
        last = self._details[-1] if self._details else {}
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if key and same and not last.get("signature"):
            text = f"{last.get(key) or ''}{detail.get(key) or ''}"
            last |= {name: value for name, value in detail.items() if value} | {key: text}
        else:
            self._details.append(detail)

    def _take_call(self, piece: CallDelta) -> None:
        function = piece.function or Function()
        arguments = function.arguments or ""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = self._continued_call(piece, function.name, text)
        if call is None:
            self.calls.append(call := Call(piece.index))
            self._held += 1000
        call.id = call.id or piece.id or ""
        call.name = call.name or function.name or ""
        call.extra_content = piece.extra_content or call.extra_content
        if text:
            call.pieces.append(text)
            self._held += len(text)

    def _continued_call(self, piece: CallDelta, name: str | None, text: str) -> Call | None:
        """Indexes cannot be trusted: some servers send none, and some give every call 0."""
        calls = [call for call in self.calls if piece.index in (None, call.index)]
        if piece.id and (name or any(call.id == piece.id for call in calls)):
            calls = [call for call in calls if call.id in (piece.id, "")]
        if not calls or not (name and calls[-1].name):
            return calls[-1] if calls else None
        # A name again: either it is repeated on every piece, or another call begins.
        call = calls[-1]
        whole = text.lstrip().startswith("{") or not (piece.id or text)
        begins = name != call.name or (whole and _is_json("".join(call.pieces)))
        return None if begins else call


_OTHER_SSE_LINES = (b":", b"\r", b"event:", b"id:", b"retry:")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
