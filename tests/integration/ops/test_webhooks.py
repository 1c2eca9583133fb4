import asyncio
import base64
import signal
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.processes import eventually
from tests.harness.provider import Provider, call
from turnstream import ModelAgent, tool
from turnstream.errors import SetupError
from turnstream.ops import signing, webhooks
from turnstream.store import outbox

Webhook = pytest.importorskip("standardwebhooks").Webhook

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
DIES_AFTER_COMMIT = """
import os, signal
from turnstream import agent
from turnstream.turns import endings

commit = endings.commit

async def commit_and_die(*args, **kwargs):
    await commit(*args, **kwargs)
    os.kill(os.getpid(), signal.SIGKILL)

endings.commit = commit_and_die

@agent
async def doomed(turn):
    yield "Last words, café"
"""


def verified(request, secret=SECRET):
    return Webhook(secret).verify(request.body, request.headers)


async def outbox_is_empty(local):
    return await local.backend.db.run(outbox.count) == 0


async def test_a_webhook_arrives_although_its_worker_is_killed_just_after_the_commit(
    cluster, receiver, tmp_path
):
    (tmp_path / "doomed.py").write_text(DIES_AFTER_COMMIT, encoding="utf-8")
    cluster.settings |= {"webhook_url": receiver.url, "webhook_secret": SECRET}
    replica, worker = await asyncio.gather(cluster.api(), cluster.worker(agents="doomed.py"))
    client = cluster.client(replica)

    turn = await client.submit()
    await eventually(lambda: receiver.received and not worker.alive)

    assert worker.popen.returncode == -signal.SIGKILL
    event = verified(receiver.received[0])
    assert event["type"] == "turn.ended"
    assert event["data"] == {"owner": "ada", "message": await client.message(turn["turnId"])}
    assert event["data"]["message"]["content"] == "Last words, café"


async def test_a_refused_webhook_is_sent_again_under_the_same_id(local, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "RETRIES_S", (0, 0, 0))
    receiver.answers = [500, 307]
    client = await local.start(webhook_url=f"{receiver.url}/hook", webhook_secret=SECRET)

    await client.json("POST", "/turn", json={"prompt": "hi"})
    await eventually(lambda: outbox_is_empty(local))

    assert [request.path for request in receiver.received] == ["/hook"] * 3
    assert len({request.headers["webhook-id"] for request in receiver.received}) == 1
    assert {verified(r)["data"]["message"]["content"] for r in receiver.received} == {"hi"}


async def test_a_webhook_is_given_up_after_its_last_try(local, receiver, monkeypatch, caplog):
    monkeypatch.setattr(webhooks, "RETRIES_S", (0,))
    receiver.answers = [503] * 5
    client = await local.start(webhook_url=receiver.url, webhook_secret=SECRET)

    await client.json("POST", "/turn", json={"prompt": "hi"})
    await eventually(lambda: outbox_is_empty(local))

    assert len(receiver.received) == 2
    assert "(HTTP 503); giving up" in caplog.text


async def test_a_webhook_whose_sender_died_is_sent_when_its_lease_ends(local, receiver):
    client = await local.start()
    turn_id = (await client.post("/turn", json={"prompt": "hi"})).headers["x-turn-id"]
    db = local.backend.db
    await db.run(outbox.add, turn_id, "turn.ended")
    assert [webhook.turn_id for webhook in await db.run(outbox.take, 10, 0.5)] == [turn_id]

    await local.api(webhook_url=receiver.url, webhook_secret=SECRET)

    await eventually(lambda: receiver.received)
    assert verified(receiver.received[0])["data"]["message"]["id"] == turn_id


async def test_several_senders_deliver_each_webhook_once(local, receiver):
    client = await local.start(webhook_url=receiver.url, webhook_secret=SECRET)
    await local.api()

    turns = [client.post("/turn", json={"prompt": "hi"}) for _ in range(webhooks.AT_ONCE + 8)]
    ids = [response.headers["x-turn-id"] for response in await asyncio.gather(*turns)]
    await eventually(lambda: outbox_is_empty(local))

    assert sorted(verified(r)["data"]["message"]["id"] for r in receiver.received) == sorted(ids)


async def test_a_wait_for_approval_and_a_stop_each_send_one(local, receiver):
    @tool(approval=True)
    def pay():
        """Pay."""

    async with Provider(lambda _: call("pay")) as provider:
        payer = ModelAgent("payer", tools=[pay], model="m", base_url=provider.url)
        client = await local.start(payer, webhook_url=receiver.url, webhook_secret=SECRET)
        turn = await client.submit()
        await eventually(lambda: receiver.received)
    await client.stop(turn["turnId"])
    await eventually(lambda: len(receiver.received) == 2)

    told = [(e["type"], e["data"]["message"]["status"]) for e in map(verified, receiver.received)]
    assert told == [("turn.waiting", "waiting"), ("turn.ended", "stopped")]


@given(st.lists(st.binary(min_size=16, max_size=64), min_size=1, max_size=3), st.binary())
def test_the_reference_library_accepts_a_signature_under_each_secret(keys, body):
    secrets = ["whsec_" + base64.b64encode(key).decode() for key in keys]
    timestamp = int(datetime.now(UTC).timestamp())

    headers = signing.signed_headers(signing.keys_in(", ".join(secrets)), "id", timestamp, body)

    for secret in secrets:
        assert Webhook(secret).verify(body, headers, json_parse=False) is None


@pytest.mark.parametrize("secret", ["hunter2", "whsec_", "whsec_c2hvcnQ=", "pässword" * 5, ","])
def test_a_bad_secret_is_named_with_how_to_make_one(secret):
    with pytest.raises(SetupError, match=r"TURNSTREAM_WEBHOOK_SECRET.*openssl"):
        signing.keys_in(secret)
