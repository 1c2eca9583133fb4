"""Reading and copying a turn's steps. `turns.py` writes them, under the turn's fence."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from turnstream.protocol import steps as folding
from turnstream.protocol.history import ToolCall
from turnstream.protocol.parts import Part, ToolPart
from turnstream.protocol.steps import RESULT, Saved, Step
from turnstream.store import prepared
from turnstream.store.columns import ByteSize
from turnstream.store.schema import inputs, steps

APPROVAL = "approval"
"""The kind of input that a tool call waits for."""
ALL_BYTES = 2**62

_s, _i = steps.c, inputs.c
_EVENTS = (
    sa.select(_s.kind, _s.events)
    .where(_s.turn_id == sa.bindparam("turn"), _s.number >= sa.bindparam("first"))
    .where(_s.number <= sa.bindparam("last"))
    .order_by(_s.number)
)
_NEWER_BYTES = sa.func.sum(ByteSize(_s.value)).over(
    order_by=(_s.turn_id.desc(), _s.number.desc()), rows=(None, 0)
)
_FITS = sa.bindparam("room", type_=sa.BigInteger) >= _NEWER_BYTES
_TURNS: sa.BindParameter[Any] = sa.bindparam("turns", expanding=True)
_CALLS = (
    sa.select(_s.turn_id, _s.kind, _s.name, sa.case((_FITS, _s.value)))
    .where(_s.turn_id.in_(_TURNS), _s.name.is_not(None))
    .order_by(_s.turn_id, _s.number)
)
_ANSWERS = sa.select(_i.turn_id, _i.name, _i.answer).where(
    _i.turn_id.in_(_TURNS), _i.kind == APPROVAL, _i.answer.is_not(None)
)


def saved(db: sa.Connection, turn_id: str, first: int, last: int) -> Saved:
    rows = prepared.rows(db, _EVENTS, {"turn": turn_id, "first": first, "last": last})
    return folding.saved([Step(kind, events=events or ()) for kind, events in rows])


def tool_calls(
    db: sa.Connection, replies: Mapping[str, Sequence[Part]], max_bytes: int = ALL_BYTES
) -> dict[str, dict[str, ToolCall]]:
    """The calls of these replies. Past `max_bytes`, older results are their previews."""
    if not replies:
        return {}
    parts = {(id, p.id): p for id in replies for p in replies[id] if isinstance(p, ToolPart)}
    found: dict[str, list[Step]] = defaultdict(list)
    for turn_id, kind, name, value in db.execute(_CALLS, {"turns": [*replies], "room": max_bytes}):
        if kind == RESULT and value is None:
            value = (part := parts.get((turn_id, name))) and part.preview
        found[turn_id].append(Step(kind, name, value))
    approved: dict[str, dict[str, bool]] = defaultdict(dict)
    if asked := {id for (id, _), part in parts.items() if part.approval}:
        for turn_id, name, answer in db.execute(_ANSWERS, {"turns": [*asked]}):
            approved[turn_id][name] = answer["approved"]
    return {id: folding.tool_calls(found[id], approved[id]) for id in found}


def copy_calls(db: sa.Connection, source: str, target: str) -> None:
    """Give a retry the tool calls and the inputs of the turn that it goes on from."""
    kept = [_s.number, _s.kind, _s.name, _s.value, _s.created_at]
    calls = sa.select(sa.literal(target), *kept).where(_s.turn_id == source, _s.name.is_not(None))
    db.execute(steps.insert().from_select([_s.turn_id, *kept], calls))
    # A question that had no answer is open again, since the retry's parts show it as pending.
    kept = [column for column in inputs.c if column.name not in ("turn_id", "closed_at")]
    closed_at = sa.case((_i.answer.is_not(None), _i.closed_at))
    asked = sa.select(sa.literal(target), closed_at, *kept).where(_i.turn_id == source)
    db.execute(inputs.insert().from_select([_i.turn_id, _i.closed_at, *kept], asked))


def forget_events(db: sa.Connection, turn_id: str) -> None:
    """They hold a copy of the reply's text, which must not outlive an edit."""
    of_turn = steps.update().where(_s.turn_id == turn_id, _s.events.is_not(None))
    db.execute(of_turn.values(events=None))
