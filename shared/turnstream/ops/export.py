"""Exporting all that one owner has."""

from collections.abc import AsyncIterator
from typing import Any

from turnstream.backend import Backend
from turnstream.store import export


async def records(backend: Backend, owner: str) -> AsyncIterator[dict[str, Any]]:
    """Each conversation followed by its messages, as JSON data."""
    run, last_id = backend.db.run, ""
    while conversations := await run(export.conversation_records, owner, last_id):
        for conversation in conversations:
            yield conversation
            last_id, position = conversation["id"], -1
            while messages := await run(export.message_records, last_id, position):
                for message in messages:
                    yield message
                position = messages[-1]["position"]
