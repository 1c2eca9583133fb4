"""The hub's races. Its sweep would hide them after a second or two, so it never runs here."""

import asyncio

import pytest

from tests.harness.checks import speaking
from tests.harness.processes import eventually
from turnstream import AskApproval, Snapshot, TextPart, ToolUse
from turnstream.errors import Unavailable
from turnstream_api.viewers import hub
from turnstream_api.viewers.viewer import Viewer


@pytest.fixture(autouse=True)
def no_sweep(monkeypatch):
    monkeypatch.setattr(hub, "SWEEP_S", 3600)


async def test_a_turn_that_the_rescuer_enqueued_first_is_seen_and_leaves_no_subscriber(
    local, scripted, monkeypatch
):
    client = await local.start(scripted)
    queue, finished = local.replica.backend.queue, asyncio.Event()
    enqueue = queue.enqueue

    async def late(*arguments):
        await finished.wait()
        return await enqueue(*arguments)

    async def is_over():
        return not await local.keys("job:*")

    monkeypatch.setattr(queue, "enqueue", late)
    answer = asyncio.create_task(client.json("POST", "/turn", json={"prompt": "go"}))
    (await scripted.next_run()).finish("early")
    await eventually(is_over)
    finished.set()

    assert (await asyncio.wait_for(answer, 20))["response"] == "early"
    assert await local.keys("followed:*") == []


async def test_a_failure_in_handing_out_an_entry_costs_no_viewer_its_text(
    local, scripted, monkeypatch, caplog
):
    client = await local.start(scripted)
    stream = await client.start()
    run = await scripted.next_run()
    with monkeypatch.context() as patch:
        patch.setattr(Viewer, "offer", lambda *_: 1 / 0)
        run.say("One ")
        await eventually(lambda: "could not be handed" in caplog.text)

    run.finish("two")

    assert ((await stream.finish())["stopReason"], stream.text) == ("end_turn", "One two")


async def test_a_replay_ends_when_its_turn_starts_to_wait_between_the_row_and_the_log(
    local, scripted, monkeypatch
):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted)
    read = local.replica.backend.log.read

    async def after_the_approval(*arguments):
        monkeypatch.undo()
        run.finish(ToolUse("c1", "pay", {}), AskApproval("c1"))
        await stream.until("approval")
        return await read(*arguments)

    monkeypatch.setattr(local.replica.backend.log, "read", after_the_approval)
    replay = await asyncio.wait_for(client.get(f"/api/chat/{stream.turn_id}/stream"), 20)

    assert "tool-approval-request" in replay.text
    assert '"finishReason":"tool-calls"' in replay.text


async def test_a_snapshot_does_not_make_a_stream_wait_for_the_database(
    local, scripted, monkeypatch
):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, "One")
    replay = await client.open("GET", f"/api/chat/{stream.turn_id}/stream")

    async def away(*_):
        raise Unavailable("The database")

    async def until(delta):
        while (await asyncio.wait_for(replay.next(), 10)).data.get("delta") != delta:
            pass

    await until("One")
    monkeypatch.setattr(local.replica.backend.db, "run", away)
    run.say(Snapshot([TextPart("One two")]))
    await until(" two")
    run.say(" three")

    await until(" three")
