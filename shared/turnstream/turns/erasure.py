"""Removing turns that may still be running, and all that an owner has."""

import asyncio
from collections.abc import Sequence

from turnstream.backend import Backend
from turnstream.ops.retention import remove
from turnstream.protocol.events import Error
from turnstream.store import retention
from turnstream.store.line import Unfinished
from turnstream.turns import endings

TURNS_AT_ONCE = 50


async def erase(backend: Backend, owner: str) -> int:
    """Returns the number of conversations. If an outage cuts it short, call it again."""
    count, turns = await backend.db.transact(retention.delete_all, owner)
    await abandon(backend, turns)
    while ids := await backend.db.run(retention.deleted_of, owner):
        await remove(backend, ids)
    await backend.db.run(retention.remove_unattached, owner)
    await backend.files.erase(owner)
    return count


async def abandon(backend: Backend, turns: Sequence[Unfinished]) -> None:
    """End the viewers and the workers of unfinished turns whose rows are gone, or about to go.

    Nothing of these turns is kept, so this does not wait for their workers as a stop does.
    """

    async def announce(turn: Unfinished) -> None:
        await endings.announce(backend, turn.job, Error(turn.conversation_id, "aborted"), [], None)

    for start in range(0, len(turns), TURNS_AT_ONCE):
        await asyncio.gather(*map(announce, turns[start : start + TURNS_AT_ONCE]))
