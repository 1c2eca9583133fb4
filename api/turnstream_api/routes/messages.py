"""A conversation's stored messages."""

from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response

from turnstream.protocol.message import Message, Role
from turnstream.protocol.parts import Wire
from turnstream.store import messages
from turnstream_api import edits, turns
from turnstream_api.auth.identity import Asker
from turnstream_api.formats.fields import Name
from turnstream_api.http import paging, requests
from turnstream_api.http.address import Base
from turnstream_api.http.openapi import UNKNOWN_CONVERSATION, documented
from turnstream_api.http.paging import Limit, Page, Position
from turnstream_api.http.responses import json
from turnstream_api.replica import Here, Replica

router = APIRouter(prefix="/api/conversations/{conversation_id}/messages", tags=["messages"])

BLANK_TEXT = {400: "`content is required`"}


class Edit(Wire, frozen=True):
    content: str


class NewMessage(Edit, frozen=True):
    role: Role
    agent_id: Name | None = None


Body = TypeVar("Body", bound=Edit)


def _read(body: dict[str, Any], replica: Replica, shape: type[Body]) -> Body:
    requests.require_text(body, "content", "content is required")
    turns.check_length(replica, body["content"])
    return requests.convert(body, shape)


@router.get("", **documented({200: Page[Message], 400: "`invalid_cursor`"} | UNKNOWN_CONVERSATION))
async def list_messages(
    conversation_id: str,
    asker: Asker,
    replica: Here,
    base: Base,
    cursor: str = "",
    limit: Limit = paging.DEFAULT_LIMIT,
) -> Response:
    """The current branch, newest first. A running turn has the parts that it has streamed."""
    count, before = paging.capped(limit), paging.read_cursor(cursor, Position)
    rows = await replica.db.run(messages.page, asker.owner, conversation_id, count, before)
    rows = [await turns.as_it_stands(replica, r) if r.status == "streaming" else r for r in rows]
    return json(paging.of_branch(await turns.all_shown(replica, rows, base), rows))


@router.post("", **documented({201: Message} | BLANK_TEXT | UNKNOWN_CONVERSATION, body=NewMessage))
async def add_message(
    conversation_id: str, request: Request, asker: Asker, replica: Here, base: Base
) -> Response:
    """Store a message and start nothing.

    An assistant message that ends in ` [stopped]`, and is the start of a recent turn's text, stops
    that turn instead.
    """
    async with requests.json_body(request, asker) as body:
        new = _read(body, replica, NewMessage)
        row = await edits.add(
            replica, asker.owner, conversation_id, new.role, new.content, new.agent_id
        )
        return json(await turns.shown(replica, row, base), 201)


@router.patch(
    "/{message_id}",
    **documented({200: Message, 404: "`Message not found`"} | BLANK_TEXT, body=Edit),
)
async def edit_message(
    conversation_id: str, message_id: str, request: Request, asker: Asker, replica: Here, base: Base
) -> Response:
    """Replace the message's text, and stop the unfinished turns from there on."""
    async with requests.json_body(request, asker) as body:
        edit = _read(body, replica, Edit)
        row = await edits.edit(replica, asker.owner, conversation_id, message_id, edit.content)
        return json(await turns.shown(replica, row, base))


@router.delete("/after/{message_id}", **documented({204: "Removed"} | UNKNOWN_CONVERSATION))
async def remove_later_messages(
    conversation_id: str, message_id: str, asker: Asker, replica: Here
) -> Response:
    """Remove all that comes after this message, on every branch. An unknown id removes nothing."""
    await edits.truncate(replica, asker.owner, conversation_id, message_id)
    return Response(status_code=204)
