"""What readers of a large reply cost the database and Redis."""

import asyncio
from collections import Counter

import pytest

from tests.harness.checks import one_storage
from tests.harness.client import SSE
from tests.harness.processes import eventually
from turnstream import AskApproval, ToolUse
from turnstream.errors import Unavailable
from turnstream.redis.log import Log
from turnstream.store import rows
from turnstream.turns.reading import LARGE_READS_PER_OWNER
from turnstream_api.viewers import hub

TEXT = "word " * 30_000 + "end"
CROWD = 8


@pytest.fixture(autouse=True)
def no_sweep(monkeypatch):
    """A sweep makes the replica forget what it has read."""
    monkeypatch.setattr(hub, "SWEEP_S", 3600)


@pytest.fixture
def large_rows(monkeypatch):
    """The id of each row that is read with large parts."""
    ids, with_steps = [], rows._with_steps

    def counting(db, row):
        row = with_steps(db, row)
        if row.outline() is not row:
            ids.append(row.id)
        return row

    monkeypatch.setattr(rows, "_with_steps", counting)
    return ids


async def large_turn(client, scripted, *more, **options):
    stream = await client.start(**options)
    (await scripted.next_run()).finish(TEXT, *more)
    await stream.until("approval" if more else "done")
    return stream


@pytest.mark.parametrize("log_has_expired", [False, True])
async def test_a_crowd_in_every_format_shares_its_reads(
    local, scripted, large_rows, monkeypatch, log_has_expired
):
    client = await local.start(scripted)
    key = {"idempotency-key": "k"}
    stream = await large_turn(client, scripted, headers=key)
    id, pages, read = stream.turn_id, Counter(), Log.read
    if log_has_expired:
        await local.backend.log.delete([id])

    def counting(self, turn, start, *rest):
        pages[start] += 1
        return read(self, turn, start, *rest)

    monkeypatch.setattr(Log, "read", counting)
    large_rows.clear()
    asks = [
        lambda: client.get(f"/turn/{id}", headers=SSE),
        lambda: client.get(f"/turn/{id}"),
        lambda: client.post("/turn", json={"prompt": "go"}, headers=key),
        lambda: client.get(f"/api/chat/{id}/stream"),
        lambda: client.get(f"/api/chat/{id}/stream?startIndex=0"),
        lambda: client.get(f"/v1/responses/{id}?stream=true"),
        lambda: client.get(f"/v1/responses/{id}"),
        lambda: client.get(
            f"/api/conversations/{stream.session_id}/stream", params={"lastEventId": f"{id}:0-0"}
        ),
    ]

    answers = await asyncio.gather(*(ask() for ask in asks * 3))

    assert all(answer.text.count("word ") >= 30_000 for answer in answers)
    assert 1 <= len(large_rows) <= LARGE_READS_PER_OWNER
    assert max(pages.values()) <= LARGE_READS_PER_OWNER


@one_storage
async def test_a_replay_reads_the_row_once_and_an_edit_shows_at_once(local, scripted, large_rows):
    client = await local.start(scripted)
    stream = await large_turn(client, scripted)
    large_rows.clear()

    await (replay := await client.follow(stream.turn_id)).finish()
    assert (replay.text, large_rows) == (TEXT, [stream.turn_id])

    path = f"/api/conversations/{stream.session_id}/messages/{stream.turn_id}"
    await client.json("PATCH", path, json={"content": TEXT.upper()})
    await (replay := await client.follow(stream.turn_id)).finish()
    assert replay.text == (await client.message(stream.turn_id))["content"] == TEXT.upper()


async def test_a_large_turn_that_waits_is_read_whole_from_its_steps(local, scripted):
    client = await local.start(scripted)
    key = {"idempotency-key": "k"}
    asking = ToolUse("c1", "pay", {}), AskApproval("c1")
    stream = await large_turn(client, scripted, *asking, headers=key)
    await local.backend.log.delete([stream.turn_id])

    late = await client.follow(stream.turn_id)
    await late.until("snapshot")

    parts = (await client.message(stream.turn_id))["parts"]
    assert (late.frames[-1].data["parts"], parts[0]["text"]) == (parts, TEXT)
    assert TEXT in (await client.get(f"/api/chat/{stream.turn_id}/stream")).text
    repeat = await client.json("POST", "/turn", json={"prompt": "go"}, headers=key)
    assert repeat["stopReason"] == "waiting"


@one_storage
async def test_an_owners_reads_take_turns_and_fail_together_when_redis_hangs(
    local, scripted, monkeypatch
):
    ada, bob = await local.start(scripted), local.client("bob")
    hers, his = await large_turn(ada, scripted), await large_turn(bob, scripted)
    hanging, timed_out, read = [], asyncio.Event(), Log.read

    async def hang(self, turn, *rest):
        if turn.decode() != hers.turn_id:
            return await read(self, turn, *rest)
        hanging.append(turn)
        await timed_out.wait()
        raise Unavailable("Redis")

    monkeypatch.setattr(Log, "read", hang)
    crowd = [await ada.follow(hers.turn_id) for _ in range(CROWD)]
    await eventually(lambda: local.replica.hub.seats.count("ada") == CROWD)
    await (other := await bob.follow(his.turn_id)).finish()
    timed_out.set()
    await asyncio.gather(*(viewer.finish() for viewer in crowd))

    assert {viewer.text for viewer in (other, *crowd)} == {TEXT}
    assert len(hanging) == LARGE_READS_PER_OWNER
