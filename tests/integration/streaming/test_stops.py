"""Stopping, and one turn at a time."""

import asyncio
import random

import httpx
import pytest

from tests.harness.checks import contents, conversation, settled, speaking
from tests.harness.processes import eventually
from turnstream import ModelAgent, agent
from turnstream.turns import endings


def seen(turn):
    return [*(message.content for message in turn.history), turn.prompt]


async def test_a_turn_queued_on_a_full_worker_stops_and_never_runs_even_if_redis_forgets(
    local, scripted
):
    client = await local.start(scripted, worker_concurrency=1)
    running, run = await speaking(client, scripted)
    queued = await client.start("Never")
    behind = await client.start("Never", sessionId=running.session_id, ifBusy="queue")

    for stream in (queued, behind):
        assert (await client.message(stream.turn_id))["status"] == "queued"
        message = await client.stop(stream.turn_id)
        assert (message["status"], message["parts"]) == ("stopped", [])
        assert (await stream.finish())["stopReason"] == "aborted"
    await local.empty_redis()
    run.finish()

    assert (await running.finish())["stopReason"] == "end_turn"
    for stream in (queued, behind, running):
        await settled(client, stream.turn_id, stream.frames)
    assert scripted.runs == [run]


async def test_a_stop_on_a_full_worker_frees_its_place(local, scripted):
    client = await local.start(scripted, worker_concurrency=1)
    stream = await client.start()
    run = await scripted.next_run()

    message = await (await local.api()).stop(stream.turn_id)

    await run.ended.wait()
    await stream.finish()
    assert await client.stop(stream.turn_id) == message
    assert await settled(client, stream.turn_id, stream.frames) == message


HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n"
TOKEN = b'data: {"choices":[{"index":0,"delta":{"content":"So far"}}]}\n\n'


