"""Gives an agent its conversation's stored files as `data:` URLs, within a bound on memory."""

import asyncio
import binascii
from collections.abc import Iterator, Sequence
from dataclasses import replace

from turnstream.errors import AgentError, Refusal, Rejected, Unavailable
from turnstream.files.storage import PIECE_BYTES, Files
from turnstream.protocol.data_urls import base64_size
from turnstream.protocol.history import HistoryMessage
from turnstream.protocol.parts import FilePart, Part
from turnstream.runtime.outage import retry_outages
from turnstream.settings import Settings
from turnstream.store import files as rows
from turnstream.store.files import StoredFile

MAX_EARLIER_FILES = 1000
"""Each costs a read, however small it is."""
MOST_COPIES = 4
"""An agent that holds more copies than this gets a smaller budget, to take no more memory."""
BUCKET_PATIENCE_S = 60


def budget_for(settings: Settings, copies: int) -> int:
    """The bytes of base64 for an agent that holds so many copies of them."""
    return settings.history_files_bytes * MOST_COPIES // max(copies, MOST_COPIES)


def most_bytes(budget: int, of_prompt: int, of_all: int) -> int:
    """The most that `load` gives for files of these sizes. `of_all` includes the prompt's."""
    return max(base64_size(of_prompt), min(base64_size(of_all), budget))


async def load(
    files: Files, owner: str, messages: Sequence[HistoryMessage], budget: int
) -> list[HistoryMessage]:
    """The messages, of which the last is the prompt, with the chosen files' bytes in their parts.

    A file that is left out keeps its `id` and its path. That includes an earlier one whose bytes
    are lost, which must not fail every later turn. Other failures raise `AgentError`.
    """
    if not (chosen := _choose(messages, budget)):
        return list(messages)
    found = await files.db.run(rows.of_owner, owner, set(chosen.values()))
    urls = {}
    for file in found:
        try:
            urls[file.id] = await _data_url(files, file)
        except Refusal as refusal:
            if isinstance(refusal, Unavailable) and not isinstance(refusal, Rejected):
                raise  # the database is away, and the caller waits for it
    if any(at == len(messages) - 1 and id not in urls for (at, _), id in chosen.items()):
        raise AgentError("A file of this message could not be read.")

    def loaded(place: tuple[int, int], part: Part) -> Part:
        if isinstance(part, FilePart) and (url := urls.get(chosen.get(place, ""))):
            return FilePart(part.media_type, url, part.name)
        return part

    return [
        replace(message, parts=[loaded((at, n), part) for n, part in enumerate(message.parts)])
        for at, message in enumerate(messages)
    ]


def _choose(messages: Sequence[HistoryMessage], budget: int) -> dict[tuple[int, int], str]:
    """The ids of the files to load, by the places of their message and their part.

    A file that is in several messages counts for each, because a model's request repeats it.
    """
    chosen, earlier = {}, 0
    for at, number, file_id, size in _by_importance(messages):
        is_prompts = at == len(messages) - 1
        if is_prompts or (size <= budget and earlier < MAX_EARLIER_FILES):
            chosen[at, number] = file_id
            budget, earlier = budget - size, earlier + (not is_prompts)
    return chosen


def _by_importance(messages: Sequence[HistoryMessage]) -> Iterator[tuple[int, int, str, int]]:
    """Users' files, newest first. Replies' files come after all those: no model is sent them."""
    for role in ("user", "assistant"):
        for at, message in reversed(list(enumerate(messages))):
            for number, part in enumerate(message.parts if message.role == role else ()):
                if isinstance(part, FilePart) and part.id:
                    yield at, number, part.id, base64_size(part.size or 0)


async def _data_url(files: Files, file: StoredFile) -> str:
    # CPython grows this string in place. Joining the pieces would hold the file twice.
    url, rest = f"data:{file.media_type};base64,", b""
    start = 0
    while start < file.size:
        piece = await _read(files, file, start)
        data, start = rest + piece, start + len(piece)
        whole = len(data) - len(data) % 3
        url += binascii.b2a_base64(data[:whole], newline=False).decode()
        rest = data[whole:]
    url += binascii.b2a_base64(rest, newline=False).decode()
    return url


async def _read(files: Files, file: StoredFile, start: int) -> bytes:
    if not file.in_bucket:
        return await files.read(file, start, PIECE_BYTES)
    try:
        async with asyncio.timeout(BUCKET_PATIENCE_S):
            return await retry_outages(lambda: files.read(file, start, PIECE_BYTES))
    except TimeoutError:
        raise AgentError("The conversation's files are not available. Try again later.") from None
