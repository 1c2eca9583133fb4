"""`/api/chat`: the AI SDK's `useChat`."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from turnstream.errors import Refusal
from turnstream.protocol.entry import UNKNOWN
from turnstream.store import conversations, messages
from turnstream.store.rows import Row
from turnstream_api import turns
from turnstream_api.auth.identity import Asker
from turnstream_api.formats.ai_sdk import encoder as ai_sdk
from turnstream_api.formats.ai_sdk import replays, ui_messages
from turnstream_api.formats.ai_sdk.body import ChatRequest, PostedMessage
from turnstream_api.formats.ai_sdk.encoder import AiSdkEncoder
from turnstream_api.formats.ai_sdk.ui_messages import UIMessage
from turnstream_api.http import paging, requests
from turnstream_api.http.address import Base
from turnstream_api.http.openapi import START_REFUSALS, documented
from turnstream_api.http.paging import Limit, Page, Position
from turnstream_api.http.responses import json, turn_headers
from turnstream_api.replica import Here, Replica
from turnstream_api.streaming import streams

router = APIRouter(prefix="/api/chat", tags=["AI SDK"])

CHUNKS = "The AI SDK's UI message stream."
RUN_ID = "x-workflow-run-id"
UNCOUNTED = "turnstream.uncounted"
"""The run id of a stream whose chunks are not the log's, so that no count of them is a place."""


@router.post("", **documented({200: "A stream"} | START_REFUSALS, body=ChatRequest, stream=CHUNKS))
async def send(request: Request, asker: Asker, replica: Here) -> Response:
    """Send, edit, regenerate, or answer approvals."""
    async with requests.json_body(request, asker) as body:
        asked = requests.convert(body, ChatRequest)
        posted, stops = asked.newest(), asked.on_disconnect == "stop"
        if posted and posted.role == "assistant":
            return await _go_on(request, replica, asker.owner, posted, stops)

        place = asked.placement()
        submission = requests.submission(
            request, asker, body, place=place, **asked.submission_fields(body, posted)
        )
        turn = await turns.start(replica, submission)
    headers = turn_headers(request, turn)
    if turn.status != "queued":
        return _merged(replica, turn, headers, stops=stops)
    headers[RUN_ID] = turn.id
    encoder = AiSdkEncoder(turn.id)
    return streams.EventStream(replica, turn, encoder, headers=headers, stop_on_disconnect=stops)


async def _go_on(
    request: Request, replica: Replica, owner: str, reply: PostedMessage, stops: bool
) -> Response:
    """Take the decisions in a posted reply, and stream what its sender does not have of it."""
    if not reply.answers_approvals():
        raise requests.invalid("The last message must be a user's, or answer an approval.")
    turn = await replica.db.run(messages.get_turn, owner, reply.id or "")
    for call_id, approved in reply.decisions(turn.parts).items():
        turn = await turns.answer_approval(replica, turn, call_id, approved)
    return _merged(replica, turn, turn_headers(request, turn), reply, stops=stops)


def _merged(
    replica: Replica,
    turn: Row,
    headers: dict[str, str],
    reply: PostedMessage | None = None,
    *,
    stops: bool = False,
) -> Response:
    """The turn as it stands, and then live. Nothing that was retracted is sent."""
    held = ui_messages.held_parts(reply.parts, turn.parts) if reply else []
    encoder = AiSdkEncoder(turn.id, held=held)
    headers = headers | {RUN_ID: UNCOUNTED}
    return streams.EventStream(
        replica, turn, encoder, UNKNOWN, headers=headers, stop_on_disconnect=stops
    )


@router.get(
    "/{chat_id:path}/stream",
    **documented({200: "A stream", 204: "The chat does not end with a turn"}, stream=CHUNKS),
)
async def resume(
    chat_id: str,
    asker: Asker,
    replica: Here,
    start_index: Annotated[int | None, Query(alias="startIndex", ge=0)] = None,
) -> Response:
    """Replay the chat's last turn, or the turn with this id, and follow it to its end."""
    if chat_id == UNCOUNTED:
        return _fixed(ai_sdk.START_AGAIN)
    turn = await _turn_named(replica, asker.owner, chat_id)
    headers = {"x-turn-id": turn.id} if turn else {}
    # A count of chunks needs a turn's id, since a chat's last turn may be another by now.
    countable = turn and turn.id == chat_id and start_index is not None
    if turn and countable and await replays.has_no_snapshot(replica, turn):
        encoder = AiSdkEncoder(turn.id, skip=start_index or 0)
        return streams.EventStream(replica, turn, encoder, headers=headers)
    if start_index:
        return _fixed(ai_sdk.START_AGAIN)
    if turn:
        return _merged(replica, turn, headers)
    # `WorkflowChatTransport`, which always sends an index, takes a 204 for a failure.
    return Response(status_code=204) if start_index is None else _fixed(ai_sdk.NOTHING)


def _fixed(chunks: bytes) -> Response:
    return Response(chunks, headers=streams.SSE_HEADERS | ai_sdk.HEADERS)


async def _turn_named(replica: Replica, owner: str, name: str) -> Row | None:
    if conversation_id := await replica.db.run(conversations.find, owner, name):
        last = await replica.db.run(messages.head_outline, owner, conversation_id)
        return last if last and last.is_turn else None
    try:
        return await replica.db.run(messages.get_turn_outline, owner, name)
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        return None


@router.post("/{chat_id:path}/stop", **documented({204: "Stopped", 404: "`session_not_found`"}))
async def stop(chat_id: str, asker: Asker, replica: Here) -> Response:
    """Stop the chat's unfinished turns. Their streams end with all that was stored."""
    if not (conversation_id := await replica.db.run(conversations.find, asker.owner, chat_id)):
        raise conversations.not_found(chat_id)
    await turns.stop_all(replica, asker.owner, conversation_id)
    return Response(status_code=204)


@router.get(
    "/{chat_id:path}/messages", **documented({200: Page[UIMessage], 400: "`invalid_cursor`"})
)
async def history(
    chat_id: str,
    asker: Asker,
    replica: Here,
    base: Base,
    cursor: str = "",
    limit: Limit = paging.MAX_LIMIT,
) -> Response:
    """The latest messages in the order that `useChat` holds them. The cursor leads further back.

    A chat that has not been used yet is empty.
    """
    count, before = paging.capped(limit), paging.read_cursor(cursor, Position)
    rows: list[Row] = []
    if conversation_id := await replica.db.run(conversations.find, asker.owner, chat_id):
        rows = await replica.db.run(messages.page, asker.owner, conversation_id, count, before)
    rows = await turns.linked(replica, rows, base)
    return json(paging.of_branch([ui_messages.message(row) for row in reversed(rows)], rows))