@pytest.mark.parametrize("sent", [b"", HEAD, HEAD + TOKEN], ids=["nothing", "headers", "a token"])
async def test_a_stop_closes_the_socket_of_a_silent_provider(local, sent):
    opened, closed = asyncio.Event(), asyncio.Event()

    async def provide(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(sent)
        opened.set()
        try:
            await reader.read()
        finally:
            writer.close()
            closed.set()

    async with await asyncio.start_server(provide, "127.0.0.1", 0) as provider:
        url = f"http://127.0.0.1:{provider.sockets[0].getsockname()[1]}/v1"
        client = await local.start(ModelAgent("model"), model="m", openai_base_url=url)
        stream = await client.start()
        await (stream.until("text") if TOKEN in sent else opened.wait())

        await client.stop(stream.turn_id)

        await asyncio.wait_for(closed.wait(), 20)
    await stream.finish()
    message = await settled(client, stream.turn_id, stream.frames)
    assert message["content"] == ("So far" if TOKEN in sent else "") + " [stopped]"


@agent
async def brief(turn):
    for word in ("One ", "two ", "three"):
        yield word
        await asyncio.sleep(0.003)


async def test_a_stop_that_races_the_claim_or_the_end_leaves_one_outcome(local):
    client, other = await local.start(brief), await local.api()
    chance = random.Random(2)

    for _ in range(16):
        stream = await client.start()
        await asyncio.sleep(chance.choice([0, 0, 0.002, 0.005, 0.01, 0.02]))
        stops = await asyncio.gather(client.stop(stream.turn_id), other.stop(stream.turn_id))
        await stream.finish()

        assert stops == [await settled(client, stream.turn_id, stream.frames)] * 2
        assert stops[0]["content"] in ("One two three", f"{stream.text.strip()} [stopped]")


async def test_a_late_stop_leaves_the_next_turn_alone(local, scripted):
    client = await local.start(scripted)
    first, run = await speaking(client, scripted)
    run.finish()
    await first.finish()
    second, run = await speaking(client, scripted, sessionId=first.session_id)

    assert (await client.stop(first.turn_id))["status"] == "complete"

    run.finish()
    assert (await second.finish())["stopReason"] == "end_turn"


async def test_queued_turns_run_in_order_and_see_only_what_came_before(local, scripted):
    client = await local.start(scripted)
    await local.worker(scripted)
    session, _ = await conversation(client)
    streams = [await client.start(f"Q{n}", sessionId=session, ifBusy="queue") for n in range(3)]

    script = ["Q0", "A0", "Q1", "A1", "Q2", "A2"]
    for number, stream in enumerate(streams):
        run = await scripted.next_run()
        statuses = [message["status"] for message in (await client.history(session))[1::2]]
        assert statuses == ["complete"] * number + ["streaming"] + ["queued"] * (2 - number)
        assert seen(run.turn) == script[: 2 * number + 1]
        run.finish(f"A{number}")
        await stream.finish()

    assert await contents(client, session) == script


@pytest.mark.parametrize("how", ["stop", "interrupt"])
async def test_a_send_right_after_a_stop_sees_question_partial_question(local, scripted, how):
    client = await local.start(scripted)
    first, _ = await speaking(client, scripted, prompt="Q1")
    session = first.session_id

    if how == "stop":
        await client.stop(first.turn_id)
        second = await client.start("Q2", sessionId=session)
    else:
        second = await client.start("Q2", sessionId=session, ifBusy="interrupt")

    run = await scripted.next_run()
    assert seen(run.turn) == ["Q1", "So far", "Q2"]
    run.finish("A2")
    await asyncio.gather(first.finish(), second.finish())
    assert await contents(client, session) == ["Q1", "So far [stopped]", "Q2", "A2"]
    await settled(client, first.turn_id, first.frames)


async def test_a_turn_told_to_stop_is_not_busy_while_it_commits(local, scripted, monkeypatch):
    client = await local.start(scripted)
    first, _ = await speaking(client, scripted, prompt="Q1")
    committing, go_on, commit = asyncio.Event(), asyncio.Event(), endings.commit

    async def slow_commit(*args):
        committing.set()
        await go_on.wait()
        return await commit(*args)

    monkeypatch.setattr(endings, "commit", slow_commit)
    stopping = asyncio.create_task(client.stop(first.turn_id))
    await committing.wait()

    await client.submit("Q2", sessionId=first.session_id)

    go_on.set()
    assert (await stopping)["status"] == "stopped"
    assert seen((await scripted.next_run()).turn) == ["Q1", "So far", "Q2"]


async def test_stopping_a_conversation_stops_all_its_turns(local, scripted):
    client = await local.start(scripted)
    stream, _ = await speaking(client, scripted)
    await client.submit(sessionId=stream.session_id, ifBusy="queue")
    path = f"/api/conversations/{stream.session_id}/stop"

    stopped = await client.json("POST", path)

    assert [item["content"] for item in stopped["items"]] == ["So far [stopped]", " [stopped]"]
    assert await client.json("POST", path) == {"items": []}
    assert len(scripted.runs) == 1


async def test_only_the_starting_request_can_stop_a_turn_by_closing(local, scripted):
    client = await local.start(scripted)
    plain, plain_run = await speaking(client, scripted)
    asked, run = await speaking(client, scripted, "One", onDisconnect="stop")
    await plain.close()
    await (await client.follow(asked.turn_id)).close()
    run.say("Two")
    await asked.until("text")

    await asked.close()

    await run.ended.wait()
    assert (await settled(client, asked.turn_id))["content"] == "OneTwo [stopped]"
    plain_run.finish()
    assert (await settled(client, plain.turn_id))["status"] == "complete"


async def test_a_caller_that_waits_for_json_can_stop_by_closing(local, scripted):
    client = await local.start(scripted)
    asking = asyncio.create_task(
        client.post("/turn", json={"prompt": "Hi", "onDisconnect": "stop"})
    )
    run = await scripted.next_run()

    asking.cancel()

    await eventually(run.ended.is_set)
    assert (await settled(client, run.turn.id))["status"] == "stopped"


async def test_a_replica_that_lets_a_viewer_go_aborts_it_and_stops_nothing(local, scripted):
    client = await local.start(scripted)
    before, run = await speaking(client, scripted, onDisconnect="stop")

    local.replica.drain()

    with pytest.raises(httpx.TransportError):
        await before.finish()
    other = await local.api()
    after = await other.follow(before.turn_id, before.cursor)
    run.finish(" more")
    assert (await after.finish())["stopReason"] == "end_turn"
    await settled(other, before.turn_id, before.frames + after.frames)
