"""Events and parts from JSON that any version may have written.

Each decoder first tries the types as this version declares them, which refuse unknown fields. Only
if that fails does it take the slower way, which keeps what is unknown (see `newer`). All raise
`msgspec.DecodeError` for JSON that no version would write.
"""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import msgspec

from turnstream.protocol.events import Event, Snapshot, Text, Thinking
from turnstream.protocol.newer import NAME, Unknown, with_fields
from turnstream.protocol.parts import Part

T = TypeVar("T")

_EVENTS = {kind.__struct_config__.tag: kind for kind in get_args(Event)}
_PARTS = {kind.__struct_config__.tag: kind for kind in get_args(Part)}


def _struct(data: Any, kinds: dict[str, Any]) -> Any:
    name = data.get("type") if isinstance(data, dict) else None
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise msgspec.ValidationError("Expected an object with a `type`")
    if (kind := kinds.get(name)) is None:
        return Unknown(data)
    if kind is Snapshot:
        return with_fields(Snapshot(_list(_part, data.get("parts"))), data)
    known = {key: data[key] for key in kind.__struct_encode_fields__ if key in data}
    value = msgspec.convert(known, kind)
    # The token path tells deltas by their exact type, and a fold keeps only their text anyway.
    return value if kind in (Text, Thinking) else with_fields(value, data)


def _event(data: Any) -> Any:
    return _struct(data, _EVENTS)


def _part(data: Any) -> Any:
    try:
        return _struct(data, _PARTS)
    except msgspec.ValidationError:
        # A known field may have gained a value, such as a new state of an approval.
        return _struct(data, {})


def _list(read: Callable[[Any], T], data: Any) -> list[T]:
    return [read(item) for item in msgspec.convert(data, list[Any])]


def _decoder(shape: Any, read: Callable[[Any], Any]) -> Callable[[bytes | str], Any]:
    decode_known = msgspec.json.Decoder(shape).decode

    def decode(json: bytes | str) -> Any:
        try:
            return decode_known(json)
        except msgspec.ValidationError:
            return read(msgspec.json.decode(json))

    return decode


decode_event: Callable[[bytes | str], Event] = _decoder(Event, _event)
decode_events: Callable[[bytes | str], list[Event]] = _decoder(
    list[Event], lambda data: _list(_event, data)
)
decode_parts: Callable[[bytes | str], list[Part]] = _decoder(
    list[Part], lambda data: _list(_part, data)
)
