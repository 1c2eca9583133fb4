"""Pages of a list, with cursors that stay right while the list changes."""

import base64
from collections.abc import Sequence
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from fastapi import Query
from pydantic import BeforeValidator

from turnstream.errors import Refusal
from turnstream.protocol.parts import Wire
from turnstream.store.rows import Row

T = TypeVar("T")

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


def capped(limit: int) -> int:
    return min(limit, MAX_LIMIT)


def page(items: list[T], next_key: Any) -> Page[T]:
    """`next_key` says where the next page starts, and is None if there is none."""
    if next_key is None:
        return Page(items, False)
    cursor = base64.urlsafe_b64encode(msgspec.json.encode(next_key)).decode().rstrip("=")
    return Page(items, True, cursor)


def of_branch(items: list[T], rows: Sequence[Row]) -> Page[T]:
    """A page that shows these rows of a branch, which are newest first."""
    return page(items, rows[-1].position if rows and rows[-1].parent_id else None)


def read_cursor(cursor: str, shape: Any) -> Any:
    try:
        text = base64.urlsafe_b64decode(cursor + "==")
        return msgspec.json.decode(text, type=shape) if cursor else None
    except (ValueError, msgspec.DecodeError):
        raise Refusal(400, "invalid_cursor") from None
