import asyncio
import signal

import pytest

from tests.harness.client import SSE
from tests.harness.link import Link
from tests.harness.processes import eventually
from tests.harness.services import Postgres


@pytest.fixture(scope="module")
def own_postgres(need):
    need("initdb")
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture
async def postgres(own_postgres):
    """In place of the server that the other tests share."""
    return own_postgres if own_postgres.alive else await own_postgres.start()


async def test_a_submit_without_a_database_is_refused_and_leaves_nothing(
    stage, postgres, redis_server
):
    await stage.open()
    earlier = await stage.client.json("POST", "/turn", json={"prompt": "a", "agentId": "echo"})
    await eventually(lambda: not redis_server.call("KEYS", "*job:*"))
    await postgres.terminate(number=signal.SIGINT)

    for body in {"prompt": "b"}, {"prompt": "b", "sessionId": earlier["sessionId"]}:
        refusal = await stage.client.post("/turn", json=body, headers=SSE)
        assert (refusal.status_code, refusal.json()["error"]) == (503, "unavailable")
        assert refusal.headers["retry-after"]
    assert await stage.readiness() == (503, "unavailable", "ok")
    assert redis_server.call("KEYS", "*job:*") == []

    await postgres.start()
    assert await stage.readiness() == (200, "ok", "ok")
    assert len((await stage.client.json("GET", "/api/conversations"))["items"]) == 1
    assert len(await stage.client.history(earlier["sessionId"])) == 2


async def test_turns_wait_for_the_database_at_their_claim_record_and_commit(stage, postgres):
    await stage.open(worker_concurrency=3)
    committing, recording, stopping = [await stage.turn("once", "a") for _ in range(3)]
    claiming = await stage.turn()
    await postgres.crash()

    await committing.say("b")  # tokens need no database
    committing.tell("END")
    recording.tell("TOOL", "b", "END")
    await committing.left(stage.workers[0])
    ending = asyncio.create_task(committing.stream.finish())
    await stage.cluster.worker()  # it starts, and takes the queued job
    assert (await stage.client.post(f"/turn/{stopping.id}/stop")).status_code == 503
    resume = await stage.client.get(f"/turn/{stopping.id}", headers=SSE)
    assert (resume.status_code, resume.text[:6]) == (200, "retry:")
    await asyncio.sleep(5)  # past a lease
    assert not ending.done() and not claiming.runs

    await postgres.start()
    await ending
    await stage.client.stop(stopping.id)
    assert await committing.outcome() == await recording.outcome() == ("end_turn", "a b")
    assert await stopping.outcome() == ("aborted", "a")
    assert await claiming.finish("a") == ("end_turn", "a")
    assert [len(turn.runs) for turn in (committing, recording, claiming)] == [1, 1, 1]


async def test_a_commit_lands_after_the_database_was_a_black_hole(stage, postgres):
    async with Link(postgres.port) as link:
        url = stage.cluster.settings["database_url"]
        await stage.open(database_url=url.replace(f":{postgres.port}/", f":{link.port}/"))
        turn = await stage.turn("once", "a")
        stage.client.timeout = 90

        link.cut()
        turn.tell("b", "END")
        await turn.left(stage.workers[0])
        assert await stage.readiness() == (503, "unavailable", "ok")
        link.mend()

        await eventually(stage.is_ready, 60)
        assert await turn.outcome() == ("end_turn", "a b")


async def test_the_first_write_after_a_read_only_spell_succeeds(stage, postgres):
    name = stage.cluster.settings["database_url"].rpartition("/")[2]
    await stage.open()
    turn = await stage.turn("once", "a")

    def create(count):
        posts = (stage.client.post("/api/conversations", json={}) for _ in range(count))
        return asyncio.gather(*posts)

    # As a host does when the disk is full. Sessions that begin now stay read-only for good.
    postgres.sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    postgres.sql(
        f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
    )
    turn.tell("b", "END")
    await turn.left(stage.workers[0])
    assert {response.status_code for response in await create(20)} == {503}
    reads = await asyncio.gather(*(stage.client.get("/api/conversations") for _ in range(20)))
    assert {response.status_code for response in reads} == {200}

    postgres.sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    assert {response.status_code for response in await create(20)} == {201}
    assert await turn.outcome() == ("end_turn", "a b")
