"""Which turn a client means when it stops by posting what it has of a reply.

The post names no turn, and it can arrive after the client's next send. Stopping the wrong turn
destroys an answer, and stopping none only lets one run on. So a turn is never stopped in doubt.
"""

import contextlib
from collections.abc import Sequence
from datetime import timedelta

from turnstream.errors import Unavailable
from turnstream.protocol.entry import START
from turnstream.protocol.parts import text_of
from turnstream.store import messages
from turnstream.store.line import Unfinished
from turnstream.store.rows import Row
from turnstream.store.schema import now
from turnstream_api import turns
from turnstream_api.replica import Replica

RECENT_MESSAGES = 8
RECENT = timedelta(minutes=5)
LATE = timedelta(seconds=10)
"""How long after a turn's end its post may still be on its way."""


async def stop(replica: Replica, owner: str, conversation_id: str, partial: str) -> Row | None:
    """The turn that said this, stopped unless there is doubt. None if no recent turn said it."""
    candidates = await _candidates(replica, owner, conversation_id, partial)
    if not candidates:
        return None
    newest, *earlier = candidates
    rival = next(
        (t for t in earlier if t.unfinished or newest.created_at - t.updated_at < LATE), None
    )
    if rival and (rival.stopping or not rival.unfinished):
        return await turns.stop(replica, rival)  # which only waits for its end
    if rival or await _follows_removal(replica, conversation_id):
        return await turns.as_it_stands(replica, newest)
    return await turns.stop(replica, newest)


async def _candidates(
    replica: Replica, owner: str, conversation_id: str, partial: str
) -> list[Row]:
    """The recent turns whose text starts with this, or else whose text is lost. Newest first."""
    matches, unheard = [], []
    for row in await replica.db.run(messages.page, owner, conversation_id, RECENT_MESSAGES):
        if row.is_turn and (row.unfinished or now() - row.updated_at < RECENT):
            # First, because reading the text of such a log has its worker mend it.
            is_lost = row.status == "streaming" and await _log_is_lost(replica, row)
            said = text_of((await turns.as_it_stands(replica, row)).parts)
            if said.lstrip().startswith(partial.strip()):
                matches.append(row)
            elif is_lost:
                unheard.append(row)
    return matches or unheard


async def _log_is_lost(replica: Replica, turn: Row) -> bool:
    """Whether it is gone or trimmed. If so, a client can hold text that nobody here can read."""
    log = replica.backend.log
    try:
        entries, *_ = await log.read(turn.id.encode(), START)
        if entries:
            return not entries[0].id.endswith(b"-0")
        # No turn has a log before its first event. A Redis that lost one lost its lease too.
        return await log.exists(turn.id) or await replica.backend.queue.was_lost(turn.job)
    except Unavailable:
        return True


async def note_removal(replica: Replica, unfinished: Sequence[Unfinished]) -> None:
    """These turns of one conversation were removed as they ran, so a post for one may still come.

    Their text is erased, and nothing will tell that post from one for the turn that replaces them.
    """
    if unfinished:
        redis, key = replica.backend.redis, _removal_key(replica, unfinished[0].conversation_id)
        with contextlib.suppress(Unavailable):
            await redis.call(redis.client.set(key, 1, ex=LATE))


async def _follows_removal(replica: Replica, conversation_id: str) -> bool:
    redis = replica.backend.redis
    with contextlib.suppress(Unavailable):
        return bool(await redis.call(redis.client.exists(_removal_key(replica, conversation_id))))
    return False


def _removal_key(replica: Replica, conversation_id: str) -> str:
    return f"{replica.backend.redis.prefix}removed:{conversation_id}"
