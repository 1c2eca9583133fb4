"""Work that lasts only while its client stays connected and its replica stays up."""

import asyncio
from typing import TypeVar

from starlette.types import Receive

from turnstream.store.rows import Row
from turnstream_api.http.requests import wait_for_disconnect
from turnstream_api.replica import Replica

T = TypeVar("T")


async def until_disconnect(
    replica: Replica, turn: Row, receive: Receive, work: asyncio.Task[T], stop_on_disconnect: bool
) -> T | None:
    """The work's result, or None if the client left or the work was cancelled, as a drain does.

    The work has a task of its own, or every token would resume all of the middleware's frames.
    """
    watcher = asyncio.create_task(wait_for_disconnect(receive))
    try:
        with replica.releasing(work.cancel):
            await asyncio.wait([work, watcher], return_when=asyncio.FIRST_COMPLETED)
        if work.done():
            return None if work.cancelled() else work.result()
        # If the work is being cancelled, this replica closed the connection, and not the client.
        if stop_on_disconnect and not work.cancelling():
            replica.stop_soon(turn)
        return None
    finally:
        work.cancel()
        watcher.cancel()
