"""`make check-versions`: turns at both ends of the ranges that pyproject.toml allows.

Each end is installed for the oldest and for the newest Python. Only turnstream's own processes run
in those environments, so the tests' packages do not raise any version.
"""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import jwt
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.harness import cluster
from tests.harness.checks import contents, refusal, settled
from tests.harness.client import Client, parts_of
from tests.harness.cluster import Cluster, Replica, environment
from tests.harness.processes import eventually
from tests.harness.provider import Provider, call, say

pytestmark = pytest.mark.timeout(900)
ROOT = Path(__file__).parents[2]
PYTHONS = {"oldest": "3.11", "newest": os.environ.get("NEWEST_PYTHON")}
EVERY_EXTRA = ("langgraph", "mcp", "otel", "pydantic-ai", "s3")
TROUBLE = re.compile(r"Traceback|/(shared|api|worker|cli)/turnstream\S+:\d+: \w+Warning")
"""An exception, or a warning about a line of ours."""
SECRET = "s" * 32
AGENTS = """
from turnstream import ModelAgent

def add(a: int, b: int) -> int:
    "Adds two numbers."
    return a + b

assistant = ModelAgent("assistant", tools=[add])
"""


def uv(*words, **env):
    command = [sys.executable, "-m", "uv", "--quiet", "--no-python-downloads", *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=os.environ | env)
    assert result.returncode == 0, result.stderr
    return result.stdout


def check_floors(installed, extras):
    """A floor that cannot be installed is never tested, so it has to be raised."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [line for extra in extras for line in project["optional-dependencies"][extra]]
    if extras != EVERY_EXTRA:  # some of those raise the core's versions
        lines += project["dependencies"]
    for wanted in map(Requirement, lines):
        [floor] = [Version(bound.version) for bound in wanted.specifier if bound.operator == ">="]
        assert Version(installed[wanted.name]) == floor, wanted


@pytest.fixture(params=PYTHONS)
def python(request):
    return PYTHONS[request.param] or pytest.skip("NEWEST_PYTHON does not name an interpreter")


@pytest.fixture(params=["lowest-direct", "highest"])
def install(request, python, tmp_path, monkeypatch):
    """`install(*extras)` makes an environment for all later processes, and returns its Python."""
    venv = tmp_path / "venv"

    def install(*extras):
        uv("venv", "--python", python, venv)
        # A release from before a Python has no wheel for it, and seldom compiles on it.
        options = ["--python", venv, "--resolution", request.param, "--only-binary", ":all:"]
        # With no npm on the path, the page is not compiled for each environment.
        uv("pip", "install", *options, "--editable", f".[{','.join(extras)}]", PATH="")
        frozen = uv("pip", "freeze", "--python", venv, "--exclude-editable").split()
        print(*frozen)
        if (python, request.param) == (PYTHONS["oldest"], "lowest-direct"):
            check_floors(dict(line.split("==") for line in frozen), extras)
        interpreter = venv / "bin" / "python"
        monkeypatch.setattr(cluster, "TURNSTREAM", [interpreter, "-m", "turnstream_cli"])
        return interpreter

    yield install
    shutil.rmtree(venv, ignore_errors=True)


@pytest.fixture
async def provider():
    async with Provider() as provider:
        yield provider


@pytest.fixture
async def fleet(tmp_path, redis_server, database_url, provider, monkeypatch):
    """A cluster with an empty database. None of its processes may log trouble."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONWARNINGS", "default::DeprecationWarning")
    (tmp_path / "adder.py").write_text(AGENTS)
    model = {"agents": "adder.py", "model": "m", "openai_base_url": provider.url}
    fleet = Cluster(tmp_path, redis_server, database_url, jwt_secret=SECRET, **model)
    try:
        yield fleet
    finally:
        await fleet.close()
        for process in fleet.processes:
            print(f"--- {process.log.name}\n{process.output[-4000:]}")
    for process in fleet.processes:
        assert not TROUBLE.search(process.output)


def run(fleet, *words):
    command, env = [*cluster.TURNSTREAM, *words], environment(**fleet.settings)
    result = subprocess.run(command, capture_output=True, text=True, cwd=fleet.folder, env=env)
    assert result.returncode == 0 and not TROUBLE.search(result.stderr), result
    return result.stdout


async def serve(fleet, name, command, **settings):
    env = environment(**fleet.settings | settings)
    server = Replica(command, fleet.folder / f"{name}.log", env=env, cwd=fleet.folder)
    fleet.processes.append(server)
    return await server.start()


async def adds(client, agent, **body):
    """The agent calls a tool and answers. Returns the conversation's id."""
    stream = await client.start("2 + 3?", agentId=agent, **body)
    assert (await stream.finish())["stopReason"] == "end_turn"
    [tool] = [part for part in parts_of(stream.frames) if part["type"] == "tool"]
    assert (tool["preview"], stream.text) == ("5", "Five.")
    await settled(client, stream.turn_id, stream.frames)
    return stream.session_id


async def converses(client, provider):
    """A model calls a tool and answers, and its next turn is stopped."""
    provider.script(call("add", a=2, b=3), say("Fi", "ve."), say("So far", asyncio.Event()))
    session = await adds(client, "assistant")
    stream = await client.start(sessionId=session)
    await stream.until("text")
    await client.stop(stream.turn_id)
    assert (await stream.finish())["stopReason"] == "aborted"
    assert (await contents(client, session))[-1] == "So far [stopped]"
    assert "/turn" in (await client.json("GET", "/openapi.json"))["paths"]


async def test_a_model_turn_runs_on_a_fleet_a_host_and_dev(install, fleet, provider, receiver):
    # Without the other extras, which need a newer pydantic.
    python = install("otel")
    run(fleet, "migrate")
    traced = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    processes = await asyncio.gather(fleet.api(env=traced), fleet.worker(env=traced))
    client = fleet.client(processes[0])
    token = jwt.encode({"sub": "ada", "exp": time.time() + 900}, SECRET)
    client.headers["authorization"] = f"Bearer {token}"

    await converses(client, provider)

    stock = [python, "-m", "uvicorn", "--app-dir", Path(__file__).parent, "version_host:app"]
    host = await serve(fleet, "host", stock)
    async with Client(f"{host.url}/chat", None) as client:
        assert refusal(await client.get("/api/agents")) == (403, "forbidden")
        client.headers["x-user"] = "bob"
        await converses(client, provider)

    assert "assistant" in run(fleet, "status")
    assert "Five." in run(fleet, "export", "ada")
    assert await asyncio.gather(*(process.terminate() for process in processes)) == [0, 0]
    assert b"execute_tool add" in b"".join(request.body for request in receiver.received)

    command = [*cluster.TURNSTREAM, "dev", "--reload"]
    dev = await serve(fleet, "dev", command, redis_url=None, database_url=None)
    await eventually(lambda: dev.printed("curl "), 60)
    async with Client(dev.url, None) as client:
        await converses(client, provider)


async def test_each_extra_runs_a_turn(install, fleet, provider):
    install(*EVERY_EXTRA)
    run(fleet, "migrate")
    agents = Path(__file__).with_name("version_agents.py")
    replica, _ = await asyncio.gather(fleet.api(), fleet.worker(agents=agents))
    client = fleet.client(replica)
    client.timeout = 120
    provider.script(call("math_add", a=2, b=3), say("Five."))

    for agent in ("mcp", "langgraph", "pydantic-ai"):
        await adds(client, agent)
