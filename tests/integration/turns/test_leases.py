"""Races between Redis and SQL that are too narrow to hit with real processes."""

import pytest

from turnstream.protocol.jobs import Job
from turnstream.redis.queue import Room, job_line

JOB = Job.of("agent", "turn", "ada")


@pytest.fixture
async def backend(local):
    return await local.connect()


async def lapse(backend):
    await backend.redis.client.zadd(f"{backend.redis.prefix}leases:agent", {"turn": 1})


async def test_a_lease_kept_for_a_worker_that_has_let_go_delays_nothing(backend):
    await backend.queue.rescue([(JOB, True)], 600)
    assert await backend.queue.claim("one", ["agent"], 1) == []

    await backend.queue.enqueue(JOB)

    assert await backend.queue.claim("one", ["agent"], 1) == [(JOB, False)]


async def test_a_renewal_takes_over_another_workers_lease_only_once_it_has_lapsed(backend):
    async def renews(worker):
        _, doubtful = await backend.queue.renew(worker, [job_line(JOB)], backend.log.ttls_ms)
        return not doubtful

    await backend.queue.enqueue(JOB)
    await backend.queue.claim("one", ["agent"], 1)
    assert [await renews(worker) for worker in ("two", "two", "one")] == [False, False, True]

    await lapse(backend)

    assert [await renews(worker) for worker in ("two", "two", "one")] == [False, True, False]


async def test_a_long_outage_is_not_taken_for_a_lack_of_workers(backend):
    await backend.queue.enqueue(JOB)
    await backend.queue.claim("one", ["agent"], 1)
    await lapse(backend)

    assert await backend.queue.rescue([(JOB, True)], 600) == []
    watched = f"{backend.redis.prefix}watched"
    for seconds, abandoned in (300, []), (301, ["turn"]):
        await backend.redis.client.decrby(watched, seconds * 1000)
        assert await backend.queue.rescue([(JOB, True)], 600) == abandoned


async def test_a_job_that_its_worker_has_made_again_still_counts_as_lost(backend, local):
    await backend.queue.enqueue(JOB)
    await backend.queue.claim("one", ["agent"], 1)
    await backend.queue.renew("one", [job_line(JOB)], backend.log.ttls_ms)
    assert not await backend.queue.was_lost(JOB)

    await local.empty_redis()
    await backend.queue.renew("one", [job_line(JOB)], backend.log.ttls_ms)

    assert await backend.queue.was_lost(JOB)


async def test_a_dead_workers_turns_are_dealt_out_among_the_rest(backend):
    jobs = [Job("agent", f"turn{number:02}", "-") for number in range(30)]
    redis, prefix = backend.redis.client, backend.redis.prefix
    await redis.set(f"{prefix}pulse", 1, ex=60)
    await redis.zadd(f"{prefix}leases:agent", {job.turn_id: 1 for job in jobs})
    shares = []

    while not shares or await redis.lpop(f"{prefix}wake:agent"):
        shares.append(await backend.queue.claim(f"worker{len(shares)}", ["agent"], 32))

    assert sorted(job for share in shares for job, _ in share) == jobs
    assert max(map(len, shares)) == 8


async def test_owners_take_turns_and_one_with_no_room_hides_nobody(backend):
    flood = [Job.of("agent", f"ada{number}", "ada") for number in range(100)]
    others = [Job.of("agent", f"{owner}0", owner) for owner in ("bob", "cy")]
    for job in (*flood, *others):
        await backend.queue.enqueue(job)

    crowded = Room(free=5, reserve=10, held={flood[0].owner_tag: 90})
    assert {job for job, _ in await backend.queue.claim("one", ["agent"], 5, crowded)} == {*others}
    assert len(await backend.queue.claim("two", ["agent"], 32)) == 32


@pytest.mark.parametrize("lost", ["lane:*", "rota:*", "job:*"])
async def test_a_waiting_turn_is_found_whichever_key_redis_loses(backend, lost):
    redis = backend.redis.client
    await backend.queue.enqueue(JOB)
    await redis.delete(*await redis.keys(backend.redis.prefix + lost))

    await backend.queue.rescue([(JOB, False)], 600)

    assert await backend.queue.claim("one", ["agent"], 2) == [(JOB, False)]


async def test_a_turn_that_is_in_the_queue_alone_needs_no_rescuer(backend):
    redis, jobs = backend.redis.client, [JOB._replace(turn_id=f"t{n}") for n in range(3)]
    for job in jobs:
        await backend.queue.enqueue(job)
    for pattern in "lane:*", "rota:*":
        await redis.delete(*await redis.keys(backend.redis.prefix + pattern))

    claimed = [await backend.queue.claim("one", ["agent"], 2) for _ in range(2)]

    assert [job for batch in claimed for job, _ in batch] == jobs
