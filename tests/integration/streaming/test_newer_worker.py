"""A replica beside a newer worker, which writes events and fields that it does not know."""

import pytest

from tests.harness.checks import one_storage, speaking
from tests.harness.client import SSE
from turnstream import AskApproval, Data, Snapshot, TextPart, ToolUse
from turnstream.authoring.reply import Reply
from turnstream.protocol.decoding import decode_event
from turnstream.protocol.fold import Journal
from turnstream.protocol.newer import Unknown
from turnstream.redis.log import Log
from turnstream.text import to_json

HOLOGRAM = {"type": "hologram", "shape": [1, {"cube": None}]}
NOTE = {"type": "data", "name": "note", "value": 1, "pinned": True}
NEWS = [to_json(HOLOGRAM), to_json(NOTE)]


@pytest.fixture
def newer(monkeypatch):
    """The worker logs any bytes that an agent yields as an event, and folds it into a part."""
    take = Reply.take

    def take_anything(self, output):
        return decode_event(output) if isinstance(output, bytes) else take(self, output)

    monkeypatch.setattr(Reply, "take", take_anything)
    monkeypatch.setattr(Journal, "_keeps_unknown", True)
    monkeypatch.setattr(Log, "ask_to_restate", lambda *_: pytest.fail("a reader found a gap"))


def text(words):
    return {"type": "text", "text": words}


async def test_the_event_stream_and_the_message_pass_it_on_and_other_formats_skip_it(
    local, scripted, newer
):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, "One ")
    run.say(*NEWS, "two")
    await stream.until("text")
    parts, id = [text("One "), HOLOGRAM, NOTE, text("two")], stream.turn_id
    assert (await client.message(id))["parts"] == parts
    run.finish()
    await stream.finish()

    assert [(f.event, f.data) for f in stream.frames[2:4]] == [
        ("hologram", HOLOGRAM),
        ("data", NOTE),
    ]
    assert "snapshot" not in [frame.event for frame in stream.frames]
    for log_has_expired in (False, True):
        if log_has_expired:
            await local.backend.log.delete([id])
        await (late := await client.follow(id)).finish()
        if log_has_expired:
            assert late.frames[1].data == {"type": "snapshot", "parts": parts}
        else:
            assert late.frames == stream.frames
        for path in (
            f"/api/chat/{id}/stream?startIndex=0",
            f"/api/chat/{stream.session_id}/messages",
            f"/v1/responses/{id}?stream=true",
            f"/v1/responses/{id}",
            f"/api/conversations/{stream.session_id}/stream?lastEventId={id}:0-0",
        ):
            body = (await client.get(path, headers=SSE)).text
            assert "two" in body and "hologram" not in body and "pinned" not in body, path
    assert (await client.history(stream.session_id))[-1]["parts"] == parts


async def waiting_turn(client, scripted):
    stream, run = await speaking(client, scripted, "One")
    run.finish(*NEWS, ToolUse("c1", "pay", {}), AskApproval("c1"))
    await stream.until("approval")
    return stream


async def test_a_stop_that_the_replica_settles_and_an_edit_keep_it(local, scripted, newer):
    client = await local.start(scripted)
    stream = await waiting_turn(client, scripted)
    await local.backend.log.delete([stream.turn_id])

    stopped = await client.stop(stream.turn_id)
    path = f"/api/conversations/{stream.session_id}/messages/{stream.turn_id}"
    await client.json("PATCH", path, json={"content": "Edited"})

    assert stopped["parts"][:3] == [text("One"), HOLOGRAM, NOTE]
    edited = await client.message(stream.turn_id)
    assert edited["parts"] == [text("Edited"), *stopped["parts"][1:]]


@one_storage
async def test_an_agent_that_goes_on_may_keep_it_in_a_snapshot(local, scripted, newer):
    client = await local.start(scripted)
    stream = await waiting_turn(client, scripted)

    await client.json("POST", f"/turn/{stream.turn_id}/approvals/c1", json={"approved": True})
    run = await scripted.next_run()
    run.finish(Snapshot(run.turn.parts[1:3]))

    assert (await stream.finish())["stopReason"] == "end_turn"
    assert (await client.message(stream.turn_id))["parts"] == [HOLOGRAM, NOTE]


class Citation(Data, frozen=True, tag="citation"):
    page: int = 7


class Shout(TextPart, frozen=True):
    volume: int


@one_storage
async def test_an_agent_cannot_make_anything_unknown_by_mistake(local, scripted):
    client = await local.start(scripted)
    parts = [HOLOGRAM, Unknown(HOLOGRAM), NOTE, Shout("Hey", 11)]

    for mistake in (HOLOGRAM, Unknown(HOLOGRAM), *(Snapshot([part]) for part in parts)):
        stream = await client.start()
        (await scripted.next_run()).finish(Citation("source", 1, 8), mistake)

        assert (await stream.finish())["stopReason"] == "error"
        message = await client.message(stream.turn_id)
        assert message["parts"] == [{"type": "data", "name": "source", "value": 1}]
