"""Two installations on one Redis."""

import asyncio

import pytest

from tests.harness.cluster import Cluster
from tests.harness.link import Link
from tests.harness.processes import eventually, free_port


@pytest.fixture
async def other(cluster, postgres, tmp_path):
    """Has the cluster's Redis, and a copy of its database."""
    url = cluster.settings["database_url"]
    name = url.rpartition("/")[2]
    postgres.sql(f"CREATE DATABASE {name}_copy TEMPLATE {name}")
    (tmp_path / "other").mkdir()
    other = Cluster(tmp_path / "other", cluster.redis, f"{url}_copy")
    yield other
    await other.close()
    postgres.drop(f"{url}_copy")


async def echoes(cluster):
    api, _ = await asyncio.gather(cluster.api(), cluster.worker())
    answer = await cluster.client(api).json("POST", "/turn", json={"prompt": "hello"})
    return answer["response"] == "hello"


async def test_a_second_installation_is_refused_by_name_until_it_has_its_own_prefix(
    cluster, other, command
):
    first = await cluster.api()
    name = cluster.settings["database_url"].rpartition("/")[2]

    *refused, status = await asyncio.gather(
        command("worker", **other.settings),
        command("api", "--port", str(free_port()), **other.settings),
        command("status", **other.settings),
    )

    for text in [run.stderr for run in refused] + [status.stdout]:
        assert "TURNSTREAM_REDIS_PREFIX" in text and f"the database {name}," in text
    assert [run.returncode for run in refused] == [1, 1]
    assert "ERROR" not in first.output
    other.settings["redis_prefix"] = "other:"
    assert await echoes(other)


async def test_another_route_to_the_same_database_is_the_same_installation(cluster, postgres):
    await cluster.api()
    async with Link(postgres.port) as link:
        url = cluster.settings["database_url"].replace(f":{postgres.port}/", f":{link.port}/")
        cluster.settings["database_url"] = f"{url}?timezone=Asia/Tokyo"

        assert await echoes(cluster)


@pytest.mark.parametrize("old", ["killed", "read-only"])
async def test_a_moved_database_takes_the_prefix_over(cluster, other, postgres, old):
    replica = await cluster.api()
    if old == "killed":
        replica.kill()
    else:
        name = cluster.settings["database_url"].rpartition("/")[2]
        postgres.sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        postgres.sql(
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
        )

    assert await echoes(other)


async def test_two_that_started_while_redis_was_away_are_told_of_each_other(cluster, other):
    cluster.redis.kill()
    replicas = await asyncio.gather(cluster.api(), other.api())

    await cluster.redis.start()

    await eventually(lambda: any(r.printed("ERROR Another installation") for r in replicas), 40)
