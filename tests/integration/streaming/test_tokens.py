"""The token stream, and the clients that know nothing else."""

import asyncio
import json
import re
from datetime import timedelta

import pytest

from tests.harness.checks import contents, conversation, one_storage, refusal, settled
from turnstream import AgentError, Thinking
from turnstream.protocol.events import Snapshot
from turnstream.protocol.parts import TextPart
from turnstream.store import schema


class BareClient:
    """Posts its user message first, reads only `data:` lines, and stops by disconnecting."""

    def __init__(self, client, path):
        self.client, self.path = client, path

    async def post(self, role, content):
        body = {"role": role, "content": content}
        return await self.client.json("POST", f"{self.path}/messages", json=body)

    async def send(self, content):
        await self.post("user", content)
        await self.ask(content)

    async def ask(self, content):
        request = self.client.build_request(
            "POST", f"{self.path}/stream", json={"content": content}
        )
        self._response = await self.client.send(request, stream=True)
        self._lines, self.text = self._response.aiter_lines(), ""

    async def read(self):
        while not (line := await anext(self._lines)).startswith("data: "):
            pass
        data = json.loads(line[6:])
        self.text = data["content"] if data.get("done") else self.text + data.get("token", "")
        return data

    async def finish(self):
        while not (await self.read()).get("done"):
            pass
        await self.disconnect()

    async def disconnect(self):
        await self._lines.aclose()
        await self._response.aclose()


@pytest.fixture
async def chat(local, scripted):
    client = await local.start(scripted)
    session, path = await conversation(client)
    return client, session, path


async def tokens(client, path, **body):
    return await client.open("POST", f"{path}/stream", json={"content": "Hi"} | body)


@one_storage
@pytest.mark.parametrize("ending", ["done", "stop", "failure"])
async def test_the_token_stream_is_fixed_to_the_byte(chat, scripted, ending):
    client, _, path = chat
    stream = await tokens(client, path, context={"a": 1})
    run = await scripted.next_run()
    run.say(Thinking("Hm"), "Bad")
    await stream.next()
    run.say(Snapshot([TextPart("Hel")]), "lo ")
    await stream.until(None, 2)

    if ending == "stop":
        await client.stop(stream.turn_id)
    run.finish(*[AgentError("No.")] * (ending == "failure"))
    await stream.finish()

    done = f'{{"done":true,"messageId":"{stream.turn_id}","content":"Hello%s"}}'
    last = {"done": done % "", "stop": done % " [stopped]", "failure": '{"error":"No."}'}[ending]
    lines = ['{"token":"Bad"}', '{"replace":"Hel"}', '{"token":"lo "}', last]
    expected = ":ok\n\n" + "".join(f"id: X\ndata: {line}\n\n" for line in lines)
    assert re.sub(r"(?m)^id: \S+$", "id: X", stream.raw.decode()) == expected
    assert run.turn.context == {"a": 1}
    events = await client.follow(stream.turn_id)
    await events.finish()
    assert [frame.id for frame in stream.frames] == [frame.id for frame in events.frames[2:]]


async def test_a_get_streams_the_cursors_turn_else_the_running_one_else_nothing(chat, scripted):
    client, _, path = chat
    assert (await client.get(f"{path}/stream")).status_code == 204
    first = await tokens(client, path)
    run = await scripted.next_run()
    run.say("One")
    cursor = (await first.next()).id
    joined = await client.open("GET", f"{path}/stream")
    reposted = await client.open("POST", f"{path}/stream", json={"content": "Hi"}, cursor=cursor)
    run.finish("Two")
    await asyncio.gather(first.finish(), joined.finish(), reposted.finish())
    await tokens(client, path, content="Next")

    resumed = await client.open("GET", f"{path}/stream", cursor=cursor)

    await resumed.finish()
    assert joined.frames == first.frames
    assert resumed.frames == reposted.frames == first.frames[1:]
    ended = await client.get(f"{path}/stream", params={"lastEventId": first.cursor})
    assert ended.status_code == 204
    busy = await client.post(f"{path}/stream", json={"content": "Hi", "ifBusy": "reject"})
    assert refusal(busy) == (409, "turn_in_progress")


@pytest.mark.parametrize("late", [False, True], ids=["before the next send", "after it"])
@pytest.mark.parametrize("heard", ["So far", ""])
async def test_a_bare_client_stops_by_disconnecting_and_posting_its_own_message(
    chat, scripted, late, heard
):
    client, session, path = chat
    bare = BareClient(client, path)
    await bare.send("Q1")
    first = await scripted.next_run()
    if heard:
        first.say(heard)
        await bare.read()
    await bare.disconnect()
    own = bare.text + " [stopped]"
    first.say(" unseen")
    await (await client.follow(first.turn.id)).until("text", 1 + bool(heard))

    if not late:
        stopped = await bare.post("assistant", own)
    await bare.send("Q2")
    second = await scripted.next_run()
    second.say("So far again")  # the late post is the start of this reply too
    await bare.read()
    if late:
        stopped = await bare.post("assistant", own)
    second.finish()
    await bare.finish()

    said = f"{heard} unseen"
    assert (stopped["id"], stopped["status"]) == (first.turn.id, "stopped")
    assert await contents(client, session) == ["Q1", f"{said.strip()} [stopped]", "Q2", bare.text]
    assert (bare.text, [m.content for m in second.turn.history]) == ("So far again", ["Q1", said])
    await settled(client, first.turn.id)


