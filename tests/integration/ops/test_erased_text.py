"""Text that its owner or the operator has removed is gone from Redis at once, and stays gone."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.harness.checks import speaking
from tests.harness.processes import eventually
from turnstream import Checkpoint, ToolUse
from turnstream.ops import retention
from turnstream.protocol import entry
from turnstream.protocol.events import Done, Snapshot
from turnstream.protocol.parts import TextPart
from turnstream.store import messages
from turnstream.store.schema import metadata, now
from turnstream.turns import endings, erasure

SECRET = "private"
REMOVALS = ["truncate", "edit", "delete", "erase", "purge"]


async def logged(local):
    """All that the logs hold."""
    redis, prefix = local.backend.redis.client, local.settings.redis_prefix
    return repr([await redis.xrange(prefix + key) for key in await local.keys("log:*")])


async def remove(local, client, stream, how):
    path, backend = f"/api/conversations/{stream.session_id}", local.backend
    prompt, _ = await client.history(stream.session_id)
    match how:
        case "truncate":
            await client.delete(f"{path}/messages/after/{prompt['id']}")
        case "edit":
            await client.patch(f"{path}/messages/{stream.turn_id}", json={"content": "Public"})
        case "delete":
            await client.delete(path)
        case "erase":
            await erasure.erase(backend, "ada")
        case "purge":  # of a conversation that was deleted while Redis was away
            await backend.db.transact(messages.delete_conversation, "ada", stream.session_id)
            await endings.mark_and_stop(backend, stream.turn_id)
            await retention._purge(backend, now())


@pytest.mark.parametrize("running", [False, True], ids=["finished", "running"])
@pytest.mark.parametrize("how", REMOVALS)
async def test_a_removed_reply_leaves_no_text_in_the_logs(local, scripted, how, running):
    client = await local.start(scripted)
    await local.client("bob").json("POST", "/turn", json={"prompt": "kept", "agentId": "echo"})
    stream, run = await speaking(client, scripted, SECRET)
    if not running:
        run.finish()
        await stream.finish()
    assert SECRET in await logged(local)

    await remove(local, client, stream, how)

    assert SECRET not in await logged(local)
    assert (await stream.finish())["stopReason"] == ("aborted" if running else "end_turn")
    await run.ended.wait()
    # What a worker that was paused meanwhile would send when it wakes.
    turn, parts = stream.turn_id.encode(), [TextPart(SECRET)]
    await local.backend.log.append(entry.line(turn, b"1-0", entry.START, Snapshot(parts)))
    await local.backend.log.append(entry.closing_line(turn, b"1-0", Done("", "end_turn"), parts))
    assert SECRET not in await logged(local)
    assert "kept" in await logged(local)


async def test_an_edited_reply_leaves_no_text_in_its_steps(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, SECRET)
    run.say(Checkpoint(SECRET), ToolUse("c", "look", {}))
    await stream.until("tool_use")

    await remove(local, client, stream, "edit")

    def dump(db):
        return repr([db.execute(table.select()).all() for table in metadata.sorted_tables])

    assert SECRET not in await local.backend.db.run(dump)


async def test_erasing_waits_for_no_turn_whatever_its_state(local, scripted, monkeypatch):
    client = await local.start(scripted, worker_concurrency=2)
    stream, run = await speaking(client, scripted, SECRET)
    await client.submit(sessionId=stream.session_id, ifBusy="queue")
    for _ in range(erasure.TURNS_AT_ONCE + 5):
        await client.submit()

    async def sleep(_):
        raise AssertionError("erase waited")

    for module in (erasure, endings):
        monkeypatch.setattr(module, "asyncio", SimpleNamespace(gather=asyncio.gather, sleep=sleep))

    assert await erasure.erase(local.backend, "ada") == erasure.TURNS_AT_ONCE + 6

    await run.ended.wait()
    assert (await stream.finish())["stopReason"] == "aborted"

    async def no_job_is_left():
        return not await local.keys("job:*")

    await eventually(no_job_is_left)
    assert await local.keys("log:*") == []
