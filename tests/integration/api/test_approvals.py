"""An approval is of the call as it was asked about, and is asked for once."""

import pytest

from tests.harness.checks import one_storage, refusal, settled
from turnstream import AskApproval, Snapshot, ToolUse, agent
from turnstream.testing import Chat

pytestmark = one_storage
ARGS = {"amount": 500, "order": 1234567890123456789, "rate": 1.0, "notify": [True]}


@pytest.fixture
async def asked(local, scripted):
    """A client, and the id of a turn that waits for answers on two calls."""
    client = await local.start(scripted)
    stream = await client.start()
    calls = [ToolUse(id, "refund", ARGS) for id in "ab"]
    (await scripted.next_run()).finish(*calls, AskApproval("a"), AskApproval("b"))
    await stream.until("approval", 2)
    return client, stream.turn_id


@pytest.mark.parametrize("key", ["args", "input", "reason"])
async def test_an_answer_with_any_other_key_is_refused(asked, key):
    client, turn_id = asked

    body = {"approved": True, key: {"amount": 50}}
    response = await client.post(f"/turn/{turn_id}/approvals/a", json=body)

    assert refusal(response) == (400, "invalid_request")
    assert key in response.json()["message"]
    assert (await client.message(turn_id))["status"] == "waiting"


async def test_use_chat_cannot_approve_an_edited_call(asked, scripted):
    client, turn_id = asked

    def reply(*changes):
        answer = {"state": "approval-responded", "approval": {"approved": True, "reason": "ok"}}
        parts = [answer | {"toolCallId": id} | c for id, c in zip("ab", changes, strict=True)]
        return {"id": "chat", "message": {"id": turn_id, "role": "assistant", "parts": parts}}

    for edit in (
        {"input": ARGS | {"amount": 50}},
        {"input": ARGS | {"notify": [1]}},
        {"input": ARGS | {"more": None}},
        {"input": None},
        {"approval": {"approved": True, "args": {"amount": 50}}},
    ):
        response = await client.post("/api/chat", json=reply({"input": ARGS}, edit))
        assert refusal(response) == (400, "invalid_request")
    assert (await client.message(turn_id))["status"] == "waiting"

    through_javascript = ARGS | {"order": 1234567890123456800, "rate": 1}
    denied = {"input": {}, "approval": {"approved": False}}
    await client.open("POST", "/api/chat", json=reply({"input": through_javascript}, denied))
    assert (await scripted.next_run()).turn.calls["a"].approved


@pytest.mark.parametrize("approved", [True, False])
async def test_asking_about_an_answered_call_fails_the_turn_and_says_why(local, approved):
    runs = []

    @agent
    async def nag(turn):
        runs.append(turn.id)
        if not turn.calls:
            yield ToolUse("c", "pay", {})
        yield AskApproval("c")

    client, chat = await local.start(nag), Chat(nag)
    stream = await client.start()
    await stream.until("approval")
    await client.json("POST", f"/turn/{stream.turn_id}/approvals/c", json={"approved": approved})
    await stream.finish()
    await chat.send("go")
    result = await chat.answer("c", approved)

    message = await settled(client, stream.turn_id, stream.frames)
    assert (message["status"], message["errorMessage"]) == (result.status, result.error_message)
    assert (result.status, runs.count(stream.turn_id)) == ("failed", 2)
    assert "'c', which has its answer" in result.error_message


@pytest.mark.parametrize("order", [1, -1])
async def test_a_turn_does_not_wait_for_a_call_that_nobody_can_see(local, scripted, order):
    client = await local.start(scripted)
    stream = await client.start()

    steps = [Snapshot([]), AskApproval("c")][::order]
    (await scripted.next_run()).finish(ToolUse("c", "pay", {}), *steps)

    assert "which a snapshot removed" in (await stream.finish())["errorMessage"]