@pytest.mark.parametrize("heard", ["Sure,", ""])
@pytest.mark.parametrize("first", ["complete", "failed", "stopped", "removed"])
async def test_a_posted_stop_spares_a_later_turn_that_starts_alike(chat, scripted, first, heard):
    client, session, path = chat
    bare = BareClient(client, path)
    prompt = await bare.post("user", "Q1")
    await bare.ask("Q1")
    run = await scripted.next_run()
    run.say("Sure, one")
    await bare.read()
    await bare.disconnect()
    viewer = await client.follow(run.turn.id)
    if first == "removed":
        await client.delete(f"{path}/messages/after/{prompt['id']}")
    elif first == "stopped":
        await client.stop(run.turn.id)
    run.finish(*[AgentError("No.")] * (first == "failed"))
    await viewer.finish()
    await bare.send("Q2")
    second = await scripted.next_run()
    second.say("Sure, two")
    await bare.read()

    for _ in range(2):  # a proxy may repeat it
        answer = await bare.post("assistant", f"{heard} [stopped]")

    assert answer["status"] == ("streaming" if first == "removed" else first)
    second.finish(" and more")
    await bare.finish()
    assert (await contents(client, session))[-2:] == ["Q2", "Sure, two and more"]


@pytest.mark.parametrize(("heard", "pause_s"), [("Sure, t", 0), ("Sure,", 60), ("", 60)])
async def test_a_posted_stop_ends_a_later_turn_when_there_is_no_doubt(
    chat, scripted, local, heard, pause_s
):
    client, session, path = chat
    bare = BareClient(client, path)
    await bare.send("Q1")
    (await scripted.next_run()).finish("Sure, one")
    await bare.finish()
    aged = schema.turns.update().values(updated_at=schema.now() - timedelta(seconds=pause_s))
    await local.backend.db.run(lambda db: db.execute(aged))
    await bare.send("Q2")
    (await scripted.next_run()).say("Sure, two")
    await bare.read()
    await bare.disconnect()

    await bare.post("assistant", f"{heard} [stopped]")

    assert await contents(client, session) == ["Q1", "Sure, one", "Q2", "Sure, two [stopped]"]


async def test_a_posted_stop_that_fits_a_running_and_a_queued_turn_stops_neither(chat, scripted):
    client, session, path = chat
    await client.submit(sessionId=session)
    await scripted.next_run()
    await client.submit(sessionId=session, ifBusy="queue")

    await BareClient(client, path).post("assistant", " [stopped]")

    statuses = [message["status"] for message in await client.history(session)]
    assert statuses == ["complete", "streaming", "complete", "queued"]


async def test_a_posted_stop_that_comes_after_the_end_stores_nothing(chat, scripted):
    client, session, path = chat
    bare = BareClient(client, path)
    await bare.send("Q1")
    (await scripted.next_run()).finish("All of it")
    await bare.finish()

    assert (await bare.post("assistant", "All [stopped]"))["content"] == "All of it"
    await bare.post("assistant", "Other [stopped]")

    assert await contents(client, session) == ["Q1", "All of it", "Other [stopped]"]


@pytest.mark.parametrize("reply", ["", "Yes"])
@pytest.mark.parametrize("running", [False, True])
async def test_content_is_stored_again_only_after_a_reply(chat, scripted, reply, running):
    client, session, path = chat
    first = await tokens(client, path)
    run = await scripted.next_run()
    run.say(reply)
    if reply:
        await first.next()
    if not running:
        run.finish()
        await first.finish()

    await tokens(client, path)

    prompts = [m["content"] for m in await client.history(session) if m["role"] == "user"]
    assert prompts == ["Hi"] * (2 if reply else 1)
    assert (await scripted.next_run()).turn.prompt == "Hi"


async def test_a_retry_after_a_reply_of_thinking_alone_stores_the_prompt_once(chat, scripted):
    client, session, path = chat
    first = await tokens(client, path)
    (await scripted.next_run()).finish(Thinking("Hm"), AgentError("No luck"))
    await first.finish()

    second = await tokens(client, path)
    (await scripted.next_run()).finish("Hello")
    await second.finish()

    assert await contents(client, session) == ["Hi", "", "Hello"]


@pytest.mark.parametrize("entries_left", [None, 0, 1])
async def test_a_posted_stop_finds_its_turn_although_redis_has_lost_the_text(
    chat, scripted, local, entries_left
):
    client, session, path = chat
    bare = BareClient(client, path)
    await bare.send("Hi")
    (await scripted.next_run()).say("Hello")
    await bare.read()
    await bare.disconnect()
    if entries_left is None:
        await local.empty_redis()
    else:
        key = f"{local.settings.redis_prefix}log:{scripted.runs[0].turn.id}"
        await local.backend.redis.client.xtrim(key, entries_left, approximate=False)

    await bare.post("assistant", "Hello [stopped]")

    assert await contents(client, session) == ["Hi", "Hello [stopped]"]


async def test_a_late_posted_stop_spares_a_retry_that_awaits_its_first_token(chat, scripted):
    client, session, path = chat
    bare = BareClient(client, path)
    prompt = await bare.post("user", "Hi")
    await bare.ask("Hi")
    (await scripted.next_run()).say("Old")
    await bare.read()
    await bare.disconnect()
    await client.delete(f"{path}/messages/after/{prompt['id']}")
    await bare.ask("Hi")
    retry = await scripted.next_run()

    await bare.post("assistant", "Old [stopped]")

    retry.finish("New")
    await bare.finish()
    assert await contents(client, session) == ["Hi", "New", "Old [stopped]"]
