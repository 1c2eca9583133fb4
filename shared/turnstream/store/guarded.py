"""Writes that land together, and only if a first statement, the guard, returns a row.

On PostgreSQL a few such writes are one statement, which takes one round trip where a transaction
takes five or more. Each round trip waits for a busy event loop, and a first token waits for them.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from turnstream.store import prepared
from turnstream.store.database import is_postgresql, transaction, upsert

Guard = sa.Update | sa.Select[*tuple[Any, ...]]
MOST_IN_ONE_STATEMENT = 6


class Insert(NamedTuple):
    table: sa.Table
    values: dict[str, Any]
    repeatable: bool = False
    """Do nothing if the row is there already, as it is when a write whose reply was lost landed."""


class Update(NamedTuple):
    table: sa.Table
    values: dict[str, Any]
    """New values for the row whose `id` is among them."""


Write = Insert | Update


def run(
    db: sa.Connection, guard: Guard, params: dict[str, Any], writes: Sequence[Write]
) -> Sequence[Any] | None:
    """The guard's row, or None if it had none and nothing was written."""
    if not is_postgresql(db) or len(writes) > MOST_IN_ONE_STATEMENT:
        with transaction(db):
            if row := prepared.first(db, guard, params):
                apply(db, writes)
            return row
    shapes = tuple(map(_shape, writes))
    statement, names = _in_one_statement(db.dialect, guard, shapes)
    values = (value for write in writes for value in write.values.values())
    return prepared.first(db, statement, params | dict(zip(names, values, strict=True)))


def apply(db: sa.Connection, writes: Sequence[Write]) -> None:
    """Without a guard, inside the caller's transaction. A table's inserts go as one batch."""
    batches: dict[tuple[sa.Table, bool], list[dict[str, Any]]] = {}
    for write in writes:
        if isinstance(write, Insert):
            batches.setdefault((write.table, write.repeatable), []).append(write.values)
        else:
            values = dict(write.values)
            db.execute(write.table.update().where(write.table.c.id == values.pop("id")), values)
    for (table, repeatable), rows in batches.items():
        insert = upsert(db.dialect, table)
        db.execute(insert.on_conflict_do_nothing() if repeatable else insert, rows)


class _Shape(NamedTuple):
    table: sa.Table
    columns: tuple[str, ...]
    is_update: bool
    repeatable: bool


def _shape(write: Write) -> _Shape:
    is_update = isinstance(write, Update)
    repeatable = isinstance(write, Insert) and write.repeatable
    return _Shape(write.table, tuple(write.values), is_update, repeatable)


@lru_cache(512)
def _in_one_statement(
    dialect: sa.Dialect, guard: Guard, shapes: tuple[_Shape, ...]
) -> tuple[Guard, list[str]]:
    """A SELECT of the guard's row with a CTE for each write, and the names of their parameters."""
    passed, names, ctes = guard.cte("guard"), list[str](), list[sa.CTE]()
    has_passed = sa.select(sa.literal_column("1")).select_from(passed).exists()
    for table, columns, is_update, repeatable in shapes:
        values: dict[str, sa.BindParameter[Any]] = {}
        for column in columns:
            names.append(f"p{len(names)}")
            values[column] = sa.bindparam(names[-1], type_=table.c[column].type)
        if is_update:
            update = table.update().where(table.c.id == values.pop("id"), has_passed)
            ctes.append(update.values(values).cte())
        else:
            row = sa.select(*values.values()).where(has_passed)
            insert = upsert(dialect, table).from_select(columns, row)
            ctes.append((insert.on_conflict_do_nothing() if repeatable else insert).cte())
    return sa.select(passed).add_cte(*ctes), names
