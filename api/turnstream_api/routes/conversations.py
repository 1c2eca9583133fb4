"""`/api/conversations` and `/api/agents`."""

from datetime import datetime
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response
from msgspec import UNSET, UnsetType

from turnstream.protocol.message import Conversation, Message
from turnstream.protocol.parts import Wire
from turnstream.store import conversations, messages
from turnstream_api import edits, turns
from turnstream_api.auth.identity import Asker
from turnstream_api.formats.fields import Name
from turnstream_api.http import paging, requests
from turnstream_api.http.address import Base
from turnstream_api.http.openapi import UNKNOWN_CONVERSATION, documented
from turnstream_api.http.paging import Flag, Limit, Page
from turnstream_api.http.responses import json
from turnstream_api.replica import Here, Replica

router = APIRouter(prefix="/api", tags=["conversations"])

Title = Annotated[str, msgspec.Meta(max_length=1000)]
Instant = Annotated[datetime, msgspec.Meta(tz=True)]


class NewConversation(Wire, frozen=True):
    title: Title | None = None
    agent_id: Name | None = None


class Changes(Wire, frozen=True):
    """A key that is left out keeps its value, and `null` clears it."""

    title: Title | UnsetType | None = UNSET
    agent_id: Name | UnsetType | None = UNSET
    pinned_at: Instant | UnsetType | None = UNSET
    archived_at: Instant | UnsetType | None = UNSET
    head_id: Name | UnsetType = UNSET
    """Makes current the newest branch through this message."""

    def __post_init__(self) -> None:
        _check_years(self.pinned_at, self.archived_at)


class After(msgspec.Struct, frozen=True, array_like=True):
    """What the list's cursor holds: the last conversation shown."""

    updated_at: Instant
    id: str

    def __post_init__(self) -> None:
        _check_years(self.updated_at)


def _check_years(*instants: datetime | UnsetType | None) -> None:
    # At the ends of the calendar, an instant may have no form in UTC.
    if any(instant and not 1 < instant.year < 9999 for instant in instants):
        raise ValueError("A year must be from 2 to 9998")


class Stopped(Wire, frozen=True):
    items: list[Message]


class AgentInfo(Wire, frozen=True, kw_only=True):
    id: str
    description: str | None = None
    default: bool


class Agents(Wire, frozen=True):
    items: list[AgentInfo]


async def _check_agent(replica: Replica, agent_id: str | UnsetType | None) -> None:
    if agent_id:
        await replica.catalog.refresh(agent_id)
        replica.catalog.check(agent_id)


@router.post(
    "/conversations",
    **documented({201: Conversation, 404: "`agent_not_found`"}, body=NewConversation),
)
async def create_conversation(request: Request, asker: Asker, replica: Here) -> Response:
    """An untitled conversation takes the start of its first message."""
    new = await requests.small_body(request, asker, NewConversation)
    await _check_agent(replica, new.agent_id)
    made = await replica.db.run(
        conversations.create, asker.owner, title=new.title, agent_id=new.agent_id or None
    )
    return json(made, 201)


@router.get("/conversations", **documented({200: Page[Conversation], 400: "`invalid_cursor`"}))
async def list_conversations(
    asker: Asker,
    replica: Here,
    search: Annotated[str, Query(max_length=200, description="Words of the title")] = "",
    agent_id: Annotated[str, Query(alias="agentId")] = "",
    archived: Flag = False,
    pinned: Flag = False,
    cursor: str = "",
    limit: Limit = paging.DEFAULT_LIMIT,
) -> Response:
    """Latest activity first."""
    after, count = paging.read_cursor(cursor, After), paging.capped(limit)
    rows = await replica.db.run(
        conversations.page,
        asker.owner,
        limit=count + 1,  # which shows whether there is another page
        before=after and (after.updated_at, after.id),
        search=search,
        agent_id=agent_id,
        archived=archived,
        pinned=pinned,
    )
    last = rows[count - 1] if len(rows) > count else None
    return json(paging.page(rows[:count], last and After(last.updated_at, last.id)))


@router.get(
    "/conversations/{conversation_id}", **documented({200: Conversation} | UNKNOWN_CONVERSATION)
)
async def get_conversation(conversation_id: str, asker: Asker, replica: Here) -> Response:
    return json(await replica.db.run(conversations.get, asker.owner, conversation_id))


@router.patch(
    "/conversations/{conversation_id}",
    **documented({200: Conversation} | UNKNOWN_CONVERSATION, body=Changes),
)
async def change_conversation(
    conversation_id: str, request: Request, asker: Asker, replica: Here
) -> Response:
    changes = await requests.small_body(request, asker, Changes)
    await _check_agent(replica, changes.agent_id)
    values = {k: v or None for k, v in msgspec.structs.asdict(changes).items() if v is not UNSET}
    change = messages.change_conversation
    return json(await replica.db.transact(change, asker.owner, conversation_id, **values))


@router.delete(
    "/conversations/{conversation_id}", **documented({204: "Deleted"} | UNKNOWN_CONVERSATION)
)
async def delete_conversation(conversation_id: str, asker: Asker, replica: Here) -> Response:
    """Hide the conversation and stop its turns. It is purged later."""
    await edits.delete_conversation(replica, asker.owner, conversation_id)
    return Response(status_code=204)


@router.post(
    "/conversations/{conversation_id}/stop", **documented({200: Stopped} | UNKNOWN_CONVERSATION)
)
async def stop_conversation(
    conversation_id: str, asker: Asker, replica: Here, base: Base
) -> Response:
    """Stop the conversation's unfinished turns, and answer with their committed messages."""
    stopped = await turns.stop_all(replica, asker.owner, conversation_id)
    return json(Stopped(await turns.all_shown(replica, stopped, base)))


@router.get("/agents", **documented({200: Agents}))
async def list_agents(_: Asker, replica: Here) -> Response:
    """The agents that can be chosen, the default first."""
    await replica.catalog.refresh()
    agents = enumerate(replica.catalog.agents.items())
    items = [AgentInfo(id=name, description=about, default=not n) for n, (name, about) in agents]
    return json(Agents(items))
