"""The pieces that a message is made of."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

APPROVED = {"pending": None, "lapsed": None, "approved": True, "denied": False}
"""A tool part's `approval`, as an event says it."""


class Wire(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """JSON as clients see it: camelCase keys, and no key for what is absent."""


class Tagged(Wire, frozen=True, forbid_unknown_fields=True):
    """A part or an event. Read them with `decoding`, which keeps the fields that this refuses."""


class TextPart(Tagged, frozen=True, tag="text"):
    text: str


class ThinkingPart(Tagged, frozen=True, tag="thinking"):
    text: str


class ToolPart(Tagged, frozen=True, tag="tool"):
    """A tool call. It has `isError` and `preview` once it has a result."""

    id: str
    name: str
    args: Any
    approval: Literal["pending", "approved", "denied", "lapsed"] | None = None
    is_error: bool | None = None
    preview: str | None = None


class DataPart(Tagged, frozen=True, tag="data"):
    name: str
    value: Any


class FilePart(Tagged, frozen=True, tag="file"):
    """An image or document. A stored one has `id` and `size`. Any other's URL is never fetched."""

    media_type: str
    url: str
    name: str | None = None
    id: str | None = None
    size: int | None = None


Part = TextPart | ThinkingPart | ToolPart | DataPart | FilePart


def text_of(parts: Sequence[Part]) -> str:
    return "".join(part.text for part in parts if isinstance(part, TextPart))


def size_of(parts: Sequence[Part]) -> int:
    """About how many bytes they take."""
    return sum(
        len(part.text if isinstance(part, TextPart | ThinkingPart) else msgspec.json.encode(part))
        for part in parts
    )


def ended(parts: Sequence[Part]) -> list[Part]:
    """The parts of a turn that has ended: an approval that nobody answered has lapsed."""
    return with_approvals(parts, "pending", "lapsed")


def with_approvals(parts: Sequence[Part], old: str, new: str) -> list[Part]:
    return [
        replace(part, approval=new) if isinstance(part, ToolPart) and part.approval == old else part
        for part in parts
    ]


def is_blank(parts: Sequence[Part]) -> bool:
    """Whether a prompt has neither words nor a file."""
    return not text_of(parts).strip() and not any(isinstance(part, FilePart) for part in parts)


def final_text(parts: Sequence[Part]) -> str:
    """The text after the last tool call."""
    tools = [index for index, part in enumerate(parts) if isinstance(part, ToolPart)]
    return text_of(parts[tools[-1] :] if tools else parts)


def with_text(parts: Sequence[Part], text: str) -> list[Part]:
    """The parts with all their text replaced, in the place of the last text."""
    texts = [index for index, part in enumerate(parts) if isinstance(part, TextPart)]
    place = texts[-1] if texts else len(parts)
    before = [part for part in parts[:place] if not isinstance(part, TextPart)]
    new = replace(parts[place], text=text) if texts else TextPart(text)
    return [*before, *([new] if text else []), *parts[place + 1 :]]
