"""The Redis user that the manual describes, and users with less."""

import asyncio
import re
from pathlib import Path

import pytest

from turnstream.redis.client import Redis
from turnstream.settings import Settings
from turnstream_cli import redis_rights

ROOT = Path(__file__).parents[3]
[RULES] = re.findall(
    r"^ACL SETUSER turnstream (.*)$", (ROOT / "docs/deployment.md").read_text(), re.M
)


def user_url(server, rules):
    server.call("ACL", "SETUSER", "turnstream", "reset", *rules.split())
    return server.url.replace("://", "://turnstream:PASSWORD@")


async def test_the_documented_user_streams_resumes_and_stops_with_nothing_denied(cluster, command):
    cluster.settings["redis_url"] = user_url(cluster.redis, RULES) + "/1"
    api, worker = await asyncio.gather(cluster.api(), cluster.worker())

    smoke = await command("smoke", api.url, "--key", "ada-key")
    status = await command("status", **cluster.settings)
    erase = await command("erase", "ada", "--yes", **cluster.settings)

    assert [run.returncode for run in (smoke, status, erase)] == [0] * 3, (smoke, status, erase)
    assert cluster.redis.call("ACL", "LOG") == []
    assert "ERROR" not in api.output + worker.output


async def test_status_names_what_a_user_with_only_the_prefix_lacks(cluster, command):
    url = user_url(cluster.redis, "on >PASSWORD ~turnstream:* +@all")

    status = await command("status", **cluster.settings | {"redis_url": url})

    assert status.returncode == 1
    assert "rules: ~arq:job:* ~arq:retry:* &turnstream:*\n" in status.stdout


@pytest.mark.parametrize(
    "command", [None, "xadd", "evalsha", "eval", "publish", "subscribe", "multi", "blpop"]
)
async def test_a_single_lacking_command_is_named_and_nothing_is_left(redis_server, command):
    url = user_url(redis_server, f"{RULES} -{command}" if command else RULES)
    redis = Redis(Settings(redis_url=url))
    try:
        assert await redis_rights.lacking(redis) == ([f"+{command}"] if command else [])
    finally:
        await redis.close()
    assert redis_server.call("KEYS", "turnstream:*") == []


def test_status_tries_every_command_that_a_script_sends():
    scripts = "".join(path.read_text() for path in (ROOT / "shared/turnstream").rglob("*.lua"))
    sent = set(re.findall(r'\b(?:p?call|try)\(\s*"([A-Z]+)"', scripts))

    assert sent - {command.split()[0] for command in redis_rights.COMMANDS} == {"PUBLISH"}
