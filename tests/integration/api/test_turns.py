"""`POST /turn` in its three modes, and what an agent is told."""

import asyncio
import re

import pytest

from tests.harness.checks import conversation, one_storage, settled, speaking
from tests.harness.client import SSE
from turnstream import AgentError, Data, Thinking, ToolResult, ToolUse, Usage
from turnstream.authoring.outputs import AskApproval, MaxTokens
from turnstream.store import history

USAGE = b'"usage":{"input":3,"output":2,"cacheRead":0,"cacheWrite":0,"total":5}'
CALL = ToolUse("c1", "look", {"q": 1})


@one_storage
@pytest.mark.parametrize(
    ("outputs", "status", "rest"),
    [
        (["Hi", " there"], 200, b'"response":"Hi there","stopReason":"end_turn"'),
        ([], 200, b'"response":"","stopReason":"end_turn"'),
        (["é", Usage(3, 2)], 200, '"response":"é","stopReason":"end_turn",'.encode() + USAGE),
        (["Cut", MaxTokens()], 200, b'"response":"Cut","stopReason":"max_tokens"'),
        (
            ["Before", CALL, ToolResult("c1", "x"), Thinking("Hm"), "After"],
            200,
            b'"response":"After","stopReason":"end_turn"',
        ),
        (
            ["Part", Usage(3, 2), AgentError("No.")],
            500,
            b'"response":"Part","stopReason":"error","errorMessage":"No.",' + USAGE,
        ),
    ],
)
async def test_the_json_answer_is_fixed_to_the_byte(local, scripted, outputs, status, rest):
    client = await local.start(scripted)
    session, _ = await conversation(client)
    asking = asyncio.create_task(client.post("/turn", json={"prompt": "Hi", "sessionId": session}))
    run = await scripted.next_run()
    run.finish(*outputs)

    response = await asking

    assert response.request.headers["accept"] == "*/*"
    assert (response.status_code, response.headers["content-type"]) == (status, "application/json")
    assert response.content == b'{"sessionId":"%b",%b}' % (session.encode(), rest)
    assert response.headers["x-turn-id"] == run.turn.id
    assert response.headers["location"] == f"/turn/{run.turn.id}"


async def test_a_stopped_turn_answers_its_waiting_caller_with_the_partial(local, scripted):
    client = await local.start(scripted)
    asking = asyncio.create_task(client.json("POST", "/turn", json={"prompt": "Hi"}))
    run = await scripted.next_run()
    run.say("So far")
    await (await client.follow(run.turn.id)).until("text")

    await client.stop(run.turn.id)

    session = run.turn.conversation_id
    assert await asking == {"sessionId": session, "response": "So far", "stopReason": "aborted"}


@one_storage
async def test_respond_async_answers_before_any_output(local, scripted):
    client = await local.start(scripted)

    headers = [("prefer", "wait=1"), ("prefer", "respond-async")]
    response = await client.post("/turn", json={"prompt": "Hi"}, headers=headers)

    turn = (await scripted.next_run()).turn
    assert (response.status_code, response.headers["location"]) == (202, f"/turn/{turn.id}")
    assert response.text == f'{{"turnId":"{turn.id}","sessionId":"{turn.conversation_id}"}}'


@one_storage
async def test_the_event_stream_is_fixed_to_the_byte(local, scripted):
    client = await local.start(scripted, tool_preview_bytes=4)
    stream = await client.start()
    assert {
        "content-type": "text/event-stream",
        "cache-control": "no-cache, no-transform",
        "x-accel-buffering": "no",
        "location": f"/turn/{stream.turn_id}",
    }.items() <= dict(stream.response.headers).items()

    outputs = "", Thinking("Hm"), CALL, ToolResult("c1", "aé€"), Data("n", [1]), "Hel", Usage(3, 2)
    (await scripted.next_run()).finish(*outputs)
    await stream.finish()

    session = f'"sessionId":"{stream.session_id}"'
    events = {
        "turn": f'"turnId":"{stream.turn_id}",{session}',
        "thinking": '"delta":"Hm"',
        "tool_use": '"id":"c1","name":"look","args":{"q":1}',
        "tool_result": '"id":"c1","isError":false,"preview":"aé…[truncated]"',
        "data": '"name":"n","value":[1]',
        "text": '"delta":"Hel"',
        "done": f'{session},"stopReason":"end_turn",{USAGE.decode()}',
    }
    frames = [f'id: X\nevent: {e}\ndata: {{"type":"{e}",{rest}}}\n\n' for e, rest in events.items()]
    assert re.sub(r"(?m)^id: \S+$", "id: X", stream.raw.decode()) == "".join(frames)
    assert len({frame.id for frame in stream.frames}) == len(frames)


@pytest.mark.parametrize(("cap", "preview"), [(0, "…[truncated]"), (2048, '{"sky":"grey"}')])
async def test_only_the_next_agent_gets_a_whole_tool_result(local, scripted, cap, preview):
    client = await local.start(scripted, tool_preview_bytes=cap)
    stream = await client.start()
    (await scripted.next_run()).finish(CALL, ToolResult("c1", {"sky": "grey"}, is_error=True))
    await stream.finish()

    await client.submit(sessionId=stream.session_id)

    [part] = (await client.message(stream.turn_id))["parts"]
    call = {"type": "tool", "id": "c1", "name": "look", "args": {"q": 1}}
    assert part == call | {"isError": True, "preview": preview}
    assert (await scripted.next_run()).turn.history[1].calls["c1"].result == '{"sky":"grey"}'


