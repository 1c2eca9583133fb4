"""Exporting all that one owner has."""

import base64
from collections.abc import AsyncIterator
from typing import Any

from turnstream.backend import Backend
from turnstream.store import export, files
from turnstream.store.files import StoredFile


async def records(backend: Backend, owner: str) -> AsyncIterator[dict[str, Any]]:
    """Each conversation followed by its messages, and then each file, as JSON data."""
    run, last_id = backend.db.run, ""
    while conversations := await run(export.conversation_records, owner, last_id):
        for conversation in conversations:
            yield conversation
            last_id, position = conversation["id"], -1
            while messages := await run(export.message_records, last_id, position):
                for message in messages:
                    yield message
                position = messages[-1]["position"]
    last_id = ""
    while batch := await run(files.next_of_owner, owner, last_id):
        for file in batch:
            async for record in _file_records(backend, file):
                yield record
        last_id = batch[-1].id


async def _file_records(backend: Backend, file: StoredFile) -> AsyncIterator[dict[str, Any]]:
    """The bytes come a piece at a time, so that no record is large."""
    about = {"mediaType": file.media_type, "name": file.name, "size": file.size}
    yield {"type": "file", "id": file.id, **about, "sha256": file.digest}
    async for start, piece in backend.files.pieces(file):
        text = base64.b64encode(piece).decode()
        yield {"type": "file_piece", "fileId": file.id, "start": start, "base64": text}
