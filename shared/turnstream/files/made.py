"""Stores the files that agents and tools make."""

import contextlib

from sqlalchemy.exc import IntegrityError

from turnstream.errors import Refusal
from turnstream.files.links import stored_part
from turnstream.files.storage import Files
from turnstream.protocol.parts import FilePart
from turnstream.store import attachments


async def store(
    files: Files, owner: str, turn_id: str, data: bytes, media_type: str, name: str | None
) -> FilePart | None:
    """The file's part, or None if the turn has been removed. It is safe to repeat.

    The file is attached at once, so the purge leaves it however long the turn runs or waits.
    """
    file = await files.put(owner, data, media_type, name, made=True)
    part = stored_part(file, media_type, name)
    try:
        await files.db.run(attachments.attach, owner, turn_id, [part])
    except IntegrityError:
        with contextlib.suppress(Refusal):
            await files.delete_unsent(owner, file.id)
        return None
    return part