async def test_the_agent_gets_the_prompt_history_owner_context_and_files(local, scripted):
    client = await local.start(scripted)
    first = await client.json("POST", "/turn", json={"prompt": "One", "agentId": "echo"})
    context = {"page": {"id": 2**70, "tags": [None, 1.5]}, "owner": "bob"}
    file = {"mediaType": "image/png", "url": "data:image/png;base64,AA=="}

    session = first["sessionId"]
    await client.submit("Two", sessionId=session, agentId="scripted", context=context, files=[file])

    turn = (await scripted.next_run()).turn
    assert [(m.role, m.content) for m in turn.history] == [("user", "One"), ("assistant", "One")]
    assert (turn.prompt, turn.owner, turn.context, turn.claims) == ("Two", "ada", context, {})
    assert [item.url for item in turn.files] == [file["url"]]


async def test_a_running_turn_is_shown_as_it_stands(local, scripted):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted, " So far ")

    running = await client.message(stream.turn_id)

    keys = [
        "id",
        "conversationId",
        "role",
        "content",
        "parts",
        "status",
        "agentId",
        "createdAt",
        "updatedAt",
    ]
    prompt, listed = await client.history(stream.session_id)
    assert (list(prompt), list(running)) == (keys, [*keys, "parentId"])
    assert running == listed
    assert (running["status"], running["content"]) == ("streaming", "So far")
    assert running["parts"] == [{"type": "text", "text": " So far "}]
    run.finish(Usage(3, 2))
    await stream.finish()
    assert list(await client.message(stream.turn_id)) == [*keys, "stopReason", "usage", "parentId"]


async def test_an_exception_reaches_the_log_and_not_the_client(local, scripted, caplog):
    client = await local.start(scripted)
    stream, run = await speaking(client, scripted)

    run.say(KeyError("password hunter2"))

    assert (await stream.finish())["errorMessage"] == "The agent failed."
    message = await settled(client, stream.turn_id, stream.frames)
    assert (message["status"], message["content"]) == ("failed", "So far")
    assert "hunter2" not in str(message) + stream.raw.decode()
    for expected in (stream.turn_id, "Traceback", "KeyError: 'password hunter2'"):
        assert expected in caplog.text


@one_storage
@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "text/plain", None])
async def test_a_body_is_json_whatever_its_content_type(local, kind):
    client = await local.start()
    headers = {"content-type": kind} if kind else {}

    body = '\ufeff{"prompt": "a=é&b"}\r\n'.encode()

    assert (await client.json("POST", "/turn", content=body, headers=headers))[
        "response"
    ] == "a=é&b"


@one_storage
async def test_a_quiet_stream_gets_keepalives_unless_they_are_off(local, scripted):
    client = await local.start(scripted, keepalive_s=0.02)
    stream, run = await speaking(client, scripted)
    silent = await (await local.api(keepalive_s=0)).follow(stream.turn_id)

    async with client.stream("GET", f"/turn/{stream.turn_id}", headers=SSE) as response:
        raw, chunks = b"", response.aiter_raw()
        while not raw.endswith(b"\n\n" + b": keepalive\n\n" * 3):
            raw += await anext(chunks)
        run.finish()
        async for _ in chunks:
            pass

    await silent.finish()
    assert b"keepalive" not in silent.raw


async def test_an_approval_is_asked_for_and_answered_once(local, scripted):
    client = await local.start(scripted)
    asking = asyncio.create_task(client.json("POST", "/turn", json={"prompt": "Hi"}))
    run = await scripted.next_run()
    run.finish(CALL, AskApproval("c1"))
    assert (await asking)["stopReason"] == "waiting"
    assert (await client.message(run.turn.id))["status"] == "waiting"
    stream, path = await client.follow(run.turn.id), f"/turn/{run.turn.id}/approvals/"

    answers = [("c2", True), ("c1", "yes"), ("c1", True), ("c1", True), ("c1", False)]
    replies = [await client.post(path + id, json={"approved": yes}) for id, yes in answers]

    assert [reply.status_code for reply in replies] == [404, 400, 200, 200, 409]
    again = await scripted.next_run()
    assert again.turn.calls["c1"].approved is True
    again.finish(ToolResult("c1", "ok"))
    await stream.finish()
    assert (await settled(client, run.turn.id, stream.frames))["parts"][0]["approval"] == "approved"


async def test_history_leaves_out_the_oldest_messages_past_its_size(local, scripted, monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 2500)
    client, conversation = await local.start(scripted), {}
    for letter in "абвг":
        stream = await client.start(letter * 500, **conversation)
        (run := await scripted.next_run()).finish("!")
        await stream.finish()
        conversation = {"sessionId": stream.session_id}

    assert run.turn.prompt == "г" * 500
    assert "".join(message.content[0] for message in run.turn.history) == "б!в!"
