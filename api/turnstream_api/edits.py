"""Changes to stored messages, and what they mean for the turns that are still running."""

import contextlib
from collections.abc import Sequence

from turnstream.errors import Unavailable
from turnstream.ops import retention
from turnstream.protocol.message import Role, Status, without_mark
from turnstream.protocol.parts import Part, TextPart, with_text
from turnstream.store import messages
from turnstream.store.retention import turn_ids
from turnstream.store.rows import Row
from turnstream.turns import endings, erasure
from turnstream_api import posted_stops, turns
from turnstream_api.replica import Replica


async def add(
    replica: Replica, owner: str, conversation_id: str, role: Role, text: str, agent_id: str | None
) -> Row:
    status: Status = "complete"
    if role == "assistant" and (partial := without_mark(text)) is not None:
        if turn := await posted_stops.stop(replica, owner, conversation_id, partial):
            return turn
        text, status = partial, "stopped"
    parts: list[Part] = [TextPart(text)] if text else []
    return await replica.db.transact(
        messages.add, owner, conversation_id, role, parts, status=status, agent_id=agent_id
    )


async def edit(
    replica: Replica, owner: str, conversation_id: str, message_id: str, text: str
) -> Row:
    row = await replica.db.run(messages.get, owner, conversation_id, message_id)
    if row.role == "assistant" and (unmarked := without_mark(text)) is not None:
        text = unmarked
    await turns.stop_all(replica, owner, conversation_id, after=row.id)
    if row.unfinished:
        # In one step, so that its viewers end on the edited text.
        await endings.settle(
            replica.backend, row.id, "aborted", rewrite=lambda parts: with_text(parts, text)
        )
        await endings.mark_and_stop(replica.backend, row.id)  # if that lost a race
    edited = await replica.db.transact(messages.replace_text, row, text)
    await _erase_logs(replica, [row.id] if row.is_turn else [])
    return edited


async def truncate(replica: Replica, owner: str, conversation_id: str, message_id: str) -> None:
    removed = await replica.db.transact(messages.remove_after, owner, conversation_id, message_id)
    await posted_stops.note_removal(replica, removed.unfinished)
    await erasure.abandon(replica.backend, removed.unfinished)
    await _erase_logs(replica, removed.turn_ids)


async def delete_conversation(replica: Replica, owner: str, conversation_id: str) -> None:
    marked = await replica.db.transact(messages.delete_conversation, owner, conversation_id)
    await turns.finish_stops(replica, marked)
    await _erase_logs(replica, await replica.db.run(turn_ids, [conversation_id]))


async def _erase_logs(replica: Replica, ids: Sequence[str]) -> None:
    # The change is committed, so an outage must not fail it. The logs then expire by themselves.
    with contextlib.suppress(Unavailable):
        await retention.erase_logs(replica.backend, ids)
