"""`turnstream.testing` must tell an author what the worker would do."""

import json

import pytest

from turnstream import (
    AgentError,
    AskApproval,
    Checkpoint,
    Data,
    MaxTokens,
    Thinking,
    ToolResult,
    ToolStart,
    ToolUse,
    Usage,
    agent,
)
from turnstream.testing import Chat
from turnstream.text import to_json


def payer(seen):
    @agent
    async def pay(turn):
        seen.append((turn.history, turn.parts, dict(turn.calls), turn.checkpoint, turn.context))
        if turn.history:
            yield "Again."
        elif not turn.checkpoint:
            yield Thinking("Hm\0")
            yield ToolUse("c", "pay", {"sum": (1, 2)}, memo="note")
            yield Usage(input=1)
            yield Checkpoint({"step": (1,)})
            yield AskApproval("c")
        else:
            yield ToolStart("c")
            yield ToolResult("c", {"paid": turn.calls["c"].approved})
            yield Data("receipt", {1})
            yield Usage(output=2)
            yield MaxTokens()

    return pay


@pytest.mark.parametrize("approved", [True, False])
async def test_the_agent_and_the_viewer_see_what_they_would_with_a_worker(local, approved):
    with_worker, without = [], []
    client = await local.start(payer(with_worker), tool_preview_bytes=5)
    stream = await client.start(context={"page": 1})
    await stream.until("approval")
    await client.json("POST", f"/turn/{stream.turn_id}/approvals/c", json={"approved": approved})
    done = await stream.finish()
    await client.json("POST", "/turn", json={"prompt": "More", "sessionId": stream.session_id})

    chat = Chat(payer(without), tool_preview_bytes=5)
    assert (await chat.send("go", context={"page": 1})).status == "waiting"
    result = await chat.answer("c", approved)
    await chat.send("More")

    assert without == with_worker
    assert json.loads(to_json(result.events)) == [frame.data for frame in stream.frames[1:-1]]
    assert json.loads(to_json(result.usage)) == done["usage"]
    assert result.stop_reason == done["stopReason"]


@pytest.mark.parametrize(
    ("recovery", "status", "text"),
    [
        ("interrupt", "interrupted", "ab"),
        ("continue", "complete", "abB"),
        ("redo", "complete", "aB"),
    ],
)
async def test_a_crash_is_recovered_as_the_agent_chose(recovery, status, text):
    @agent(recovery=recovery)
    async def letters(turn):
        for output in ["B"] if turn.checkpoint else ["a", Checkpoint(1), "b", "c"]:
            yield output

    result = await Chat(letters).send("go", crash_after=3)

    assert (result.status, result.text) == (status, text)


async def test_a_stop_closes_the_agent_and_keeps_its_text_in_the_history():
    closed = []

    @agent
    async def endless(turn):
        try:
            while True:
                yield "a"
        finally:
            closed.append(True)

    chat = Chat(endless)
    result = await chat.send("go", stop_after=2)

    assert (result.status, closed, chat.history[-1].content) == ("stopped", [True], "aa")


async def test_an_agent_error_fails_the_turn_and_a_mistake_reaches_the_test():
    @agent
    async def faulty(turn):
        yield "So far"
        if turn.prompt == "refuse":
            raise AgentError("No.")
        yield 5

    result = await Chat(faulty).send("refuse")

    assert (result.status, result.text, result.error_message) == ("failed", "So far", "No.")
    with pytest.raises(TypeError, match="an agent yields str"):
        await Chat(faulty).send("go")


async def test_a_waiting_turn_takes_only_an_answer_to_its_own_call():
    chat = Chat(payer([]))
    await chat.send("go")

    with pytest.raises(ValueError, match="'other'"):
        await chat.answer("other", True)
    with pytest.raises(RuntimeError, match="still waits"):
        await chat.send("More")


async def test_an_approval_that_the_turns_end_leaves_unanswered_has_lapsed():
    @agent
    async def payer(turn):
        if turn.parts:
            raise AgentError("No.")
        for call_id in "ab":
            yield ToolUse(call_id, "pay", {})
            yield AskApproval(call_id)

    chat = Chat(payer)
    await chat.send("Pay both")
    result = await chat.answer("a", True)

    assert [tool.approval for tool in result.tools] == ["approved", "lapsed"]
    assert (result.status, result.pending) == ("failed", [])
    assert chat.history[-1].parts == result.parts
