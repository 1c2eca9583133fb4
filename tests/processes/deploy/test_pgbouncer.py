import asyncio
import os
import subprocess

import pytest

from tests.harness.local import Local
from tests.harness.processes import Process, eventually, free_port, listens

CONFIG = """
[databases]
* = host=127.0.0.1 port={upstream} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
{pooling}
"""
SESSION = "pool_mode = session\ndefault_pool_size = 20"
TRANSACTION = "pool_mode = transaction\ndefault_pool_size = 3\n"


def strictest_pooling(program, prepares):
    version = subprocess.check_output([program, "--version"], text=True).split()[1]
    if tuple(map(int, version.split(".")[:2])) >= (1, 21):
        return f"{TRANSACTION}max_prepared_statements = {200 if prepares else 0}"
    return SESSION if prepares else TRANSACTION


@pytest.mark.parametrize("query", ["", "?pgbouncer=true&schema=public"])
async def test_migrations_and_turns_work_through_pgbouncer(need, postgres, redis_server, query):
    port, pooling = free_port(), strictest_pooling(need("pgbouncer"), prepares=not query)
    config = postgres.folder / f"pgbouncer-{port}.ini"  # where an unprivileged user can read it
    config.write_text(CONFIG.format(upstream=postgres.port, port=port, pooling=pooling))
    user = ["-u", "nobody"] if os.geteuid() == 0 else []
    bouncer = Process([need("pgbouncer"), *user, config], config.with_suffix(".log"))
    url = postgres.new_database().replace(f":{postgres.port}/", f":{port}/") + query

    async with Local(redis_server.url, url) as local:
        local.callback(bouncer.spawn().kill)
        await eventually(lambda: listens(port))
        client = await local.start()
        prompts = [f"turn {number}" for number in range(30)]
        turns = (client.json("POST", "/turn", json={"prompt": prompt}) for prompt in prompts)

        assert [answer["response"] for answer in await asyncio.gather(*turns)] == prompts
        if query:
            count = "SELECT count(*) FROM pg_prepared_statements"
            assert await local.backend.db.run(lambda db: db.exec_driver_sql(count).scalar()) == 0
