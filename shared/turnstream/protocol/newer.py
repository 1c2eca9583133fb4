"""What a newer version has written and this one does not know.

During a deploy, old and new processes share the logs and the tables. So a process keeps whatever
it cannot interpret, and writes it out again unchanged:

- An event or part of an unknown type becomes an `Unknown`.
- A known one with unknown fields becomes an instance of a subclass that has those fields too.

Both can turn up wherever a decoded `Event` or `Part` does, so code that goes through parts must
skip what it does not match, and must test with `isinstance`.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET

S = TypeVar("S", bound=msgspec.Struct)

NAME = re.compile(r"[\w.:$@-]+")
"""What the name of a type or of a field may look like. It needs no escape in JSON or in a frame."""


class Unknown(dict[str, Any]):
    """The JSON object of an event or part whose type this version does not know."""


class Extended:
    """Marks the subclasses that `with_fields` makes."""

    __slots__ = ()


def unknown_fields(value: msgspec.Struct) -> dict[str, Any]:
    """Its fields that this version does not know, by their JSON names."""
    if not isinstance(value, Extended):
        return {}
    known = len(_known_type(value).__struct_fields__)
    return dict(zip(value.__struct_encode_fields__[known:], _values(value)[known:], strict=True))


def with_fields(value: S, fields: Mapping[str, Any]) -> S:
    """A copy that also has these fields. Those that its type knows already are left as they are."""
    if not fields:
        return value
    kind = _known_type(value)
    taken = {"type", *kind.__struct_encode_fields__}
    added = {key: v for key, v in fields.items() if key not in taken and NAME.fullmatch(key)}
    if not added:
        return value
    added = unknown_fields(value) | added
    known = _values(value)[: len(kind.__struct_fields__)]
    extended: S = _subclass(kind, tuple(added))(*known, *added.values())
    return extended


def without_unknown_fields(value: S) -> S:
    if not isinstance(value, Extended):
        return value
    kind = _known_type(value)
    return kind(*_values(value)[: len(kind.__struct_fields__)])


_values = msgspec.structs.astuple


def _known_type(value: S) -> type[S]:
    return type(value).__bases__[0] if isinstance(value, Extended) else type(value)


@functools.lru_cache(256)
def _subclass(kind: type[msgspec.Struct], keys: tuple[str, ...]) -> Any:
    """With real fields, every encoder writes them and `replace` keeps them, with no hook."""
    names = {f"unknown_{index}": key for index, key in enumerate(keys)}
    fields = [(name, Any, msgspec.field(default=UNSET, name=key)) for name, key in names.items()]
    return msgspec.defstruct(kind.__name__, fields, bases=(kind, Extended))
