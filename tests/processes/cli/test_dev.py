"""`turnstream dev`: reloading, a database in use, and a wrong model name or URL."""

import asyncio
import contextlib
import sqlite3

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site

from tests.harness.client import Client, text_of
from tests.harness.cluster import TURNSTREAM, Replica, environment
from tests.harness.processes import eventually, free_port, listens
from turnstream.settings import Settings
from turnstream_cli.probe import doubt_about_model

AGENT = "import os, turnstream\n@turnstream.agent\nasync def mine(turn):\n    yield {}\n"


@pytest.fixture
def dev(tmp_path):
    started = []

    async def start(*flags, wait=True, **settings):
        command, log = [*TURNSTREAM, "dev", *flags], tmp_path / f"log-{len(started)}"
        started.append(Replica(command, log, env=environment(**settings), cwd=tmp_path))
        return await started[-1].start() if wait else started[-1].spawn()

    yield start
    for process in started:
        process.kill()
        print(process.output)


async def ask(server):
    async with Client(server.url, None) as client:
        return (await client.post("/turn", json={"prompt": "Hi"})).json()


async def test_reload_serves_each_edit_and_outlives_a_broken_one(dev, tmp_path):
    async def ready(times):
        await eventually(lambda: server.output.count("turnstream is at") == times, 60)

    file = tmp_path / "mine.py"
    file.write_text(AGENT.format("'old'"))
    (tmp_path / ".env").write_text("WORD=first")
    server = await dev("--reload", "--agents", "mine.py")
    await ready(1)
    assert (await ask(server))["response"] == "old"

    file.write_text(AGENT.format("("))
    await eventually(lambda: server.printed("starts again when a file changes"), 60)
    assert "mine.py:4: SyntaxError" in server.output

    file.write_text(AGENT.format("os.environ['WORD']"))
    (tmp_path / ".env").write_text("WORD=second")
    await ready(2)
    assert (await ask(server))["response"] == "second"

    (child,) = psutil.Process(server.pid).children()
    assert await server.terminate() == 0
    assert not child.is_running()
    assert not listens(server.port)


async def test_an_exceptions_text_is_shown(dev, tmp_path):
    (tmp_path / "mine.py").write_text(AGENT.format("{}[turn.prompt]"))
    server = await dev("--agents", "mine.py")

    await ask(server)

    assert "KeyError: 'Hi'" in server.output


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_a_database_in_use_is_refused_until_its_user_is_killed(dev, database, request):
    url = None
    if database == "postgresql":
        url = await asyncio.to_thread(request.getfixturevalue, "database_url")
    first = await dev(database_url=url)
    await ask(first)

    second = await dev(database_url=url, wait=False)
    await eventually(lambda: not second.alive or second.is_ready(), 60)

    assert second.popen.poll() == 1
    assert "TURNSTREAM_REDIS_URL" in second.output.splitlines()[-1]
    first.kill()
    assert (await ask(await second.start()))["response"] == "Hi"


async def test_a_wrong_url_is_named_at_the_start_and_in_the_turn(dev, provider):
    url = provider.url.removesuffix("/v1")
    server = await dev("--model", "m", "--base-url", url)

    await eventually(lambda: server.printed(f"{url} lists no models. Check --base-url"))
    assert "OPENAI_BASE_URL" in (await ask(server))["errorMessage"]


@pytest.mark.parametrize(
    ("model", "key", "doubt"),
    [
        ("llama3.2", "k", None),
        ("llama3.2:latest", "k", None),
        ("llama3", "k", "does not list the model 'llama3'. The nearest it has: 'llama3.2', 'phi'."),
        ("phi", None, "wants a valid OPENAI_API_KEY. For a local model, pass --base-url."),
    ],
)
async def test_the_model_is_looked_up_in_the_endpoints_list(model, key, doubt):
    async def models(request):
        listed = {"data": [{"id": "phi"}, {"id": "llama3.2:latest"}]}
        return web.json_response(listed, status=200 if "authorization" in request.headers else 401)

    app = web.Application()
    app.router.add_get("/v1/models", models)
    async with Site(app) as site:
        url = str(site.make_url("/v1"))
        settings = Settings(model=model, openai_base_url=url, openai_api_key=key)

        assert await doubt_about_model(settings) == (doubt and f"{url} {doubt}")


async def test_an_endpoint_that_is_down_is_named_without_its_secrets():
    url = f"http://127.0.0.1:{free_port()}/v1"

    doubt = await doubt_about_model(Settings(model="m", openai_base_url=f"{url}?key=secret"))

    assert doubt.startswith(f"Nothing answers at {url}. ")


async def test_an_agent_of_an_earlier_start_is_not_offered(dev, tmp_path):
    (tmp_path / "mine.py").write_text(AGENT.format("'old'"))
    (await dev("--agents", "mine.py")).kill()

    async with Client((await dev()).url, None) as client:
        refusal = await client.post("/turn", json={"prompt": "Hi", "agentId": "mine"})

    assert refusal.json()["error"] == "agent_not_found"


async def test_no_client_can_choose_the_bare_model_beside_an_agent_file(dev, tmp_path):
    (tmp_path / "mine.py").write_text(AGENT.format("'mine'"))
    nowhere = f"http://127.0.0.1:{free_port()}/v1"
    server = await dev("--agents", "mine.py", "--model", "m", "--base-url", nowhere)

    async with Client(server.url, None) as client:
        refusal = await client.post("/turn", json={"prompt": "Hi", "agentId": "model"})
        listed = await client.get("/api/agents")

    assert (refusal.status_code, refusal.json()["error"]) == (404, "agent_not_found")
    assert '"mine"' in listed.text and '"model"' not in listed.text


async def test_a_kill_keeps_the_text_that_was_streamed_before_the_last_save(dev, tmp_path):
    def saved():
        with contextlib.closing(sqlite3.connect(tmp_path / "turnstream.db")) as db:
            return db.execute("SELECT count(*) FROM turnstream_steps").fetchone() == (1,)

    (tmp_path / "mine.py").write_text(
        "import asyncio\n" + AGENT.format("'Shown'\n    await asyncio.Future()")
    )
    server = await dev("--agents", "mine.py")
    async with Client(server.url, None) as client:
        stream = await client.start()
        await stream.until("text")
        await eventually(saved)
        server.kill()

    async with Client((await dev("--agents", "mine.py")).url, None) as client:
        resumed = await client.follow(stream.turn_id, stream.cursor)
        assert (await resumed.finish())["stopReason"] == "interrupted"
        assert (await client.message(stream.turn_id))["content"] == "Shown"
        assert text_of(stream.frames + resumed.frames) == "Shown"
