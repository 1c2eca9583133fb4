"""The answer to a client that follows a turn from its cursor."""

from collections.abc import Awaitable, Callable

from fastapi import Response

from turnstream.errors import Refusal, Rejected, Unavailable
from turnstream.protocol.cursor import Cursor
from turnstream.protocol.entry import END, START
from turnstream.store.rows import Row
from turnstream_api.replica import Replica
from turnstream_api.streaming import streams
from turnstream_api.streaming.encoder import Encoder


def follow(
    replica: Replica,
    turn: Row,
    cursor: Cursor | None,
    encoder_at: Callable[[bytes], Encoder],
    headers: dict[str, str],
    stops: bool = False,
) -> Response:
    """The stream of what comes after the cursor, or 204 if its client has had the outcome."""
    if cursor and cursor.turn_id != turn.id:
        raise Refusal(400, "invalid_cursor", "The cursor belongs to another turn.")
    position = cursor.position if cursor else START
    if position == END and not turn.unfinished:
        return Response(status_code=204, headers=headers)
    return streams.EventStream(
        replica, turn, encoder_at(position), position, headers=headers, stop_on_disconnect=stops
    )


async def or_come_back(stream: Callable[[], Awaitable[Response]]) -> Response:
    try:
        return await stream()
    except Rejected:
        raise
    except Unavailable:
        return streams.come_back()
