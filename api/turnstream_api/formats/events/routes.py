"""`/turn`: start a turn, follow it, stop it, retry it, and answer its approvals."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from fastapi import APIRouter, Request, Response

from turnstream.protocol.events import Done, Error, Usage
from turnstream.protocol.message import Message
from turnstream.protocol.parts import Wire, final_text
from turnstream.store import messages
from turnstream.store.rows import Row
from turnstream.store.submission import IfBusy, Replacing, Retrying
from turnstream_api import turns
from turnstream_api.auth.identity import Asker, Identity
from turnstream_api.formats.events.encoder import EventEncoder
from turnstream_api.formats.fields import Name, PromptOptions
from turnstream_api.http import requests
from turnstream_api.http.address import Base, base_of
from turnstream_api.http.openapi import START_REFUSALS, documented
from turnstream_api.http.responses import json, turn_headers
from turnstream_api.replica import Here, Replica
from turnstream_api.streaming.resuming import or_come_back, resume
from turnstream_api.streaming.waiting import wait_for_rest

router = APIRouter(tags=["turns"])

EVENTS = (
    "`turn`, then any of `text`, `thinking`, `tool_use`, `tool_result`, `approval`, `data`, `file` "
    "and `snapshot`, then one `done` or `error`."
)


class TurnRequest(PromptOptions, frozen=True, kw_only=True):
    prompt: str | None = None
    """Required, unless `replaces` names a reply."""
    session_id: str | None = None
    reuse_prompt: bool = False
    replaces: Name | None = None
    """A prompt to edit, or a reply to regenerate. The old version stays, on its own branch."""


class RetryRequest(Wire, frozen=True):
    if_busy: IfBusy | None = None
    on_disconnect: Literal["continue", "stop"] | None = None


class Started(Wire, frozen=True):
    turn_id: str
    session_id: str


class Answer(Wire, frozen=True):
    session_id: str
    response: str
    stop_reason: str
    error_message: str | None = None
    usage: Usage | None = None


class Decision(Wire, frozen=True, forbid_unknown_fields=True):
    """Any other key is refused, since its sender may believe that it changes what will run."""

    approved: bool


def _events_of(turn: Row) -> Callable[[bytes], EventEncoder]:
    return partial(EventEncoder, turn.id, turn.conversation_id)


async def _start(request: Request, asker: Identity, replica: Replica) -> tuple[Row, bool]:
    """The turn, and whether a disconnect stops it. The body is let go before the long wait."""
    async with requests.json_body(request, asker) as body:
        if not body.get("replaces") or body.get("prompt") is not None:
            requests.require_text(body, "prompt", "prompt_required")
        asked, last_id = requests.convert(body, TurnRequest), requests.last_event_id(request)
        fields = asked.submission_fields(asked.prompt or "", "reject")
        if asked.prompt is None:
            if asked.files:
                raise requests.invalid("`files` go with a `prompt`.")
            fields["drafts"] = []
        submission = requests.submission(
            request,
            asker,
            body,
            conversation_id=asked.session_id or None,
            reuse_prompt=asked.reuse_prompt,
            place=Replacing(asked.replaces, asked.files is None) if asked.replaces else None,
            **fields,
        )
        turn = await turns.start(replica, submission, last_id and last_id.turn_id)
        return turn, asked.on_disconnect == "stop"


@router.post(
    "/turn",
    **documented(
        {200: Answer, 202: Started, 400: "`invalid_json`, `prompt_required`", 500: Answer}
        | START_REFUSALS,
        body=TurnRequest,
        stream=EVENTS,
        headers=["Idempotency-Key", "Last-Event-ID", "Prefer"],
    ),
)
async def start_turn(request: Request, asker: Asker, replica: Here) -> Response:
    """Store the prompt and start a turn.

    Streams it if `Accept` names `text/event-stream`. Otherwise waits for the whole answer.
    """
    return await _answer(request, replica, *await _start(request, asker, replica))


@router.post(
    "/turn/{turn_id}/retry",
    **documented(
        {200: Answer, 202: Started, 500: Answer}
        | START_REFUSALS
        | {404: "`turn_not_found`", 409: "`not_retryable`, `turn_in_progress`"},
        body=RetryRequest,
        stream=EVENTS,
        headers=["Idempotency-Key", "Last-Event-ID", "Prefer"],
    ),
)
async def retry_turn(turn_id: str, request: Request, asker: Asker, replica: Here) -> Response:
    """Add a version of a failed or interrupted reply, which goes on from its last finished step.

    It answers as `POST /turn` does.
    """
    async with requests.json_body(request, asker) as body:
        asked, last_id = requests.convert(body, RetryRequest), requests.last_event_id(request)
        submission = requests.submission(
            request, asker, body, place=Retrying(turn_id), if_busy=asked.if_busy or "reject"
        )
    turn = await turns.start(replica, submission, last_id and last_id.turn_id)
    return await _answer(request, replica, turn, asked.on_disconnect == "stop")


async def _answer(request: Request, replica: Replica, turn: Row, stops: bool) -> Response:
    headers, last_id = turn_headers(request, turn), requests.last_event_id(request)

    if requests.wants_stream(request):
        return resume(replica, turn, last_id, _events_of(turn), headers, stops)
    if requests.wants_async(request):
        return json(Started(turn.id, turn.conversation_id), 202, headers)

    rest = await wait_for_rest(replica, turn, request.receive, stop_on_disconnect=stops)
    text = final_text(rest.parts or [])
    if isinstance(rest, Row) or not isinstance(outcome := rest.event, Done | Error):
        return json(Answer(turn.conversation_id, text, "waiting"), 200, headers)
    message = outcome.error_message if isinstance(outcome, Error) else None
    answer = Answer(turn.conversation_id, text, outcome.stop_reason, message, outcome.usage)
    return json(answer, 500 if outcome.stop_reason in ("error", "interrupted") else 200, headers)


@router.get(
    "/turn/{turn_id}",
    **documented(
        {
            200: Message,
            204: "The cursor is the terminal event",
            400: "`invalid_cursor`",
            404: "`turn_not_found`",
        },
        stream=EVENTS,
        headers=["Last-Event-ID"],
    ),
)
async def get_turn(turn_id: str, request: Request, asker: Asker, replica: Here) -> Response:
    """The turn's events if `Accept` names `text/event-stream`, else its message as it stands."""
    last_id = requests.last_event_id(request)

    async def stream() -> Response:
        turn = await replica.db.run(messages.get_turn_outline, asker.owner, turn_id)
        return resume(replica, turn, last_id, _events_of(turn), {"x-turn-id": turn.id})

    if requests.wants_stream(request):
        return await or_come_back(stream)
    turn = await replica.db.run(messages.get_turn_outline, asker.owner, turn_id)
    turn = await turns.as_it_stands(replica, turn)
    return json(await turns.shown(replica, turn, base_of(request.scope)))


@router.post("/turn/{turn_id}/stop", **documented({200: Message, 404: "`turn_not_found`"}))
async def stop_turn(turn_id: str, asker: Asker, replica: Here, base: Base) -> Response:
    """Stop the turn and answer with its committed message. Harmless twice or late."""
    turn = await replica.db.run(messages.get_turn_outline, asker.owner, turn_id)
    return json(await turns.shown(replica, await turns.stop(replica, turn), base))


@router.post(
    "/turn/{turn_id}/approvals/{call_id:path}",
    **documented(
        {
            200: Message,
            400: "`invalid_request`",
            404: "`turn_not_found`, `approval_not_found`",
            409: "`approval_answered`, `turn_finished`",
            429: "`too_many_turns`",
        },
        body=Decision,
    ),
)
async def answer_approval(
    turn_id: str, call_id: str, request: Request, asker: Asker, replica: Here
) -> Response:
    """Allow or deny a tool call. The turn goes on at once."""
    decision = await requests.small_body(request, asker, Decision)
    turn = await replica.db.run(messages.get_turn_outline, asker.owner, turn_id)
    turn = await turns.answer_approval(replica, turn, call_id, decision.approved)
    return json(await turns.shown(replica, turn, base_of(request.scope)))
