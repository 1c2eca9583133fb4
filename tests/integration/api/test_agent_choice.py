"""Which agent answers when worker pools with different agents come and go."""

import pytest

from tests.harness.checks import conversation, refusal
from turnstream import agent
from turnstream.store import schema
from turnstream_api import catalog


@agent
async def sales(turn):
    yield "sales"


@agent
async def support(turn):
    yield "support"


async def ask(client, session=None, **body):
    """The agent that answered, and the conversation's id."""
    answer = await client.json("POST", "/turn", json={"prompt": "Hi", "sessionId": session} | body)
    return answer["response"], answer["sessionId"]


async def second_pool(local):
    """Start a pool whose agent becomes the default. Returns a client of a replica that knows it."""
    await local.worker(support)
    client = await local.api()
    assert (await ask(client))[0] == "support"
    return client


@pytest.mark.parametrize("made_by", ["a turn", "a request"])
async def test_a_conversation_keeps_its_first_agent_when_the_default_changes(local, made_by):
    client = await local.start(sales)
    session = (await conversation(client))[0] if made_by == "a request" else None
    _, session = await ask(client, session)

    client = await second_pool(local)

    assert (await ask(client, session))[0] == "sales"
    assert (await ask(client, session, agentId="support"))[0] == "support"
    assert (await ask(client, session))[0] == "sales"
    await client.json("PATCH", f"/api/conversations/{session}", json={"agentId": "support"})
    assert (await ask(client, session))[0] == "support"


async def test_a_chat_keeps_its_agent_when_its_first_turn_is_replaced(local):
    client = await local.start(sales)
    message = {"id": "u1", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
    await client.post("/api/chat", json={"id": "chat", "message": message})
    client = await second_pool(local)

    again = await client.post("/api/chat", json={"id": "chat", "trigger": "regenerate-message"})

    assert (await client.message(again.headers["x-turn-id"]))["content"] == "sales"


async def test_a_replica_that_has_not_heard_of_the_first_agent_still_picks_it(local, monkeypatch):
    monkeypatch.setattr(catalog, "FRESH_S", 3600)
    behind = await local.start(sales)
    await ask(behind)
    _, session = await ask(await second_pool(local))

    assert (await ask(behind, session))[0] == "support"


async def test_a_retired_agent_is_replaced_only_where_nobody_chose_it(local):
    client = await local.start(sales)
    (_, unchosen), (_, chosen) = await ask(client), await ask(client, agentId="sales")
    chats = schema.conversations.c
    for column in (schema.turns.c.agent_id, chats.agent_id, chats.first_agent_id):
        rename = column.table.update().where(column == "sales").values({column: "retired"})
        await local.backend.db.run(lambda db, rename=rename: db.execute(rename))

    assert (await ask(client, unchosen))[0] == "sales"
    client = await second_pool(local)

    assert (await ask(client, unchosen))[0] == "sales"
    refused = await client.post("/turn", json={"prompt": "Hi", "sessionId": chosen})
    assert refusal(refused) == (404, "agent_not_found")
