"""What becomes of turns that must wait."""

import asyncio

from tests.harness.client import API_KEYS
from tests.harness.local import Scripted
from tests.harness.processes import eventually
from turnstream import agent


async def test_a_full_queue_refuses_until_it_has_room(local, scripted):
    client = await local.start(scripted, worker_concurrency=1, max_queued=3)
    await client.submit()
    run = await scripted.next_run()
    for _ in range(3):
        await client.submit()

    refusal = await client.post("/turn", json={"prompt": "go"})

    assert (refusal.status_code, refusal.json()["error"]) == (503, "queue_full")
    assert int(refusal.headers["retry-after"]) > 0
    assert len((await client.json("GET", "/api/conversations"))["items"]) == 4
    run.finish()
    await scripted.next_run()
    assert await client.submit()


async def test_one_owners_flood_does_not_starve_another(local, scripted):
    ada = await local.start(scripted, worker_concurrency=1, max_turns_per_owner=60)
    await ada.submit()
    run = await scripted.next_run()
    await asyncio.gather(*(ada.submit() for _ in range(59)))
    refusal = await ada.post("/turn", json={"prompt": "go"})
    assert (refusal.status_code, "retry-after" in refusal.headers) == (429, True)

    await local.client("bob").submit()

    while run.turn.owner != "bob":
        run.finish()
        run = await scripted.next_run()
    assert len(scripted.runs) < 30  # first come, first served would make it the 61st


async def test_owners_who_fill_the_queue_leave_room_for_another(local, scripted):
    keys = API_KEYS + ",cy:cy-key"
    client = await local.start(scripted, worker_concurrency=1, max_queued=20, api_keys=keys)
    await client.submit()
    await scripted.next_run()

    async def accepted(owner):
        headers = {"authorization": f"Bearer {owner}-key", "prefer": "respond-async"}
        count = 0
        while (
            answer := await client.post("/turn", json={"prompt": "go"}, headers=headers)
        ).is_success:
            count += 1
        assert answer.json()["error"] == "queue_full"
        return count

    assert [await accepted(owner) for owner in ("ada", "bob", "cy")] == [18, 1, 1]


async def test_a_worker_never_passes_its_concurrency_and_gets_through_a_flood(local, scripted):
    ada = await local.start(scripted, worker_concurrency=10)
    for client in ada, local.client("bob"):
        for _ in range(12):
            await client.submit()
    running = [await scripted.next_run() for _ in range(9)]
    assert [run.turn.owner for run in running] == ["ada"] * 8 + ["bob"]

    for _ in range(15):
        for run in running:
            run.finish()
        running = [await scripted.next_run()]
        assert sum(not run.ended.is_set() for run in scripted.runs) <= 10


async def test_a_new_agents_turns_wait_for_a_worker_that_has_it(local, scripted):
    client, fresh = await local.start(scripted), Scripted("fresh")
    unknown = await client.post("/turn", json={"prompt": "go", "agentId": "fresh"})
    assert unknown.json()["error"] == "agent_not_found"
    await local.worker(fresh, worker_concurrency=1)

    streams = [await client.start(agentId="fresh") for _ in range(3)]
    assert await client.json("POST", "/turn", json={"prompt": "old", "agentId": "echo"})
    for _ in streams:
        (await fresh.next_run()).finish("new")

    for stream in streams:
        assert ((await stream.finish())["stopReason"], stream.text) == ("end_turn", "new")
    assert scripted.runs == []


async def test_a_turn_that_no_worker_takes_ends_with_the_cause(stage):
    await stage.open(queue_timeout_s=1)
    started = await stage.turn("continuing", "so", "far")
    stage.workers[0].kill()
    queued = await stage.turn("redoing")

    errors = [await turn.stream.finish() for turn in (queued, started)]

    assert errors[0]["errorMessage"] == "No worker with the agent redoing was free for 1 s."
    await stage.cluster.worker()
    assert (await queued.outcome(), queued.runs) == (("error", ""), [])
    assert await started.outcome() == ("interrupted", "so far")


async def test_an_agent_cannot_run_ahead_of_redis(local):
    yielded, sent, append = 0, asyncio.Event(), None

    @agent
    async def torrent(turn):
        nonlocal yielded
        for _ in range(100_000):
            yielded += 1
            yield "x"

    async def slow_append(lines):
        await sent.wait()
        return await append(lines)

    await local.worker(torrent)
    append, local.backend.log.append = local.backend.log.append, slow_append
    stream = await (await local.api()).start()

    await eventually(lambda: yielded)
    await asyncio.sleep(0.2)
    assert yielded < 2000
    sent.set()
    await stream.finish()
    assert stream.text == "x" * 100_000
