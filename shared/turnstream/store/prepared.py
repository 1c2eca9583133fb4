"""A shorter way to PostgreSQL for the statements that every turn or viewer needs.

SQLAlchemy still compiles them and converts their values. What is skipped is its execution
machinery, which costs several times what the driver does.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import asyncpg
import sqlalchemy as sa
from sqlalchemy.util import await_

from turnstream.store.columns import Json
from turnstream.store.database import is_postgresql

Statement = sa.Insert | sa.Update | sa.Select[*tuple[Any, ...]]
Convert = Callable[[Any], Any]


def first(db: sa.Connection, statement: Statement, params: dict[str, Any]) -> Sequence[Any] | None:
    return next(iter(rows(db, statement, params)), None)


def rows(db: sa.Connection, statement: Statement, params: dict[str, Any]) -> Sequence[Any]:
    """Execute a statement that is built once, and return each row's values."""
    if not is_postgresql(db):
        return db.execute(statement, params).all()
    sql, inputs, outputs = _compile(statement, tuple(params), db.dialect)
    args = [convert(params.get(name, fixed)) for name, fixed, convert in inputs]
    driver: Any = db.connection.driver_connection
    try:
        found = await_(driver.fetch(sql, *args))
    except asyncpg.IntegrityConstraintViolationError as error:
        raise sa.exc.IntegrityError(sql, None, error) from error
    except BaseException:
        db.invalidate()
        raise
    converted = list(map(list, found))
    for at, convert in outputs:
        for row in converted:
            row[at] = convert(row[at])
    return converted


def _same(value: Any) -> Any:
    return value


@lru_cache(1024)
def _compile(
    statement: Statement, names: tuple[str, ...], dialect: sa.Dialect
) -> tuple[str, list[tuple[str, Any, Convert]], list[tuple[int, Any]]]:
    compiled = statement.compile(dialect=dialect, column_keys=list(names))
    binds = [(name, compiled.binds[name]) for name in compiled.positiontup or ()]
    inputs: list[tuple[str, Any, Convert]] = [
        (name, bind.value, bind.type.dialect_impl(dialect).bind_processor(dialect) or _same)
        for name, bind in binds
    ]
    # The driver gives every other type as it is wanted.
    outputs = [
        (at, column.type.result_processor(dialect, None))
        for at, column in enumerate(statement.exported_columns)
        if isinstance(column.type, Json)
    ]
    return compiled.string, inputs, outputs
