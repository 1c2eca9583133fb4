"""A conversation's messages as a tree. A branch is the path from a message up to the first one."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from turnstream.store import prepared
from turnstream.store.rows import SELECT, Row, all_rows, first_row
from turnstream.store.schema import messages

MAX_SIBLINGS = 1000
"""A message lists no more than its newest versions, and itself."""

_m = messages.c
_ONE = sa.literal_column("1", sa.Integer)
_START = _m.id == sa.bindparam("start")


def _upward(*columns: str) -> tuple[sa.CTE, "sa.Select[*tuple[Any, ...]]"]:
    """The message `start`, and a query for each next parent, which needs a condition to stop."""
    own = [_m.id, _m.parent_id, _m.position, *(_m[name] for name in columns)]
    first = sa.select(*own, _ONE.label("depth"), _m.parts_bytes.label("bytes"))
    path = first.where(_START).cte("path", recursive=True)
    parent = sa.select(*own, path.c.depth + _ONE, path.c.bytes + _m.parts_bytes)
    return path, parent.where(_m.id == path.c.parent_id)


def bounded_path(*columns: str) -> sa.CTE:
    """From `start` upward, to the message that reaches `count` messages or `bytes` of parts."""
    path, parent = _upward(*columns)
    room = path.c.depth < sa.bindparam("count"), path.c.bytes < sa.bindparam("bytes")
    return path.union_all(parent.where(*room))


_page = bounded_path().c
_PAGE = SELECT.where(_m.id == _page.id).order_by(_page.depth)

_path, _parent = _upward()
_above = _path.union_all(_parent.where(_path.c.position > sa.bindparam("floor"))).c
_DOWN_TO = sa.select(_above.id, _above.position).order_by(_above.depth)

_path, _parent = _upward("role")
_until_prompt = _path.union_all(_parent.where(_path.c.role != "user")).c
_PROMPT = sa.select(_until_prompt.id).where(_until_prompt.role == "user")


def page(db: sa.Connection, start: str | None, count: int, max_bytes: int) -> list[Row]:
    """A message and those before it on its branch, newest first."""
    where = {"start": start, "count": count, "bytes": max_bytes}
    return all_rows(db, prepared.rows(db, _PAGE, where)) if start else []


def branch_down_to(db: sa.Connection, start: str | None, position: int) -> dict[str, int]:
    """The ids and positions on a branch, newest first, to the first at or below this position."""
    return dict(prepared.rows(db, _DOWN_TO, {"start": start, "floor": position})) if start else {}


def prompt_at_or_before(db: sa.Connection, start: str | None) -> str | None:
    found: str | None = db.scalar(_PROMPT, {"start": start})
    return found


def descendants(conversation_id: str, message_id: str) -> sa.CTE:
    """The ids and positions of all that comes after a message, on every branch through it."""
    here = sa.select(_m.id, _m.position).where(_m.conversation_id == conversation_id)
    # Nested, because SQLite's driver counts no rows for a statement that starts with WITH.
    below = here.where(_m.parent_id == message_id).cte("below", recursive=True, nesting=True)
    return below.union_all(here.where(_m.parent_id == below.c.id))


def newest_through(db: sa.Connection, conversation_id: str, message_id: str) -> str:
    """The last message of the newest branch through this one."""
    below = descendants(conversation_id, message_id).c
    return db.scalar(sa.select(below.id).order_by(below.position.desc()).limit(1)) or message_id


def children(conversation_id: str, parent_id: str | None) -> "sa.Select[*tuple[Any, ...]]":
    """Newest first."""
    query = SELECT.where(_m.conversation_id == conversation_id, _m.parent_id == parent_id)
    return query.order_by(_m.position.desc())


def newest_child(db: sa.Connection, parent: Row) -> Row | None:
    return first_row(db, db.execute(children(parent.conversation_id, parent.id).limit(1)))


def siblings(db: sa.Connection, rows: Sequence[Row]) -> dict[str, list[str]]:
    """For each of a conversation's messages that has several versions, their ids, oldest first."""
    if not rows:
        return {}
    parents = {row.parent_id for row in rows}
    rank = sa.func.row_number().over(partition_by=_m.parent_id, order_by=_m.position.desc())
    here = sa.select(_m.parent_id, _m.id, _m.position, rank.label("rank"))
    here = here.where(_m.conversation_id == rows[0].conversation_id)
    queries = [here.where(_m.parent_id.in_(parents - {None}))]
    if None in parents:
        queries.append(here.where(_m.parent_id.is_(None)))
    ranked = sa.union_all(*queries).subquery().c
    newest = sa.select(ranked.parent_id, ranked.id).where(ranked.rank <= MAX_SIBLINGS)
    versions: dict[str | None, list[str]] = defaultdict(list)
    for parent_id, id in db.execute(newest.order_by(ranked.position)):
        versions[parent_id].append(id)
    return {
        row.id: ids if row.id in ids else [row.id, *ids]
        for row in rows
        if len(ids := versions[row.parent_id]) > 1
    }
