"""What a retry takes over from the turn that it goes on from."""

import sqlalchemy as sa
from msgspec.structs import replace

from turnstream.protocol.events import Snapshot
from turnstream.protocol.parts import Part, ToolPart, with_approvals
from turnstream.protocol.steps import RETRY
from turnstream.store import attachments, schema, steps
from turnstream.store.columns import encoded
from turnstream.store.rows import Row
from turnstream.store.schema import now, turns

KEPT_CURSOR = "0-2"
"""Where a retry's kept parts stand. It is after a log's start, so viewers are sent them."""

_t = turns.c


def take_over(db: sa.Connection, old: Row, new: Row) -> Row:
    """Give a turn that was just inserted the finished steps of the old one."""
    parts, number = _kept_parts(db, old), old.steps + 1
    source = turns.alias("source").c
    inherited = {
        name: sa.select(value).where(source.id == old.id).scalar_subquery()
        for name, value in {
            "retry_of": sa.func.coalesce(source.retry_of, source.id),
            "checkpoint": source.checkpoint,
            "values_bytes": source.values_bytes,
        }.items()
    }
    events, cursor = encoded([Snapshot(parts)]), KEPT_CURSOR if parts else new.cursor
    own = {"steps": number, "first_step": number, "events_bytes": len(events), "cursor": cursor}
    db.execute(turns.update().where(_t.id == new.id).values(**own, **inherited))
    steps.copy_calls(db, old.id, new.id)
    step = {"turn_id": new.id, "number": number, "kind": RETRY, "created_at": now()}
    db.execute(schema.steps.insert(), step | {"events": events})
    attachments.attach(db, new.owner, new.id, parts)
    return replace(new, parts=parts, cursor=cursor, steps=number, first_step=number)


def _kept_parts(db: sa.Connection, old: Row) -> list[Part]:
    if kept := steps.saved(db, old.id, old.first_step, old.steps).kept:
        return kept
    # Its steps hold no events, as after an edit. Its tool calls still must not run again.
    ends = (at + 1 for at, part in enumerate(old.parts) if isinstance(part, ToolPart))
    return with_approvals(old.parts[: max(ends, default=0)], "lapsed", "pending")
