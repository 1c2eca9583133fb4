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

# Walks with no bound are made in Python, over one read of these links. For a recursive query,
# PostgreSQL scans a conversation once for each message until its statistics show that it is long.
_LINKS = sa.select(_m.id, _m.parent_id).where(_m.conversation_id == sa.bindparam("here"))
_LINKS_FROM = _LINKS.where(_m.position >= sa.bindparam("floor"))
_start_position = sa.select(_m.position).where(_START).correlate(None).scalar_subquery()
_LINKS_AFTER = _LINKS.where(_m.position > _start_position).order_by(_m.position)

_path, _parent = _upward("role")
_until_prompt = _path.union_all(_parent.where(_path.c.role != "user")).c
_PROMPT = sa.select(_until_prompt.id).where(_until_prompt.role == "user")


def page(db: sa.Connection, start: str | None, count: int, max_bytes: int) -> list[Row]:
    """A message and those before it on its branch, newest first."""
    where = {"start": start, "count": count, "bytes": max_bytes}
    return all_rows(db, prepared.rows(db, _PAGE, where)) if start else []


def branch_down_to(
    db: sa.Connection, conversation_id: str, start: str | None, position: int
) -> list[str | None]:
    """The ids on a branch, newest first. The last is the first below this position, or None."""
    parents = dict(prepared.rows(db, _LINKS_FROM, {"here": conversation_id, "floor": position}))
    branch = [start]
    while branch[-1] in parents:
        branch.append(parents[branch[-1]])
    return branch


def prompt_at_or_before(db: sa.Connection, start: str | None) -> str | None:
    found: str | None = db.scalar(_PROMPT, {"start": start})
    return found


def descendants(db: sa.Connection, conversation_id: str, message_id: str) -> list[str]:
    """The ids of all that comes after a message, on every branch through it, oldest first."""
    reached = {message_id: None}
    where = {"here": conversation_id, "start": message_id}
    for id, parent_id in prepared.rows(db, _LINKS_AFTER, where):
        if parent_id in reached:
            reached[id] = None
    return list(reached)[1:]


def newest_through(db: sa.Connection, conversation_id: str, message_id: str) -> str:
    """The last message of the newest branch through this one."""
    return next(reversed(descendants(db, conversation_id, message_id)), message_id)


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
