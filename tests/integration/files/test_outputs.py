"""Files that agents and tools make."""

import json

import pytest

from tests.harness.client import parts_of
from tests.harness.files import count, data_url, make_due, upload
from tests.harness.processes import eventually
from tests.harness.provider import call, refuse, say
from turnstream import AskApproval, File, FilePart, ModelAgent, Snapshot, ToolUse, agent
from turnstream.testing import Chat

CHART = File(b"chart", "image/png", "chart.png")
LOADED = FilePart("image/png", data_url(b"chart"), "chart.png")
SECRET = "whsec_" + "a" * 32


def chunks_of(response):
    lines = [line.removeprefix("data: ") for line in response.text.split("\n\n")]
    return [json.loads(line) for line in lines if line.startswith("{")]


async def test_every_reader_of_an_agents_file_gets_a_link_that_works(local, scripted, receiver):
    client = await local.start(scripted, webhook_url=receiver.url, webhook_secret=SECRET)
    nobody, stream = local.client(None), await client.start()
    run = await scripted.next_run()

    run.say("Here: ", CHART)
    live = (await stream.until("file")).data
    assert (await nobody.get(live["url"])).content == b"chart"
    assert (await client.message(stream.turn_id))["parts"][1] == live
    run.finish("Bye.")
    await stream.finish()
    await local.empty_redis()
    late = await client.follow(stream.turn_id)
    await late.finish()

    parts = (await client.history(stream.session_id))[-1]["parts"]
    assert parts_of(stream.frames) == parts_of(late.frames) == parts
    assert (parts[1], live["name"], live["size"]) == (live, "chart.png", 5)
    chunks = chunks_of(await client.get(f"/api/chat/{stream.turn_id}/stream"))
    assert [chunk["url"] for chunk in chunks if chunk["type"] == "file"] == [live["url"]]
    [webhook] = await eventually(lambda: receiver.received)
    path = json.loads(webhook.body)["data"]["message"]["parts"][1]["url"]
    assert (await nobody.get(path)).content == b"chart"
    await client.submit(sessionId=stream.session_id)
    assert (await scripted.next_run()).turn.history[-1].parts[1] == LOADED


async def test_a_waiting_turn_keeps_its_file_and_use_chat_is_not_sent_it_again(local, scripted):
    client = await local.start(scripted)
    prompt = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Go"}]}
    async with client.stream("POST", "/api/chat", json={"id": "c", "message": prompt}) as first:
        (await scripted.next_run()).finish(CHART, ToolUse("t", "pay", {}), AskApproval("t"))
        await first.aread()
    await make_due(local)
    reply = (await client.json("GET", "/api/chat/c/messages"))["items"][-1]
    file, tool = reply["parts"]
    tool |= {"state": "approval-responded", "approval": {"id": "t", "approved": True}}

    async with client.stream("POST", "/api/chat", json={"id": "c", "message": reply}) as second:
        (await scripted.next_run()).finish("Paid.")
        await second.aread()

    assert file in chunks_of(first)
    assert {"file", "error"}.isdisjoint(chunk["type"] for chunk in chunks_of(second))
    assert (await local.client(None).get(file["url"])).content == b"chart"


async def test_a_retry_keeps_a_tools_file_and_does_not_make_it_again(local, provider):
    drawn = []

    def draw() -> File:
        drawn.append(CHART)
        return CHART

    provider.script(call("draw"), refuse(401), say("Drawn."))
    client = await local.start(ModelAgent("a", model="m", base_url=provider.url, tools=[draw]))
    failed = await client.start()
    await failed.finish()

    retry = await client.open("POST", f"/turn/{failed.turn_id}/retry")
    await retry.finish()

    tool, file, _ = parts_of(retry.frames)
    assert tool["preview"] == "The user has been given the file chart.png."
    assert ((await client.get(file["url"])).content, len(drawn)) == (b"chart", 1)


async def test_equal_files_are_downloaded_under_their_own_names(local):
    names = ["january.csv", "february.csv", "january.csv"]

    @agent
    async def report(turn):
        for name in names:
            yield File(b"city,rain\n", "text/csv", name)

    client = await local.start(report)
    answer = await client.json("POST", "/turn", json={"prompt": "Go", "agentId": "report"})

    reply = next(m for m in await client.history(answer["sessionId"]) if m["role"] == "assistant")
    for name, part in zip(names, reply["parts"], strict=True):
        assert name in (await client.get(part["url"])).headers["content-disposition"]
    assert await count(local) == 2


async def test_a_wrong_file_fails_its_turn_by_name(local, scripted):
    client = await local.start(scripted, max_file_bytes=5)
    bobs = await upload(local.client("bob"))
    forged = Snapshot([FilePart("image/png", "", id=bobs["id"], size=5)])

    for output, clue in ((File(b"6bytes", "a/b"), "at most 5 bytes"), (forged, "its own reply")):
        stream = await client.start()
        (await scripted.next_run()).finish(output)
        assert clue in (await stream.finish())["errorMessage"]
    assert await count(local) == 1
    with pytest.raises(ValueError, match="like image/png"):
        File(b"", "chart.png")


@pytest.mark.parametrize("crash_after", [None, 1, 2])
async def test_a_redo_makes_a_file_once(crash_after):
    @agent(recovery="redo")
    async def artist(turn):
        yield "Here."
        yield CHART
        yield "Bye."

    chat = Chat(artist)
    result = await chat.send("Draw", crash_after=crash_after)

    assert (result.files, len(result.parts)) == ([LOADED], 3)
    assert chat.history[-1].parts[1] == LOADED


async def test_a_tool_may_yield_files_or_return_them_among_other_values(provider):
    def plain():
        yield CHART
        return "ok"

    async def mixed():
        yield CHART
        yield {"rows": 2, "chart": CHART}

    provider.script(call("plain"), call("mixed"), say("Done."))
    chat = Chat(ModelAgent("a", model="m", base_url=provider.url, tools=[plain, mixed]))

    result = await chat.send("Draw")

    assert result.files == [LOADED] * 3
    told = {"rows": 2, "chart": "The user has been given the file chart.png."}
    assert json.loads(provider.messages[-1]["content"]) == told
