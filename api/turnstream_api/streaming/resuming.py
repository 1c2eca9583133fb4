"""The answer to a client that may have had part of a turn's stream already."""

from collections.abc import Awaitable, Callable

from fastapi import Response

from turnstream.errors import Refusal, Rejected, Unavailable
from turnstream.protocol.entry import END, START
from turnstream.protocol.event_id import EventId
from turnstream.store.rows import Row
from turnstream_api.replica import Replica
from turnstream_api.streaming.encoder import Encoder
from turnstream_api.streaming.streams import SSE_HEADERS, EventStream


def resume(
    replica: Replica,
    turn: Row,
    last_id: EventId | None,
    encoder_at: Callable[[bytes], Encoder],
    headers: dict[str, str],
    stops: bool = False,
) -> Response:
    """The stream of what comes after that event, or 204 if it was the outcome."""
    if last_id and last_id.turn_id != turn.id:
        raise Refusal(400, "invalid_cursor", "The cursor belongs to another turn.")
    cursor = last_id.cursor if last_id else START
    if cursor == END and not turn.unfinished:
        return Response(status_code=204, headers=headers)
    return EventStream(
        replica, turn, encoder_at(cursor), cursor, headers=headers, stop_on_disconnect=stops
    )


async def or_come_back(stream: Callable[[], Awaitable[Response]]) -> Response:
    """In an outage, an empty stream that asks for a retry. `EventSource` gives up on a 503."""
    try:
        return await stream()
    except Rejected:
        raise
    except Unavailable:
        return Response(b"retry: 1000\n\n", headers=SSE_HEADERS | {"retry-after": "1"})
