"""Turns the files that a client posts into references to stored ones."""

import asyncio
from collections.abc import Sequence

from turnstream.errors import Invalid, Refusal
from turnstream.files.links import stored_part
from turnstream.files.storage import PIECE_BYTES, Files, not_found
from turnstream.protocol import data_urls
from turnstream.protocol.parts import FilePart, Part
from turnstream.store import files as rows
from turnstream.store.files import StoredFile

MAX_FILES = 1000
"""In one request, which may hold many messages."""


async def store(files: Files, owner: str, messages: Sequence[list[Part]]) -> list[list[Part]]:
    """The messages with each `data:` URL stored and each id checked. Other URLs stay as they are.

    The same bytes always give the same reference, so a repeated prompt equals the stored one.
    """
    posted = {part for parts in messages for part in parts if _is_ours(part)}
    if len(posted) > MAX_FILES:
        raise Invalid("invalid_request", f"A request may have at most {MAX_FILES} files.")
    ids = {part.id for part in posted if isinstance(part, FilePart) and part.id}
    found = await files.db.run(rows.for_a_message, owner, ids) if ids else []
    if len(found) < len(ids):
        raise not_found()
    by_id, references = {file.id: file for file in found}, dict[Part, FilePart]()
    result = []
    for parts in messages:
        for part in parts:
            if isinstance(part, FilePart) and _is_ours(part) and part not in references:
                file = by_id[part.id] if part.id else await _store_data_url(files, owner, part)
                references[part] = _reference(part, file)
                if part.id:
                    await _relabel(files, file, references[part])
        result.append([references[part] if _is_ours(part) else part for part in parts])
        _check_total(result[-1], files.settings.max_file_bytes)
    return result


def _is_ours(part: Part) -> bool:
    return isinstance(part, FilePart) and bool(part.id or part.url.startswith("data:"))


async def _store_data_url(files: Files, owner: str, part: FilePart) -> StoredFile:
    try:
        if len(part.url) < PIECE_BYTES:
            own_type, data = data_urls.parse(part.url)
        else:
            own_type, data = await asyncio.to_thread(data_urls.parse, part.url)
    except ValueError as error:
        which = repr(part.name) if part.name else "a file"
        message = f"The `data:` URL of {which} does not parse: {error}."
        raise Invalid("invalid_request", message) from None
    media_type = own_type or data_urls.plain_type(part.media_type) or data_urls.UNKNOWN_TYPE
    return await files.put(owner, data, media_type, part.name)


def _reference(part: FilePart, file: StoredFile) -> FilePart:
    """A part that came with a URL keeps its own name, even none, so that a resend is the same."""
    name = part.name if part.url else part.name or file.name
    return stored_part(file, part.media_type or file.media_type, name)


async def _relabel(files: Files, file: StoredFile, reference: FilePart) -> None:
    """Give an upload the type and name that it is sent with, for its downloads and `data:` URL."""
    media_type = data_urls.plain_type(reference.media_type)
    if media_type is None or media_type == data_urls.UNKNOWN_TYPE or "*" in media_type:
        media_type = file.media_type
    labelled = file._replace(media_type=media_type, name=reference.name or file.name)
    if labelled != file:
        await files.db.run(rows.relabel_if_unattached, labelled)


def _check_total(parts: list[Part], limit: int) -> None:
    """A worker holds all of a prompt's files in memory."""
    if sum(part.size or 0 for part in parts if isinstance(part, FilePart)) > limit:
        message = f"The files of one message may have at most {limit} bytes together."
        raise Refusal(413, "files_too_large", message)
