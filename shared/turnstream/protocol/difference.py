"""How to reach a snapshot's parts, for a format or a terminal that has no snapshot."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from turnstream.protocol.events import Approval, Data, Text, Thinking, ToolPreview, ToolUse
from turnstream.protocol.newer import Unknown, without_unknown_fields
from turnstream.protocol.parts import (
    APPROVED,
    DataPart,
    FilePart,
    Part,
    TextPart,
    ThinkingPart,
    ToolPart,
)

Step = Text | Thinking | ToolUse | ToolPreview | Approval | Data | FilePart
"""An event that only adds."""
Run = TextPart | ThinkingPart


class Difference(NamedTuple):
    kept: int
    """How many of the held parts stand. The snapshot merely extends them if all do."""
    steps: list[Step]
    """What to add to those."""


def tidy(parts: Iterable[Part]) -> list[Part]:
    """The parts as this version's events can make them.

    That leaves no empty run, no two runs of a kind side by side, and nothing unknown.
    """
    result: list[Part] = []
    for part in (without_unknown_fields(p) for p in parts if not isinstance(p, Unknown)):
        if not isinstance(part, Run):
            result.append(part)
        elif result and isinstance(last := result[-1], Run) and type(last) is type(part):
            result[-1] = type(part)(last.text + part.text)
        elif part.text:
            result.append(part)
    return result


def difference(held: Sequence[Part], wanted: Sequence[Part]) -> Difference:
    """Both must be tidy."""
    kept, steps = 0, list[Step]()
    for old, new in zip(held, wanted, strict=False):
        is_open, must_be_open = kept == len(held) - 1, kept == len(wanted) - 1
        growth = _growth(old, new)
        # Only the last run can take deltas, now or later.
        if growth is None or (isinstance(old, Run) and not is_open and (growth or must_be_open)):
            break
        kept, steps = kept + 1, steps + growth
    return Difference(kept, steps + [step for part in wanted[kept:] for step in _steps(part)])


def _steps(part: Part) -> list[Step]:
    match part:
        case TextPart():
            return [Text(part.text)]
        case ThinkingPart():
            return [Thinking(part.text)]
        case DataPart():
            return [Data(part.name, part.value)]
        case ToolPart():
            bare = ToolPart(part.id, part.name, part.args)
            return [ToolUse(part.id, part.name, part.args), *(_tool_growth(bare, part) or ())]
    return [part]


def _growth(old: Part, new: Part) -> list[Step] | None:
    """The steps that make one part into another, or None if adding cannot."""
    if old == new:
        return []
    if isinstance(old, ToolPart) and isinstance(new, ToolPart):
        return _tool_growth(old, new)
    if isinstance(old, Run) and isinstance(new, type(old)) and new.text.startswith(old.text):
        return _steps(type(old)(new.text[len(old.text) :]))
    return None


def _tool_growth(old: ToolPart, new: ToolPart) -> list[Step] | None:
    if (old.id, old.name, old.args) != (new.id, new.name, new.args):
        return None
    steps: list[Step] = []
    # A lapse needs no step: the outcome, which comes next, says that nobody can answer any more.
    if old.approval != new.approval and (old.approval, new.approval) != ("pending", "lapsed"):
        if new.approval is None or old.approval not in (None, "pending"):
            return None
        steps.append(Approval(new.id, new.name, new.args, APPROVED[new.approval]))
    if (old.is_error, old.preview) != (new.is_error, new.preview):
        if new.preview is None or old.preview is not None:
            return None
        steps.append(ToolPreview(new.id, bool(new.is_error), new.preview))
    return steps
