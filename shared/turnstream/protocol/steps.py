"""Steps: what a turn stores as it runs, and what they add up to. No I/O.

A step holds only the events since the step before it, so a turn's record grows with its output.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from turnstream.protocol.events import Event, Usage
from turnstream.protocol.fold import LosslessFold, fold
from turnstream.protocol.history import ToolCall
from turnstream.protocol.parts import Part

CALL, START, RESULT = "call", "start", "result"
CHECKPOINT, WAIT, RETRY = "checkpoint", "wait", "retry"
OUTPUT = "output"
"""Output that was saved between records. Unlike any other step, a redo takes it back."""


class Step(NamedTuple):
    kind: str
    name: str | None = None
    """A tool call's id."""
    value: Any = None
    """A call's memo, its whole result, or a checkpoint's state."""
    events: Sequence[Event] = ()
    usage: Usage | None = None
    """What was spent since the step before."""


class Saved(NamedTuple):
    parts: list[Part]
    """As all the steps leave them."""
    kept: list[Part]
    """As they stood at the last record, from where a redo or a retry goes on."""


def saved(steps: Sequence[Step]) -> Saved:
    end = next((n for n in range(len(steps), 0, -1) if steps[n - 1].kind != OUTPUT), 0)
    kept = fold((event for step in steps[:end] for event in step.events), (), LosslessFold)
    later = (event for step in steps[end:] for event in step.events)
    return Saved(fold(later, kept, LosslessFold), kept)


def tool_calls(steps: Iterable[Step], approved: Mapping[str, bool]) -> dict[str, ToolCall]:
    """A step of any other kind, such as one that a newer version wrote, is passed over."""
    calls: dict[str, ToolCall] = {}
    for kind, name, value, *_ in steps:
        if name is None:
            continue
        if kind == CALL:
            calls[name] = ToolCall(approved=approved.get(name), memo=value)
        elif kind == START:
            calls[name] = replace(calls.get(name, ToolCall()), started=True)
        elif kind == RESULT:
            calls[name] = replace(calls.get(name, ToolCall()), result=value)
    return calls
