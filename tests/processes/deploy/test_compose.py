"""compose.yaml as Compose reads it, and its commands as processes. No container is started."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.harness.client import API_KEYS, Client
from tests.harness.cluster import TURNSTREAM, environment
from tests.harness.nginx import SHIPPED, Nginx
from tests.harness.processes import Process, eventually, free_port
from tests.harness.services import Postgres, RedisServer

ROOT = Path(__file__).parents[3]
PASSWORD = "a/p@ss:word#1"


@pytest.fixture
def read_compose(need, tmp_path):
    compose = need("docker-compose")
    shutil.copy(ROOT / "compose.yaml", tmp_path)

    def read(env_file):
        (tmp_path / ".env").write_text(env_file)
        command = [compose, "config", "--format", "json"]
        return subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)

    return read


@pytest.fixture
def services(read_compose):
    result = read_compose(f"POSTGRES_PASSWORD='{PASSWORD}'\nTURNSTREAM_API_KEYS={API_KEYS}\n")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


def test_there_is_no_default_password(read_compose):
    result = read_compose("")
    assert result.returncode != 0
    assert "POSTGRES_PASSWORD" in result.stderr


def test_only_the_proxy_is_published_and_only_on_loopback(services):
    ports = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert list(ports) == ["nginx"]
    assert [port["host_ip"] for port in ports["nginx"]] == ["127.0.0.1"]


def test_every_lasting_service_has_a_health_check(services):
    assert [name for name in services if "healthcheck" not in services[name]] == ["migrate"]


def test_the_image_copies_only_what_exists_and_is_let_into_the_build():
    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"]
    lines = [line.split() for line in (ROOT / "Dockerfile").read_text().splitlines()]
    copies = [words[1:-1] for words in lines if words[:1] == ["COPY"] and words[1][:2] != "--"]
    assert copies
    for source in (Path(word) for words in copies for word in words):
        assert (ROOT / source).exists()
        assert source.parts[0] in allowed


def test_nginx_accepts_the_two_shipped_files_together(need, tmp_path):
    need("nginx")
    main = (SHIPPED.parent / "nginx-main.conf").read_text()
    nginx = Nginx.shipped(tmp_path, free_port(), free_port())
    config = Path(nginx.command[nginx.command.index("-c") + 1])
    http = config.read_text().partition("http {")[2].rpartition("}")[0]
    config.write_text("pid nginx.pid;" + main.replace("include /etc/nginx/conf.d/*.conf;", http))
    result = subprocess.run([*nginx.command, "-t"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


class Stack:
    """The services, with loopback and free ports in place of each container's own address."""

    def __init__(self, services, folder):
        self.services, self.folder = services, folder
        self.addresses, self.processes = {}, []

    def _local(self, text, port):
        ports = {"0.0.0.0": "127.0.0.1", "8000": str(port), "9100": str(port)}
        if text in ports:
            return ports[text]
        text = text.replace(":8000/", f":{port}/").replace(":9100/", f":{port}/")
        for name, address in self.addresses.items():
            text = text.replace(name, address)
        return text

    def spawn(self, name):
        service, port = self.services[name], free_port()
        assert service["command"][0] == "turnstream"
        command = TURNSTREAM + [self._local(word, port) for word in service["command"][1:]]
        env = environment() | {k: self._local(v, port) for k, v in service["environment"].items()}
        process = Process(command, self.folder / f"{name}-{port}.log", env=env, cwd=self.folder)
        process.port, process.service = port, service
        self.processes.append(process.spawn())
        return process

    def is_healthy(self, process):
        assert process.alive, process.output
        kind, program, *words = process.service["healthcheck"]["test"]
        assert (kind, program) == ("CMD", "python")
        command = [sys.executable, *(self._local(word, process.port) for word in words)]
        return subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture
async def stack(need, services, tmp_path):
    for name in "nginx", "redis-server", "initdb":
        need(name)
    stack = Stack(services, tmp_path)
    rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
    postgres, redis = Postgres(), RedisServer(tmp_path, *services["redis"]["command"][1:])
    try:
        (postgres.folder / "data" / "pg_hba.conf").write_text(rules)
        await postgres.start()
        await redis.start()
        account = services["postgres"]["environment"]
        user, password = account["POSTGRES_USER"], account["POSTGRES_PASSWORD"]
        postgres.sql(f"CREATE ROLE {user} LOGIN PASSWORD '{password}'")
        postgres.sql(f"CREATE DATABASE {user} OWNER {user}")
        assert redis.call("INFO")["aof_enabled"]
        stack.addresses["redis:6379"] = f"127.0.0.1:{redis.port}"
        stack.addresses["postgres:5432"] = f"127.0.0.1:{postgres.port}"
        yield stack
    finally:
        for process in [*stack.processes, redis]:
            process.kill()
        postgres.remove()


async def test_the_stack_comes_up_healthy_and_outlives_a_replica(stack, tmp_path):
    migration = stack.spawn("migrate")
    assert migration.popen.wait(60) == 0, migration.output
    replicas = [stack.spawn("api-1"), stack.spawn("api-2")]
    workers = [stack.spawn("worker") for _ in range(stack.services["worker"]["deploy"]["replicas"])]
    for process in replicas + workers:
        await eventually(lambda process=process: stack.is_healthy(process), 60)
    nginx = Nginx.shipped(tmp_path, *(replica.port for replica in replicas))
    stack.processes.append(nginx)
    await nginx.start()

    prompt = " ".join(f"word{number}" for number in range(120))
    async with Client(nginx.url) as client:
        # Whichever replica is killed, it has one of the two.
        streams = [await client.start(prompt), await client.start(prompt)]
        for stream in streams:
            await stream.until("text")
        replicas[0].kill()
        cut = 0
        for stream in streams:
            try:
                await stream.finish()
            except httpx.TransportError:
                cut += 1
                rest = await client.follow(stream.turn_id, stream.cursor)
                await rest.finish()
                stream.frames += rest.frames
            assert stream.text == (await client.message(stream.turn_id))["content"] == prompt
        assert cut == 1
