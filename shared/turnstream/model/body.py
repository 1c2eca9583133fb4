"""A request's JSON, sent without a copy of the files in it."""

import secrets
from collections.abc import AsyncIterator, Iterator
from typing import Any

import msgspec

SLICE_CHARS = 2**18


class SlicedBody:
    """JSON whose long strings are encoded a slice at a time, as the socket takes them."""

    def __init__(self, around: list[bytes], strings: list[str]) -> None:
        self._around, self._strings = around, strings
        self._size = sum(map(len, self._slices()))

    def __len__(self) -> int:
        return self._size

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for data in self._slices():
            yield data

    def _slices(self) -> Iterator[bytes]:
        for before, string in zip(self._around, [*self._strings, ""], strict=True):
            yield before
            for start in range(0, len(string), SLICE_CHARS):
                yield msgspec.json.encode(string[start : start + SLICE_CHARS])[1:-1]


def encode(messages: list[dict[str, Any]], fields: dict[str, Any]) -> bytes | SlicedBody:
    """Plain bytes, unless a message has a large file."""
    if "messages" in fields:  # an agent's `params` overrule ours
        return msgspec.json.encode(fields)
    strings: list[str] = []
    mark = secrets.token_hex(16)
    light = [
        message | {"content": [_marked(item, mark, strings) for item in message["content"]]}
        if isinstance(message["content"], list)
        else message
        for message in messages
    ]
    data = msgspec.json.encode(fields | {"messages": light})
    return SlicedBody(data.split(mark.encode()), strings) if strings else data


def _marked(value: Any, mark: str, strings: list[str]) -> Any:
    """The value with the mark in place of each long string, which is added to `strings`."""
    if isinstance(value, dict):
        return {key: _marked(item, mark, strings) for key, item in value.items()}
    if isinstance(value, str) and len(value) > SLICE_CHARS:
        strings.append(value)
        return mark
    return value
