"""`/v1/responses`: the OpenAI SDKs."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from turnstream.errors import Refusal
from turnstream.store import messages
from turnstream.store.rows import Row
from turnstream.store.submission import After
from turnstream_api import turns
from turnstream_api.auth.identity import Asker, Identity
from turnstream_api.formats.openai import body as bodies
from turnstream_api.formats.openai import objects
from turnstream_api.formats.openai.encoder import LAST_NUMBER, ResponsesEncoder
from turnstream_api.formats.openai.objects import Json
from turnstream_api.http import requests
from turnstream_api.http.openapi import documented
from turnstream_api.http.responses import as_refusal, json, refusal_headers, turn_headers
from turnstream_api.replica import Here, Replica
from turnstream_api.streaming import streams
from turnstream_api.streaming.waiting import wait_for_rest

EVENTS = "The events of the Responses API."
_EXPLAINED = {
    "agent_not_found": ("model", "No agent has this name. `GET /api/agents` lists them."),
    "turn_not_found": (None, "No response has this id."),
    "turn_in_progress": ("previous_response_id", "That response or an earlier one has not ended."),
    "unauthorized": (None, "The API key is missing or wrong."),
    "invalid_json": (None, "The body is not JSON."),
}


def _refuse(refusal: Refusal) -> Response:
    param, message = _EXPLAINED.get(refusal.code, (None, refusal.code))
    error = {
        "message": refusal.message or message,
        "type": "server_error" if refusal.status >= 500 else "invalid_request_error",
        "param": refusal.details.get("param", param),
        "code": refusal.code,
    }
    headers = refusal_headers(refusal)
    if refusal.status >= 500 and (turn_id := refusal.details.get("turnId")):
        # The turn exists, and a retry by the SDK would run the agent a second time.
        headers |= {"x-turn-id": turn_id, "x-should-retry": "false"}
        error["response_id"] = turn_id
    return json({"error": error}, refusal.status, headers)


class RouteWithTheirErrors(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_refuse(request: Request) -> Response:
            try:
                return await handle(request)
            except (Refusal, RequestValidationError, HTTPException) as error:
                return _refuse(as_refusal(error))

        return handle_or_refuse


router = APIRouter(prefix="/v1/responses", tags=["OpenAI"], route_class=RouteWithTheirErrors)


async def _start(request: Request, asker: Identity, replica: Replica) -> tuple[Row, Json, bool]:
    """The turn, its notes, and whether to stream it. The body is let go before the long wait."""
    async with requests.json_body(request, asker) as body:
        asked = bodies.read(body)
        place = After(asked.previous_response_id) if asked.previous_response_id else None
        submission = requests.submission(
            request, asker, body, place=place, **asked.submission_fields()
        )
        return await turns.start(replica, submission), submission.notes, bool(asked.stream)


@router.post(
    "",
    **documented(
        {200: Json}, body=bodies.ResponseRequest, stream=EVENTS, headers=["Idempotency-Key"]
    ),
)
async def create_response(request: Request, asker: Asker, replica: Here) -> Response:
    """Start a turn. Its id is the response's."""
    turn, notes, stream = await _start(request, asker, replica)
    headers = turn_headers(request, turn)
    if stream:
        encoder = ResponsesEncoder(turn, notes)
        return streams.EventStream(replica, turn, encoder, headers=headers)
    if not notes.get("background"):
        await wait_for_rest(replica, turn, request.receive)
        turn = await replica.db.run(messages.get_turn_outline, asker.owner, turn.id)
        # As on `/turn`: a caller that reads only the text must not take a part for the whole.
        if turn.status in ("failed", "interrupted"):
            raise Refusal(500, "server_error", turn.error_message, turnId=turn.id)
    return json(objects.stored(await replica.hub.reads.whole(turn), notes), headers=headers)


@router.get("/{response_id}", **documented({200: Json}, stream=EVENTS))
async def retrieve_response(
    response_id: str,
    asker: Asker,
    replica: Here,
    stream: bool = False,
    starting_after: Annotated[int, Query(ge=-1, le=LAST_NUMBER)] = -1,
) -> Response:
    """Any turn, as it stands or as a stream."""
    turn, notes = await replica.db.run(messages.get_turn_with_notes, asker.owner, response_id)
    if stream:
        return streams.EventStream(replica, turn, ResponsesEncoder(turn, notes, starting_after))
    return json(objects.stored(await turns.as_it_stands(replica, turn), notes))


@router.post("/{response_id}/cancel", **documented({200: Json}))
async def cancel_response(response_id: str, asker: Asker, replica: Here) -> Response:
    """Stop the turn and answer with what was committed. Harmless twice or late."""
    turn, notes = await replica.db.run(messages.get_turn_with_notes, asker.owner, response_id)
    return json(objects.stored(await turns.stop(replica, turn), notes))
