import pytest

from tests.harness.local import Local, Scripted
from tests.harness.processes import free_port
from turnstream_cli.status import redis_problems

HEALTHY = {"redis_version": "7.0.15", "role": "master", "maxmemory": 0, "used_memory": 95}


async def test_status_names_workers_agents_queues_and_an_unsafe_redis(
    command, redis_server, postgres
):
    async with Local(redis_server.url, postgres.new_database()) as local:
        client = await local.start(Scripted("slow"), worker_concurrency=1)
        await client.submit()
        await (await client.start(agentId="slow")).close()
        await client.submit()
        redis_server.call("CONFIG", "SET", "maxmemory", "1gb")
        redis_server.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
        names = ("redis_url", "redis_prefix", "database_url")
        settings = {name: getattr(local.settings, name) for name in names}
        running = await command("status", **settings)
    stopped = await command("status", **settings)

    assert running.returncode == 0, running
    for clue in ("migrated", "agents slow, echo", "slow: 2 waiting", "allkeys-lru can evict"):
        assert clue in running.stdout
    assert stopped.returncode == 1
    assert "FAIL  workers   None is alive" in stopped.stdout
    assert "no live worker has it" in stopped.stdout


async def test_status_reports_every_service_that_is_not_ready(command, postgres):
    nowhere = f"redis://127.0.0.1:{free_port()}"

    result = await command("status", redis_url=nowhere, database_url=postgres.new_database())

    database, redis = result.stdout.splitlines()
    assert (result.returncode, result.stderr) == (1, "")
    assert database.startswith("FAIL") and "turnstream migrate" in database
    assert redis.startswith("FAIL") and nowhere.removeprefix("redis://") in redis


async def test_status_fails_whenever_turns_cannot_run(command, cluster, postgres):
    await cluster.worker()
    url = cluster.settings["database_url"]
    reader = f"reader_{url.rpartition('_')[2]}"
    postgres.sql(f"CREATE ROLE {reader} LOGIN IN ROLE pg_read_all_data")

    async def failure(**settings):
        result = await command("status", **cluster.settings | settings)
        assert (result.returncode, result.stderr) == (1, ""), result
        [line] = [line for line in result.stdout.splitlines() if line.startswith("FAIL")]
        return line

    read_only = f"{url}?options=-c%20default_transaction_read_only=on"
    assert "read-only" in await failure(database_url=read_only)
    assert "permission denied" in await failure(database_url=url.replace("postgres@", f"{reader}@"))
    assert "None asks this Redis" in await failure(redis_prefix="other:")
    cluster.redis.call("CONFIG", "SET", "maxmemory", 1)
    assert "maxmemory" in await failure()


@pytest.mark.parametrize(
    ("info", "url", "clue"),
    [
        ({"redis_version": "6.2.16"}, "redis://localhost", "7.0 or newer"),
        ({"cluster_enabled": 1}, "redis://localhost", "Cluster"),
        ({"role": "slave"}, "unix:///run/redis.sock", "replica"),
        ({"maxmemory": 100, "maxmemory_policy": "noeviction"}, "redis://:pw@cache", "Nearly full"),
        ({}, "redis://cache", "no password"),
        ({}, "redis+sentinel://one,two/chat?sentinel_password=pw", "no password"),
        ({}, "rediss://:pw@cache?ssl_cert_reqs=none", "turns off the check"),
    ],
)
def test_each_unsafe_redis_setting_is_one_finding(info, url, clue):
    [(_, text)] = redis_problems(HEALTHY | info, url)

    assert clue in text
