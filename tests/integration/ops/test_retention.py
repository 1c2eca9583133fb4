import json

import sqlalchemy as sa

from tests.harness.processes import eventually
from turnstream import ToolResult, ToolUse
from turnstream.ops import export
from turnstream.store import outbox, schema
from turnstream.store.retention import BATCH
from turnstream.turns import erasure


def everything(db):
    return repr([db.execute(sa.select(table)).all() for table in schema.metadata.sorted_tables])


async def say(client, prompt, **body):
    response = await client.post("/turn", json={"prompt": prompt, "agentId": "echo", **body})
    return response.headers["x-turn-id"], response.json()["sessionId"]


async def test_a_deleted_conversation_is_purged_with_its_log_once_its_time_is_up(local):
    client = await local.start(purge_after_s=3600)
    db = local.backend.db
    said = {word: await say(client, word) for word in ("expired", "recent", "undeleted")}
    await db.run(outbox.add, said["expired"][0], "turn.ended")
    for word in ("expired", "recent"):
        await client.delete(f"/api/conversations/{said[word][1]}")
    aged = schema.conversations.update().where(schema.conversations.c.id == said["expired"][1])
    long_ago = schema.now().replace(year=2020, day=1)
    await db.run(lambda connection: connection.execute(aged.values(deleted_at=long_ago)))

    await local.api()  # each process purges as it starts

    async def purged():
        return "expired" not in await db.run(everything)

    await eventually(purged)
    assert "recent" in await db.run(everything)
    assert "undeleted" in await db.run(everything)
    assert await local.keys("log:*") == [f"log:{said['undeleted'][0]}"]


async def test_erasing_an_owner_ends_their_turns_and_leaves_nothing_of_theirs(local, scripted):
    ada = await local.start(scripted)
    db = local.backend.db
    kept, _ = await say(local.client("bob"), "kept")
    await db.run(outbox.add, (await say(ada, "private"))[0], "turn.ended")
    for _ in range(BATCH):
        await ada.json("POST", "/api/conversations", json={"title": "private"})
    stream = await ada.start("private")
    run = await scripted.next_run()
    run.say(ToolUse("c1", "look", {}), ToolResult("c1", "private"), "private")
    await stream.until("text")
    await ada.submit("private", sessionId=stream.session_id, ifBusy="queue")

    assert await erasure.erase(local.backend, "ada") == BATCH + 2

    assert (await stream.finish())["stopReason"] == "aborted"
    await run.ended.wait()
    stored = await db.run(everything)
    assert "private" not in stored
    assert "'ada'" not in stored
    assert "kept" in stored
    assert await local.keys("log:*") == [f"log:{kept}"]


async def test_an_export_holds_all_of_one_owners_data_and_no_one_elses(local, scripted):
    ada = await local.start(scripted, tool_preview_bytes=2)
    await say(local.client("bob"), "someone else")
    stream = await ada.start("question", context={"page": "/cart"})
    (await scripted.next_run()).finish(ToolUse("c1", "look", {}), ToolResult("c1", "whole result"))
    await stream.finish()
    path = f"/api/conversations/{stream.session_id}"
    notes = [str(number) for number in range(BATCH)]
    for note in notes:
        await ada.json("POST", f"{path}/messages", json={"role": "user", "content": note})
        await ada.json("POST", "/api/conversations", json={})
    await ada.delete(path)

    records = [record async for record in export.records(local.backend, "ada")]

    conversations = {r["id"]: r for r in records if r["type"] == "conversation"}
    messages = [r for r in records if r["type"] == "message"]
    assert len(records) - len(messages) == len(conversations) == BATCH + 1
    assert conversations[stream.session_id]["deletedAt"]
    assert [message["content"] for message in messages] == ["question", "", *notes]
    assert messages[1]["context"] == {"page": "/cart"}
    assert messages[1]["toolCalls"]["c1"]["result"] == "whole result"


async def test_an_export_holds_what_stock_clients_stored(local):
    ada = await local.start()
    await ada.json("POST", "/v1/responses", json={"input": "one", "metadata": {"order": "7"}})
    message = {"id": "u1", "role": "user", "parts": [{"type": "text", "text": "two"}]}
    await ada.post("/api/chat", json={"id": "chat", "message": message})

    records = [record async for record in export.records(local.backend, "ada")]

    assert [r["notes"] for r in records if "notes" in r] == [{"metadata": {"order": "7"}}]
    assert [r["alias"] for r in records if "alias" in r] == ["chat", "u1"]


async def test_the_commands_export_and_then_erase(local, command, urls):
    await say(await local.start(), "naïve")
    settings = {"database_url": urls[1], "redis_prefix": local.settings.redis_prefix}

    exported = await command("export", "ada", **settings)

    lines = [json.loads(line) for line in exported.stdout.splitlines()]
    assert [line.get("content") for line in lines] == [None, "naïve", "naïve"]
    if settings.setdefault("redis_url", urls[0]):  # another process cannot reach a fake one
        assert "Add --yes" in (await command("erase", "ada", **settings)).stderr
        erased = await command("erase", "ada", "--yes", **settings)
        assert erased.stdout == "Erased 1 conversation of 'ada'.\n"
        assert await local.keys("log:*") == []
        assert "has no conversations" in (await command("export", "ada", **settings)).stderr
