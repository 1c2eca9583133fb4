"""Which refusals the terminal client waits out, and what it makes of a newer server."""

import io
import json
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from turnstream.protocol.events import Done
from turnstream_cli.client import Client, ClientError
from turnstream_cli.screen import Screen

DONE = 'id: 1\nevent: done\ndata: {"type":"done","sessionId":"s","stopReason":"end_turn"}\n\n'


async def follow_after_refusal(code):
    """The events of a stream that is first refused with a 429, and the times of its requests."""
    times = []

    async def turn(_):
        times.append(time.monotonic())
        if len(times) == 1:
            return web.json_response({"error": code}, status=429, headers={"retry-after": "1"})
        return web.Response(text=DONE, content_type="text/event-stream")

    app = web.Application()
    app.router.add_get("/turn/t", turn)
    async with TestServer(app) as server, Client(str(server.make_url(""))) as client:
        return [event async for _, event in client.follow("t")], times


async def test_too_many_viewers_is_tried_again_no_sooner_than_the_server_asks():
    events, (first, second) = await follow_after_refusal("too_many_viewers")

    assert events == [Done("s", "end_turn")]
    assert second - first >= 1


async def test_too_many_turns_is_reported():
    with pytest.raises(ClientError, match="too_many_turns"):
        await follow_after_refusal("too_many_turns")


async def test_events_parts_and_fields_of_a_newer_server_are_skipped():
    events = [
        {"type": "text", "delta": "One", "voice": "low"},
        {"type": "novel", "delta": "x"},
        {"type": "snapshot", "parts": [{"type": "novel"}, {"type": "text", "text": "One two"}]},
        {"type": "text", "delta": " three"},
        {"type": "done", "sessionId": "s", "stopReason": "end_turn", "cost": 1},
    ]
    frames = "".join(f"id: 1\nevent: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)

    async def turn(_):
        return web.Response(text=frames, content_type="text/event-stream")

    app, screen = web.Application(), Screen(out := io.StringIO(), colour=False)
    app.router.add_get("/turn/t", turn)
    async with TestServer(app) as server, Client(str(server.make_url(""))) as client:
        async for _, event in client.follow("t"):
            screen.show(event)

    assert out.getvalue() == "One two three\n"
