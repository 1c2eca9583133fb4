"""The messages on a turn's branch, within a number of bytes."""

from typing import NamedTuple

import sqlalchemy as sa

from turnstream.protocol.history import HistoryMessage
from turnstream.protocol.parts import ToolPart
from turnstream.store import prepared, steps, tree
from turnstream.store.schema import turns

MAX_BYTES = 64 * 2**20
"""For parts and tool results together. Older results are cut first, then older messages go."""


class History(NamedTuple):
    messages: list[HistoryMessage] | None
    """Oldest first, and without empty ones. None if they take more than the room that was given."""
    text_bytes: int
    files_bytes: int
    """Of the stored files that they name."""
    prompt_files_bytes: int = 0


_path = tree.bounded_path("role", "parts", "files_bytes").c
_VALUES_BYTES = sa.select(turns.c.values_bytes).where(turns.c.id == _path.id).scalar_subquery()
_EARLIER = (
    sa.select(
        _path.id,
        _path.role,
        sa.case((_path.bytes <= sa.bindparam("room"), _path.parts)),
        _path.bytes,
        _path.files_bytes,
        sa.case((_path.role != "user", _VALUES_BYTES)),
    )
    .where(_path.depth > 1)
    .order_by(_path.depth.desc())
)


def read(db: sa.Connection, turn_id: str, count: int, room: int = steps.ALL_BYTES) -> History:
    """The latest messages before a turn. With too little `room`, it only says what they take."""
    where = {"start": turn_id, "count": count + 1, "bytes": MAX_BYTES, "room": room}
    rows = prepared.rows(db, _EARLIER, where)
    parts_bytes = max((row[3] for row in rows), default=0)
    results_bytes = min(sum(row[5] or 0 for row in rows), max(0, MAX_BYTES - parts_bytes))
    sizes = parts_bytes + results_bytes, sum(row[4] for row in rows)
    of_prompt = next((row[4] for row in reversed(rows) if row[1] == "user"), 0)
    if sum(sizes) > room:
        return History(None, *sizes, of_prompt)
    with_tools = {
        id: parts for id, _, parts, *_ in rows if any(isinstance(p, ToolPart) for p in parts)
    }
    calls = steps.tool_calls(db, with_tools, MAX_BYTES - parts_bytes)
    earlier = [
        HistoryMessage(role, parts, calls.get(id, {})) for id, role, parts, *_ in rows if parts
    ]
    return History(earlier, *sizes, of_prompt)
