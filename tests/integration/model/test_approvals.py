import asyncio

import pytest

from tests.harness.checks import refusal
from tests.harness.client import parts_of
from tests.harness.processes import eventually
from tests.harness.provider import calls, say
from turnstream import tool


@pytest.fixture(params=["fakeredis+sqlite", "redis+postgresql"])
def urls(request, urls):
    if request.param == "fakeredis+sqlite":
        return urls
    fixture = request.getfixturevalue
    return fixture("redis_server").url, fixture("database_url")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(approval=True)
    def pay(amount: int):
        paid.append(amount)
        return "paid"

    return pay


def answer(client, turn_id, call_id, approved):
    return client.post(f"/turn/{turn_id}/approvals/{call_id}", json={"approved": approved})


@pytest.mark.parametrize("approved", [True, False])
async def test_a_tool_waits_for_its_owner(local, serve, provider, settled, pay, paid, approved):
    provider.script(calls(("pay", {"amount": 5}, "c1"), before=["Paying."]), say("Over."))
    client = await serve(tools=[pay])
    stream = await client.start()

    asked = await stream.until("approval")

    assert asked.data == {"type": "approval", "id": "c1", "name": "pay", "args": {"amount": 5}}
    assert ((await client.message(stream.turn_id))["status"], paid) == ("waiting", [])
    assert (await answer(local.client("bob"), stream.turn_id, "c1", True)).status_code == 404
    assert (await answer(client, stream.turn_id, "c2", True)).status_code == 404
    repeats = await asyncio.gather(*(answer(client, stream.turn_id, "c1", approved) for _ in "abc"))
    assert [response.status_code for response in repeats] == [200] * 3
    assert (await answer(client, stream.turn_id, "c1", not approved)).status_code == 409
    assert (await settled(client, stream))["usage"]["total"] == 10
    assert paid == ([5] if approved else [])
    assert parts_of(stream.frames)[1]["approval"] == ("approved" if approved else "denied")
    assert ("paid" if approved else "denied") in provider.messages[2]["content"]


async def test_calls_of_one_step_are_answered_one_by_one(serve, provider, settled, pay, paid):
    def look():
        paid.append("looked")

    wanted = [("pay", {"amount": 1}, "a"), ("look", {}), ("pay", {"amount": 2}, "b")]
    provider.script(calls(*wanted, ("pay", {"amount": "lots"})), say("Over."))
    client = await serve(tools=[pay, look])
    stream = await client.start()
    await stream.until("approval", 2)
    assert paid == ["looked"]

    await answer(client, stream.turn_id, "b", True)
    await stream.until("tool_result")
    assert len(provider.requests) == 1
    await answer(client, stream.turn_id, "a", True)

    await settled(client, stream)
    assert paid == ["looked", 2, 1]
    assert [part.get("isError") for part in parts_of(stream.frames)[:4]] == [False] * 3 + [True]


async def test_an_answer_given_while_another_call_runs_is_not_lost(serve, provider, paid):
    running, release = asyncio.Event(), asyncio.Event()

    @tool(approval=True)
    async def slow(number: int):
        running.set()
        await release.wait()
        paid.append(number)

    provider.script(calls(("slow", {"number": 1}, "a"), ("slow", {"number": 2}, "b")), say("Over."))
    client = await serve(tools=[slow])
    stream = await client.start()
    await stream.until("approval", 2)
    await answer(client, stream.turn_id, "a", True)
    await running.wait()

    await answer(client, stream.turn_id, "b", True)
    release.set()

    assert ((await stream.finish())["stopReason"], paid) == ("end_turn", [1, 2])
    assert [part["approval"] for part in parts_of(stream.frames)[:2]] == ["approved"] * 2


async def test_a_waiting_turn_can_be_stopped(serve, provider, settled, pay, paid):
    provider.script(calls(("pay", {"amount": 5}, "c1")))
    client = await serve(tools=[pay])
    stream = await client.start()
    await stream.until("approval")

    assert (await client.stop(stream.turn_id))["status"] == "stopped"

    assert (await answer(client, stream.turn_id, "c1", True)).status_code == 409
    await settled(client, stream)
    assert (paid, "was not run" in provider.messages[2]["content"]) == ([], True)


async def test_a_wait_takes_no_slot_no_turn_time_and_no_log(local, model, provider, pay, paid):
    provider.script(calls(("pay", {"amount": 5}, "c1")), say("Over."))
    limits = {"worker_concurrency": 1, "turn_timeout_s": 3}
    client = await local.start(model(tools=[pay]), **limits)
    response = await client.post("/turn", json={"prompt": "go"})
    turn_id = response.headers["x-turn-id"]
    assert response.json()["stopReason"] == "waiting"

    other = await client.json("POST", "/turn", json={"prompt": "hi", "agentId": "echo"})
    assert other["response"] == "hi"
    await asyncio.sleep(3)
    log = f"{local.settings.redis_prefix}log:{turn_id}"
    assert await local.backend.redis.client.pexpire(log, 0)
    stream = await client.follow(turn_id)
    await stream.until("snapshot")
    await answer(client, turn_id, "c1", True)

    assert ((await stream.finish())["stopReason"], paid) == ("end_turn", [5])
    assert (await client.message(turn_id))["parts"] == parts_of(stream.frames)


async def test_unanswered_approvals_do_not_use_up_their_owners_turns(local, serve, provider, pay):
    provider.script(*[calls(("pay", {"amount": 5}, "c1"))] * 3)
    await serve(tools=[pay])
    client = await local.api(max_turns_per_owner=2)

    for _ in range(3):
        answer = await client.post("/turn", json={"prompt": "Pay"})

        assert answer.json()["stopReason"] == "waiting"


async def test_an_answer_waits_for_room_under_its_owners_limit(
    local, model, provider, scripted, pay, paid
):
    provider.script(calls(("pay", {"amount": 5}, "c1")), say("Paid."))
    client = await local.start(model(tools=[pay]), scripted, max_turns_per_owner=1)
    waiting = await client.start()
    await waiting.until("approval")
    other = await client.start(agentId="scripted")

    refused = await answer(client, waiting.turn_id, "c1", False)

    assert refusal(refused) == (429, "too_many_turns")
    (await scripted.next_run()).finish()
    await other.finish()
    await client.submit(agentId="echo", sessionId=waiting.session_id, ifBusy="queue")
    assert (await answer(client, waiting.turn_id, "c1", True)).status_code == 200
    assert ((await waiting.finish())["stopReason"], paid) == ("end_turn", [5])


async def test_a_turn_behind_one_approval_does_not_block_another(serve, local, provider, pay, paid):
    provider.script(*[calls(("pay", {"amount": 5}, "c1"))] * 2, say("Paid."))
    await serve(tools=[pay])
    client = await local.api(max_turns_per_owner=1)
    one, other = [await client.post("/turn", json={"prompt": "Pay"}) for _ in "ab"]
    await client.submit(agentId="echo", sessionId=one.json()["sessionId"], ifBusy="queue")

    assert (await answer(client, other.headers["x-turn-id"], "c1", True)).status_code == 200
    await eventually(lambda: paid == [5])
