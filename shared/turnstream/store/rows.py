"""A message together with the turn that makes it, as readers get it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from turnstream.protocol.entry import START
from turnstream.protocol.events import Done, Error, Outcome, Usage
from turnstream.protocol.jobs import Job
from turnstream.protocol.message import Message, Role, Status, StopReason, content
from turnstream.protocol.parts import Part, size_of, text_of
from turnstream.store import steps
from turnstream.store.schema import messages, turns

OUTLINE_BYTES = 32 * 1024
"""An outline is a row that has its parts only if they take no more than this."""


class Row(msgspec.Struct, frozen=True):
    id: str
    conversation_id: str
    position: int
    owner: str
    role: Role
    parts: list[Part]
    """For an unfinished turn, what its steps hold."""
    status: Status
    created_at: datetime
    updated_at: datetime
    alias: str | None = None
    agent_id: str | None = None
    parent_id: str | None = None
    request_hash: str | None = None
    unfinished: bool = False
    stopping: bool = False
    cursor: str | None = None
    stop_reason: StopReason | None = None
    error_message: str | None = None
    usage: Usage | None = None
    attempt: int = 0
    first_step: int = 0
    steps: int = 0
    lacks_parts: bool = False
    """It is the outline of a large message, so `parts` is empty."""

    def outline(self) -> "Row":
        is_small = size_of(self.parts) <= OUTLINE_BYTES
        return self if is_small else replace(self, parts=[], lacks_parts=True)

    @property
    def is_turn(self) -> bool:
        return self.request_hash is not None

    @property
    def entry_id(self) -> bytes:
        """The entry of the log at which `parts` stand."""
        return self.cursor.encode() if self.cursor else START

    @property
    def job(self) -> Job:
        return Job.of(self.agent_id or "", self.id, self.owner)

    @property
    def outcome(self) -> Outcome | None:
        match self.stop_reason:
            case None:
                return None
            case "end_turn" | "max_tokens":
                return Done(self.conversation_id, self.stop_reason, self.usage)
        return Error(self.conversation_id, self.stop_reason, self.error_message, self.usage)

    def message(self, sibling_ids: list[str] | None = None) -> Message:
        assert not self.lacks_parts
        return Message(
            id=self.id,
            conversation_id=self.conversation_id,
            role=self.role,
            content=content(self.role, text_of(self.parts), self.status),
            parts=self.parts,
            status=self.status,
            agent_id=self.agent_id,
            created_at=self.created_at,
            updated_at=self.updated_at,
            stop_reason=self.stop_reason,
            error_message=self.error_message,
            usage=None if self.unfinished else self.usage,
            parent_id=self.parent_id,
            sibling_ids=sibling_ids,
        )


_m, _t = messages.c, turns.c
_ZERO = sa.literal_column("0", sa.Integer)
_OF_BOTH: dict[str, sa.ColumnElement[Any]] = {
    "status": sa.func.coalesce(_t.status, _m.status),
    "updated_at": sa.func.coalesce(_t.updated_at, _m.updated_at),
    "unfinished": sa.and_(_t.id.is_not(None), _t.stop_reason.is_(None)),
    "stopping": sa.func.coalesce(_t.stopping, sa.false()),
    **{name: sa.func.coalesce(_t[name], _ZERO) for name in ("attempt", "first_step", "steps")},
}
_IS_LARGE = sa.case(
    (_OF_BOTH["unfinished"], _t.events_bytes), else_=_m.parts_bytes
) > sa.literal_column(str(OUTLINE_BYTES))
_SMALL_PARTS = sa.case((_IS_LARGE, sa.literal_column("'[]'")), else_=_m.parts)


def _select(**special: sa.ColumnElement[Any]) -> "sa.Select[*tuple[Any, ...]]":
    special |= _OF_BOTH
    return sa.select(
        *(
            special[name].label(name) if name in special else _m[name] if name in _m else _t[name]
            for name in Row.__struct_fields__
        )
    ).select_from(messages.outerjoin(turns))


SELECT = _select(lacks_parts=sa.false())
"""Add a condition, and give the result to `all_rows` or `first_row`."""
SELECT_OUTLINE = _select(lacks_parts=_IS_LARGE, parts=sa.type_coerce(_SMALL_PARTS, _m.parts.type))
"""The same for outlines, which cost little however large their messages are."""


def all_rows(db: sa.Connection, result: Iterable[Sequence[Any]]) -> list[Row]:
    return [_with_steps(db, row) for row in [Row(*values) for values in result]]


def first_row(db: sa.Connection, result: Iterable[Sequence[Any]]) -> Row | None:
    return next(iter(all_rows(db, result)), None)


def _with_steps(db: sa.Connection, row: Row) -> Row:
    if row.lacks_parts or not (row.unfinished and row.steps):
        return row
    # Steps are only ever added, so those up to the row's count match its cursor.
    return replace(row, parts=steps.saved(db, row.id, row.first_step, row.steps).parts)
