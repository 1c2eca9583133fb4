"""Column types that behave alike on PostgreSQL and SQLite."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from turnstream.text import clean


class Str(sa.TypeDecorator[str]):
    """Text. Ids and search words come straight from URLs, and PostgreSQL rejects a NUL."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and clean(value)


class Json(sa.TypeDecorator[Any]):
    """A value stored as JSON text, which `decode` reads back."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, decode: Callable[[str], Any] = msgspec.json.decode) -> None:
        super().__init__()
        self.decode = decode

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else self.decode(value)


def encoded(value: Any) -> msgspec.Raw:
    """A value for a `Json` column, whose size in bytes is its `len`."""
    return msgspec.Raw(msgspec.json.encode(value))


class Time(sa.TypeDecorator[datetime]):
    """An instant. SQLite drops the zone, so it is always stored as UTC."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value if value is None or value.tzinfo else value.replace(tzinfo=UTC)


class ByteSize(sa.FunctionElement[int]):
    """A text's size. PostgreSQL knows it without reading the text."""

    type, inherit_cache = sa.Integer(), True


@compiles(ByteSize)
def _compile_byte_size(element: ByteSize, compiler: Any, **options: Any) -> str:
    form = "length(CAST({} AS BLOB))" if compiler.dialect.name == "sqlite" else "octet_length({})"
    return form.format(compiler.process(element.clauses, **options))
