"""A conversation's turns as a bare stream of tokens."""

from fastapi import APIRouter, Request, Response

from turnstream.errors import Refusal
from turnstream.store import conversations, messages
from turnstream.store.rows import Row
from turnstream_api import turns
from turnstream_api.auth.identity import Asker
from turnstream_api.formats.fields import PromptOptions
from turnstream_api.formats.tokens.encoder import TokenEncoder
from turnstream_api.http import requests
from turnstream_api.http.openapi import START_REFUSALS, documented
from turnstream_api.http.responses import turn_headers
from turnstream_api.replica import Here, Replica
from turnstream_api.streaming.resuming import or_come_back, resume

router = APIRouter(prefix="/api/conversations/{conversation_id}", tags=["token stream"])

TOKENS = '`{"token"}` and `{"replace"}`, then `{"done","messageId","content"}` or `{"error"}`.'


class StreamRequest(PromptOptions, frozen=True, kw_only=True):
    content: str


def _stream(request: Request, replica: Replica, turn: Row, stops: bool = False) -> Response:
    last_id, headers = requests.last_event_id(request), turn_headers(request, turn)
    return resume(replica, turn, last_id, lambda _: TokenEncoder(), headers, stops)


@router.post(
    "/stream",
    **documented(
        {200: "The turn's tokens", 400: "`content is required`"} | START_REFUSALS,
        body=StreamRequest,
        stream=TOKENS,
        headers=["Idempotency-Key", "Last-Event-ID"],
    ),
)
async def start_stream(
    conversation_id: str, request: Request, asker: Asker, replica: Here
) -> Response:
    """Start a turn. `content` is stored unless the conversation already ends with it."""
    async with requests.json_body(request, asker) as body:
        requests.require_text(body, "content", "content is required")
        asked, last_id = requests.convert(body, StreamRequest), requests.last_event_id(request)
        submission = requests.submission(
            request,
            asker,
            body,
            conversation_id=conversation_id,
            reuse_prompt=True,
            **asked.submission_fields(asked.content, "interrupt"),
        )
        turn = await turns.start(replica, submission, last_id and last_id.turn_id)
    return _stream(request, replica, turn, asked.on_disconnect == "stop")


@router.get(
    "/stream",
    **documented(
        {
            200: "The turn's tokens",
            204: "No turn runs, or the cursor is the last frame",
            400: "`invalid_cursor`",
            404: "`session_not_found`",
        },
        stream=TOKENS,
        headers=["Last-Event-ID"],
    ),
)
async def resume_stream(
    conversation_id: str, request: Request, asker: Asker, replica: Here
) -> Response:
    """The tokens of the cursor's turn, else of the running one."""

    async def stream() -> Response:
        if last_id := requests.last_event_id(request):
            await replica.db.run(conversations.get, asker.owner, conversation_id)
            turn = await replica.db.run(messages.outline, last_id.turn_id)
            if not (turn and turn.conversation_id == conversation_id and turn.is_turn):
                raise Refusal(400, "invalid_cursor", "The cursor is not of this conversation.")
            return _stream(request, replica, turn)
        turn = await replica.db.run(messages.running_turn, asker.owner, conversation_id)
        return _stream(request, replica, turn) if turn else Response(status_code=204)

    return await or_come_back(stream)
