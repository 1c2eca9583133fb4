"""Pages of a list, with cursors that stay right while the list changes."""

import base64
from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from fastapi import Query
from pydantic import BeforeValidator

from turnstream.errors import Refusal
from turnstream.protocol.parts import Wire

T = TypeVar("T")
Item = TypeVar("Item")

MAX_LIMIT = 200
DEFAULT_LIMIT = 50

# A form, or a URL template, sends a parameter that has no value as an empty one.
Limit = Annotated[
    int,
    Query(ge=1, description=f"More than {MAX_LIMIT} counts as {MAX_LIMIT}."),
    BeforeValidator(lambda text: text or DEFAULT_LIMIT),
]
Flag = Annotated[bool, Query(), BeforeValidator(lambda text: text or False)]
Position = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
"""What the cursor of a list of messages holds."""


class Page(Wire, Generic[T], frozen=True):
    items: list[T]
    has_more: bool
    next_cursor: str | None = None


def rows_to_read(limit: int) -> int:
    """One more than a page, which shows whether there is another."""
    return min(limit, MAX_LIMIT) + 1


def page(
    rows: list[Item], limit: int, key: Callable[[Item], Any], show: Callable[[Item], T]
) -> Page[T]:
    shown = rows[: rows_to_read(limit) - 1]
    if len(shown) == len(rows):
        return Page([show(row) for row in shown], False)
    cursor = base64.urlsafe_b64encode(msgspec.json.encode(key(shown[-1]))).decode().rstrip("=")
    return Page([show(row) for row in shown], True, cursor)


def read_cursor(cursor: str, shape: Any) -> Any:
    try:
        text = base64.urlsafe_b64decode(cursor + "==")
        return msgspec.json.decode(text, type=shape) if cursor else None
    except (ValueError, msgspec.DecodeError):
        raise Refusal(400, "invalid_cursor") from None
