"""A reply as a model sees it: steps, each an answer and the tool calls that it ended with."""

import re
import secrets
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from turnstream.model.completion import Call, Completion
from turnstream.protocol.events import ToolUse
from turnstream.protocol.history import ToolCall
from turnstream.protocol.parts import Part, TextPart, ThinkingPart, ToolPart
from turnstream.text import clean, from_json, to_plain


class Memo(msgspec.Struct, frozen=True, omit_defaults=True, tag="model"):
    """What is stored with a call that a model asked for."""

    model: str
    first: bool = False
    """This call is the first of its step."""
    id: str = ""
    """The provider's id for the call."""
    reasoning: dict[str, Any] = {}
    """Fields of the assistant's message, kept with its first call."""
    extra_content: Any = None


@dataclass
class StepCall:
    id: str
    name: str
    args: Any
    """An object, or else the model's text where that was not one."""
    memo: Memo | None
    """None where another kind of agent made the call."""
    record: ToolCall = field(default_factory=ToolCall)
    asked: bool = False

    def use(self) -> ToolUse:
        return ToolUse(self.id, self.name, self.args, self.memo)

    def finish(self, result: str) -> None:
        self.record = replace(self.record, result=result)


@dataclass
class Step:
    text: str = ""
    thinking: str = ""
    calls: list[StepCall] = field(default_factory=list)


def of_parts(parts: Sequence[Part], records: Mapping[str, ToolCall]) -> list[Step]:
    steps = [Step()]
    for part in parts:
        if isinstance(part, ToolPart):
            record = records.get(part.id) or ToolCall(result=part.preview)
            memo = _memo(record.memo)
            if steps[-1].calls and memo and memo.first:
                steps.append(Step())
            call = StepCall(part.id, part.name, part.args, memo, record, bool(part.approval))
            steps[-1].calls.append(call)
        elif isinstance(part, TextPart | ThinkingPart):
            if steps[-1].calls:
                steps.append(Step())
            if isinstance(part, TextPart):
                steps[-1].text += part.text
            else:
                steps[-1].thinking += part.text
    return steps


def of_completion(completion: Completion, model: str, earlier: Sequence[Step]) -> Step:
    step = Step(clean("".join(completion.texts)), clean("".join(completion.thoughts)))
    taken = {call.id for before in earlier for call in before.calls}
    for call in completion.calls:
        first = not step.calls
        reasoning = to_plain(completion.reasoning_fields()) if first else {}
        memo = Memo(model, first, clean(call.id), reasoning, to_plain(call.extra_content))
        taken.add(call_id := _call_id(call, taken))
        step.calls.append(StepCall(call_id, clean(call.name) or "unnamed", _args(call), memo))
    return step


def _memo(stored: Any) -> Memo | None:
    mine = isinstance(stored, dict) and stored.get("type") == "model"
    return msgspec.convert(stored, Memo) if mine else None


def _call_id(call: Call, taken: Container[str]) -> str:
    """Unique in the turn, and fit for the path of an approval's URL."""
    usable = re.fullmatch(r"\w[\w.:-]{0,99}", call.id, re.ASCII) and call.id not in taken
    return call.id if usable else f"call_{secrets.token_hex(12)}"


def _args(call: Call) -> Any:
    text = "".join(call.pieces)
    try:
        args = to_plain(from_json(text.strip() or "{}"))
    except (ValueError, RecursionError):
        return clean(text)
    return {} if args is None else args if isinstance(args, dict) else clean(text)
