"""`turnstream status`"""

import argparse
import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any, Literal

from turnstream import installation
from turnstream.backend import Backend
from turnstream.errors import Rejected, SetupError, Unavailable
from turnstream.ops import scrape
from turnstream.redis import url as redis_url
from turnstream.redis.client import TOO_OLD, too_old
from turnstream.settings import Settings
from turnstream.store import files, migrate, outbox, rights, workers
from turnstream_cli import process, redis_rights
from turnstream_cli.main import explain

Finding = tuple[Literal["ok", "warn", "FAIL"], str]

NEARLY_FULL = 0.9
PULSE_PATIENCE_S = 3
LOCAL_HOSTS = (None, "localhost", "127.0.0.1", "::1")


def configure(_: argparse.ArgumentParser) -> None:
    """It takes no flags."""


def run(_: argparse.Namespace) -> None:
    settings = Settings.from_env()
    logging.disable(logging.ERROR)  # a failure is a finding here, and would be told twice
    process.require(settings, "redis_url", "database_url")
    failed: set[str] = set()

    async def report(topic: str, findings: AsyncIterator[Finding]) -> None:
        def show(verdict: str, text: str) -> None:
            print(f"{verdict:<4}  {topic:<8}  {text}")
            if verdict == "FAIL":
                failed.add(topic)

        try:
            async for finding in findings:
                show(*finding)
        except SetupError as error:
            show("FAIL", str(error))
        except Unavailable as error:
            show("FAIL", explain(error))

    async def examine(backend: Backend) -> None:
        await report("database", _database(backend))
        await report("redis", _redis(backend))
        if "database" not in failed:
            await report("files", _files(backend))
            await report("workers", _workers(backend))
            if "redis" not in failed:
                if "workers" not in failed:
                    await report("workers", _workers_in_redis(backend))
                await report("redis", _prefix(backend))
                await report("queue", _queues(backend))
            if settings.webhook_url:
                await report("webhooks", _webhooks(backend))

    process.run(settings, examine)
    sys.exit(1 if failed else 0)


async def _database(backend: Backend) -> AsyncIterator[Finding]:
    await backend.db.run(migrate.check)
    await backend.db.run(rights.try_writing)
    yield "ok", f"migrated to version {await backend.db.run(migrate.version)}"
    if (url := backend.db.url) and not url.checks_server:
        hosts = [host for host, _ in url.addresses if host and not host.startswith("/")]
        if any(host not in LOCAL_HOSTS for host in hosts):
            yield "warn", "Nothing checks who answers at its address. Use sslmode=verify-full."


async def _files(backend: Backend) -> AsyncIterator[Finding]:
    if bucket := backend.files.bucket:
        await bucket.try_out()
        yield "ok", "the bucket takes a write, a read, a listing and a delete"
    elif await backend.db.run(files.any_in_bucket):
        yield "FAIL", "Some are in a bucket, and TURNSTREAM_BUCKET_URL is not set."
    else:
        yield "ok", "kept in the database"


async def _redis(backend: Backend) -> AsyncIterator[Finding]:
    redis = backend.redis
    try:
        info = await redis.call(redis.client.info())
    except Rejected as error:
        if not (rule := redis_rights.rule_for(error, "+info")):
            raise
        # Turns need no INFO. Whatever else is lacking turns up again below.
        yield "warn", f"Its version and memory are unknown, since its user lacks {rule}."
    else:
        yield "ok", f"version {info['redis_version']}, {info['used_memory_human']} in use"
        problems = list(redis_problems(info, backend.settings.redis_url or ""))
        for finding in problems:
            yield finding
        if any(verdict == "FAIL" for verdict, _ in problems):
            return
    if rules := await redis_rights.lacking(redis):
        yield "FAIL", f"Its user needs more rights. Add these ACL rules: {' '.join(rules)}"
    else:
        yield "ok", "takes writes, runs a script and delivers a publish"


async def _prefix(backend: Backend) -> AsyncIterator[Finding]:
    await installation.take_prefix(backend.db, backend.redis)
    yield "ok", f"no other installation uses the prefix {backend.redis.prefix}"


def redis_problems(info: dict[str, Any], url: str) -> Iterator[Finding]:
    """From INFO alone, since hosted servers often forbid CONFIG."""
    if too_old(info):
        yield "FAIL", TOO_OLD
    if info.get("cluster_enabled"):
        yield "FAIL", "Redis Cluster is not supported. Use one primary, or Sentinel."
    if info.get("role", "master") != "master":
        yield "FAIL", "This server is a read-only replica. Use the primary's address."
    if limit := info.get("maxmemory"):
        if (policy := info.get("maxmemory_policy")) != "noeviction":
            yield "warn", f"maxmemory-policy {policy} can evict running turns. Use noeviction."
        if info["used_memory"] > NEARLY_FULL * limit:
            yield "warn", "Nearly full. Raise maxmemory, or lower TURNSTREAM_LOG_RETENTION_S."
    parsed = redis_url.parse(url)
    hosts = [host for host, _ in parsed.sentinels.addresses] if parsed.sentinels else []
    hosts.append(parsed.connection.get("host", "localhost"))
    if all(host in LOCAL_HOSTS for host in hosts):
        return
    if "password" not in parsed.connection:
        yield "warn", "It needs no password, so whoever can reach it can read recent replies."
    if parsed.tls and not parsed.connection["ssl_check_hostname"]:
        yield "warn", "Its URL turns off the check of who answers at its address."


async def _workers(backend: Backend) -> AsyncIterator[Finding]:
    alive = [worker for worker in await backend.db.run(workers.known) if worker.is_up]
    for worker in alive:
        agents = ", ".join(worker.agents)
        yield "ok", f"{worker.id[-8:]} on {worker.host}: {worker.running} running; agents {agents}"
    if not alive:
        yield "FAIL", "None is alive. Start one with `turnstream worker`."


async def _workers_in_redis(backend: Backend) -> AsyncIterator[Finding]:
    """A worker announces itself in SQL even if it cannot reach Redis, or uses another one."""
    redis = backend.redis
    for _ in range(10 * PULSE_PATIENCE_S):
        if await redis.call(redis.client.exists(f"{redis.prefix}pulse")):
            return
        await asyncio.sleep(0.1)
    where = "TURNSTREAM_REDIS_URL and TURNSTREAM_REDIS_PREFIX"
    yield "FAIL", f"None asks this Redis for turns. Read their logs, and compare their {where}."


async def _queues(backend: Backend) -> AsyncIterator[Finding]:
    known = await backend.db.run(workers.known)
    served = {agent for worker in known if worker.is_up for agent in worker.agents}
    for agent, depth in (await scrape.queue_depths(backend)).items():
        if agent in served:
            yield "ok", f"{agent}: {depth} waiting"
        else:
            yield "FAIL" if depth else "warn", f"{agent}: {depth} waiting; no live worker has it"


async def _webhooks(backend: Backend) -> AsyncIterator[Finding]:
    yield "ok", f"{await backend.db.run(outbox.count)} not yet delivered"
