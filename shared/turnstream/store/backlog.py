"""An owner's queued and running turns, and the limit on them. Waiting turns cost nothing."""

from collections.abc import Sequence

import sqlalchemy as sa

from turnstream.errors import TooMany
from turnstream.store import guarded
from turnstream.store.database import lock
from turnstream.store.guarded import Write
from turnstream.store.schema import BLOCKED, RUNNABLE, turns

RACING_REQUESTS = 200
"""More than one owner has in flight at once. This far below the limit, a rough count will do."""
_NO_LIMIT = 2**30

_t, _other = turns.c, turns.alias("other").c
_OWNED = _t.owner == sa.bindparam("asker")


def _count(order: sa.Column[object], *where: sa.ColumnElement[bool]) -> sa.ScalarSelect[int]:
    # The order and the limit keep PostgreSQL on a plain index scan. On a young table it would read
    # every row instead, and a bitmap scan would revisit finished turns until the next vacuum.
    rows = sa.select(order).where(_OWNED, *where).order_by(order).limit(sa.bindparam("most"))
    return sa.select(sa.func.count()).select_from(rows.subquery()).scalar_subquery()


_SUM = _count(_t.position, RUNNABLE) + _count(_t.behind, BLOCKED, ~_t.runnable)
_COUNT = sa.select(_SUM.label("count"))
_counted = _COUNT.cte("counted").prefix_with("MATERIALIZED", dialect="postgresql").c["count"]
_IF_LOW = sa.select(_counted).where(_counted < sa.bindparam("most"))
_WAITS_HERE = sa.exists().where(
    _other.ended_at.is_(None),
    _other.owner == _t.owner,
    _other.conversation_id == _t.conversation_id,
    _other.status == "waiting",
)
_HELD_UP = sa.select(sa.func.count()).where(_OWNED, BLOCKED, _WAITS_HERE)


def limit_from(setting: int) -> int:
    return min(setting or _NO_LIMIT, _NO_LIMIT)


def write_if_low(db: sa.Connection, owner: str, writes: Sequence[Write], limit: int) -> int | None:
    """Returns the backlog, or None with nothing written if that is near the limit."""
    if (room := limit - RACING_REQUESTS) <= 0:
        return None
    row = guarded.run(db, _IF_LOW, {"asker": owner, "most": room}, writes)
    return None if row is None else int(row[0])


def require_room(db: sa.Connection, owner: str, limit: int, exempt: int) -> int:
    """Returns the backlog, or refuses one more turn. `exempt` of its turns do not count."""
    where = {"asker": owner, "most": limit + exempt}
    count: int = db.execute(_COUNT, where).scalar_one()
    if count + RACING_REQUESTS >= limit:
        lock(db, f"owner {owner}")
        count = db.execute(_COUNT, where).scalar_one()
    if count - exempt >= limit:
        message = f"At most {limit} turns may be queued or running at once."
        raise TooMany("too_many_turns", message)
    return count


def require_room_to_resume(db: sa.Connection, owner: str, limit: int) -> None:
    """Turns that are queued behind a waiting one do not count: none could end and make room."""
    require_room(db, owner, limit, db.execute(_HELD_UP, {"asker": owner}).scalar_one())
