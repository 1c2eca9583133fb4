"""Waiting for a turn to end or to ask for approval, for a client that wants one answer."""

import asyncio

from starlette.types import Receive

from turnstream.errors import Refusal
from turnstream.protocol.entry import START, Entry
from turnstream.store.rows import Row
from turnstream_api.replica import Replica
from turnstream_api.streaming.disconnects import until_disconnect


async def wait_for_rest(
    replica: Replica, turn: Row, receive: Receive, *, stop_on_disconnect: bool = False
) -> Entry | Row:
    """The turn's closing entry, or its row if it waits for an approval."""
    viewer = replica.hub.viewer(turn, START, until_waiting=True)

    async def view() -> Entry | Row:
        with replica.hub.attach(viewer, work.cancel):
            while True:
                final = (await viewer.next()).entries[-1:]
                if viewer.machine.is_over:
                    return viewer.waiting_row or final[0]
                del final  # it may be large, and the next may be long in coming

    work: asyncio.Task[Entry | Row] = asyncio.create_task(view())
    if rest := await until_disconnect(replica, turn, receive, work, stop_on_disconnect):
        return rest
    message = "This replica is shutting down. The turn goes on, and can be fetched by its id."
    ids = {"turnId": turn.id, "sessionId": turn.conversation_id}
    raise Refusal(503, "unavailable", message, retry_after=1, **ids)
