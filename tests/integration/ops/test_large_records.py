"""Webhooks and exports hold few large messages at a time."""

import asyncio
import base64

from aiohttp import web

from tests.harness.processes import eventually, free_port
from turnstream import ToolResult, ToolUse, agent
from turnstream.ops import export, webhooks
from turnstream.store import export as batches
from turnstream.store import outbox

SECRET = "whsec_" + base64.b64encode(bytes(32)).decode()


@agent
async def verbose(turn):
    yield "a" * turn.context.get("text", 1)
    yield ToolUse("c", "read", {})
    yield ToolResult("c", "a" * turn.context.get("result", 1))


async def test_large_webhooks_go_a_few_at_a_time_and_hold_no_small_one_up(local):
    sizes, answer, port = [], asyncio.Event(), free_port()

    async def slow(request):
        sizes.append(len(await request.read()))
        await answer.wait()
        return web.Response()

    app = web.Application()
    app.router.add_post("/", slow)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    local.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", port).start()
    url = f"http://127.0.0.1:{port}"
    await local.worker(verbose, webhook_url=url, webhook_secret=SECRET)  # the only sender
    client = await local.api()

    for text in [outbox.LARGE_BYTES // 2] * 5 + [1]:
        await client.json("POST", "/turn", json={"prompt": "go", "context": {"text": text}})
    await eventually(lambda: sizes and min(sizes) < outbox.LARGE_BYTES and len(sizes) >= 3)

    assert len(sizes) == webhooks.LARGE_AT_ONCE + 1
    answer.set()
    await eventually(lambda: len(sizes) == 6)


async def test_an_export_reads_large_messages_a_few_at_a_time(local, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 10_000)
    client, here = await local.start(verbose), None
    for context in ({"text": 10_000}, {"result": 10_000}, {"more": "a" * 10_000}, {}, {}):
        body = {"prompt": "go", "context": context, "sessionId": here}
        here = (await client.json("POST", "/turn", json=body))["sessionId"]

    records = [record async for record in export.records(local.backend, "ada")][1:]

    assert [record["id"] for record in records] == [m["id"] for m in await client.history(here)]
    starts = [-1, *(record["position"] for record in records[1:6:2])]
    found = [await local.backend.db.run(batches.message_records, here, at) for at in starts]
    assert list(map(len, found)) == [2, 2, 2, 4]
