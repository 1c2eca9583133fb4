import pytest

from tests.harness.client import KEYS
from tests.harness.local import Local
from tests.harness.nginx import Nginx
from tests.harness.processes import free_port

PROXY = "server {{ listen LISTEN; location / {{ proxy_pass {url}; {0} }} }}"
# nginx passes on each chunk of a response as it comes, unless it compresses them.
BUFFERS = "proxy_ignore_headers X-Accel-Buffering; gzip on; gzip_types text/event-stream;"


@pytest.fixture
async def stack(redis_server, postgres):
    async with Local(redis_server.url, postgres.new_database()) as local:
        await local.start(service_key="service-key")
        yield local


@pytest.fixture
def smoke_through(need, stack, command):
    need("nginx")

    async def smoke(nginx):
        stack.callback(nginx.kill)
        await nginx.start()
        return await command("smoke", nginx.url, "--key", KEYS["ada"])

    return smoke


async def test_smoke_passes_through_the_shipped_nginx_config(stack, smoke_through, tmp_path):
    first = stack.url
    client = await stack.api()
    ports = [url.rpartition(":")[2] for url in (first, stack.url)]

    result = await smoke_through(Nginx.shipped(tmp_path, *ports))

    checks = ["stream", "session", "follow-up", "resume", "stop"]
    assert [line.split()[:2] for line in result.stdout.splitlines()] == [["ok", c] for c in checks]
    assert (result.returncode, result.stderr) == (0, "")
    assert (await client.json("GET", "/api/conversations"))["items"] == []


@pytest.mark.parametrize(
    ("directive", "check", "clue"),
    [
        (BUFFERS, "stream", "Turn off response buffering"),
        ("proxy_set_header Last-Event-ID '';", "resume", "pass on the Last-Event-ID header"),
    ],
)
async def test_smoke_names_what_a_proxy_does_wrong(
    stack, smoke_through, tmp_path, directive, check, clue
):
    result = await smoke_through(Nginx(tmp_path, PROXY.format(directive, url=stack.url)))

    last = result.stdout.splitlines()[-1]
    assert last.split()[:2] == ["FAIL", check]
    assert clue in last
    assert result.returncode == 1


async def test_smoke_names_a_wrong_key_or_address_and_takes_headers(stack, command):
    keyless = await command("smoke", stack.url)
    nowhere = await command("smoke", f"127.0.0.1:{free_port()}")
    owner = ("-H", "X-Turnstream-Owner: smoke")
    trusted = await command("smoke", f"{stack.url}/", "--key", "service-key", *owner)

    assert "--key" in keyless.stdout and keyless.returncode == 1
    assert "is not available" in nowhere.stdout and nowhere.returncode == 1
    assert trusted.returncode == 0, trusted
