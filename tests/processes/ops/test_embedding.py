import asyncio
import signal
import sys
from pathlib import Path
from typing import Annotated

import httpx
import pytest
import uvicorn
from fastapi import Depends, FastAPI, Header, Request, Response
from msgspec.structs import replace

from tests.harness.client import SSE, Client, text_of
from tests.harness.cluster import Replica, environment
from tests.harness.local import Local
from tests.harness.processes import eventually, free_port
from tests.harness.raw import Connections, head
from turnstream.errors import SetupError
from turnstream_api.embed import Identity, Refusal, Turnstream

EXAMPLE = Path(__file__).parents[3] / "examples" / "host_app"
ADA = {"x-user": "ada"}


@pytest.fixture
async def stack(redis_server, postgres, scripted):
    async with Local(redis_server.url, postgres.new_database()) as local:
        await local.worker(scripted)
        yield local


async def serve(stack, app, prefix):
    """Run a host app under uvicorn. Returns a client of what is under the prefix."""
    server = uvicorn.Server(uvicorn.Config(app, port=free_port(), log_config=None, ws="none"))
    serving = asyncio.create_task(server.serve())
    stack.push_async_callback(asyncio.wait_for, serving, 20)
    stack.callback(setattr, server, "should_exit", True)
    await eventually(lambda: server.started)
    client = Client(f"http://127.0.0.1:{server.config.port}{prefix}", None)
    stack.push_async_callback(client.aclose)
    return client


async def test_the_example_host_streams_resumes_and_shuts_down_with_viewers_attached(cluster):
    pytest.importorskip("itsdangerous")
    env = environment(**cluster.settings | {"api_keys": None})
    env |= {"HOST_PASSWORD": "pw", "HOST_SESSION_SECRET": "secret"}
    stock = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLE, "app:app"]
    host = Replica(stock, cluster.folder / "host.log", env=env, cwd=cluster.folder)
    cluster.processes.append(host)
    await asyncio.gather(host.start(), cluster.worker(agents=EXAMPLE / "agents.py"))
    ada, bob = cluster.client(host, None), cluster.client(host, None)

    assert (await ada.post("/chat/turn", json={"prompt": "hi"})).status_code == 401
    await ada.post("/login", json={"name": "ada", "password": "pw"})
    await bob.post("/login", json={"name": "bob", "password": "pw"})
    started = await ada.json("POST", "/orders/7/explain")
    explained = await ada.open("GET", started["stream"])
    await explained.finish()
    assert explained.text == "Hello ada, on the pro plan. You asked: Where is order 7?"
    assert (await bob.get(started["stream"])).status_code == 404
    foreign = {"origin": "https://elsewhere.example", "sec-fetch-site": "cross-site"}
    assert (await ada.post("/chat/turn", json={"prompt": "hi"}, headers=foreign)).status_code == 403

    # Echo would take over eight minutes, so the host cannot have waited for the turn.
    prompt = " ".join(f"w{number}" for number in range(10_000))
    stream = await ada.open("POST", "/chat/turn", json={"prompt": prompt, "agentId": "echo"})
    address, frames = stream.response.headers["location"], []
    for number in (signal.SIGTERM, signal.SIGINT):
        await stream.until("text", 3)
        viewers = [stream, await ada.open("GET", address)]
        await host.terminate(20, number)
        for viewer in viewers:
            with pytest.raises(httpx.TransportError):
                await viewer.finish()
        frames += stream.frames
        await host.start()
        stream = await ada.open("GET", address, cursor=stream.cursor)

    await stream.until("text")
    message = await ada.json("POST", f"{address}/stop")
    await stream.finish()
    assert message["parts"] == [{"type": "text", "text": text_of(frames + stream.frames)}]
    assert "ERROR" not in host.output
    assert host.output.count("Application shutdown complete") == 2


async def test_a_hosts_dependency_runs_as_its_own_and_lets_go_before_the_stream(stack, scripted):
    app, held = FastAPI(), []
    app.state.tenant = "acme"

    class Banned(Exception):
        pass

    async def session():
        held.append(True)
        try:
            yield
        finally:
            held.pop()

    def plan():
        return "free"

    def identify(
        request: Request,
        _: Annotated[None, Depends(session)],
        plan: Annotated[str, Depends(plan)],
        x_user: Annotated[str | None, Header()] = None,
    ):
        if x_user == "eve":
            raise Banned
        return x_user and Identity(x_user, {"tenant": request.app.state.tenant, "plan": plan})

    Turnstream(stack.settings).mount(app, "v1/assistant/", identify=identify)
    app.dependency_overrides[plan] = lambda: "pro"
    app.add_exception_handler(Banned, lambda *_: Response(status_code=451))
    client = await serve(stack, app, "/v1/assistant")

    stream = await client.start(headers=ADA, context={"tenant": "forged"})
    run = await scripted.next_run()

    assert held == []
    assert (run.turn.owner, run.turn.claims) == ("ada", {"tenant": "acme", "plan": "pro"})
    assert stream.response.headers["location"] == f"/v1/assistant/turn/{stream.turn_id}"
    assert (await client.get("/api/conversations")).status_code == 401
    assert (await client.get("/api/conversations", headers={"x-user": "eve"})).status_code == 451
    assert held == []
    run.finish("Hi")
    assert (await stream.finish())["type"] == "done"


@pytest.mark.parametrize("buffers", [False, True])
async def test_a_hosts_middleware_cannot_make_a_cut_stream_look_finished(stack, scripted, buffers):
    app, chat, read = FastAPI(), Turnstream(stack.settings), asyncio.Queue()
    chat.mount(app, "/chat", identify=lambda: Identity("ada"))

    @app.middleware("http")
    async def wrap(request, call_next):
        response = await call_next(request)

        async def chunks(body):
            async for chunk in body:
                read.put_nowait(chunk)
                yield chunk

        response.body_iterator = chunks(response.body_iterator)
        if buffers:
            return Response(b"".join([chunk async for chunk in response.body_iterator]))
        return response

    client = await serve(stack, app, "/chat")
    whole = await client.post("/turn", json={"prompt": "Hi", "agentId": "echo"}, headers=SSE)
    assert "event: done" in whole.text
    cut = asyncio.create_task(client.post("/turn", json={"prompt": "Hi"}, headers=SSE))
    (await scripted.next_run()).say("Half")
    while b"Half" not in await read.get():
        pass

    chat._replica.drain()

    with pytest.raises(httpx.TransportError):
        await cut


async def test_a_stalled_body_has_its_deadline_behind_a_hosts_middleware(stack):
    app, chat = FastAPI(), Turnstream(replace(stack.settings, receive_timeout_s=0.3))
    chat.mount(app, "/", identify=lambda: Identity("ada"))
    app.middleware("http")(lambda request, call_next: call_next(request))
    client = await serve(stack, app, "")

    async with Connections() as connections:
        raw = await connections.open(client.base_url, head("POST", "/turn", content_length=9))
        assert await raw.answer() == (408, "request_timeout")
        assert await raw.rest() == b""


async def test_a_login_that_returns_something_else_lets_no_one_in(stack):
    app = FastAPI()
    Turnstream(stack.settings).mount(app, "/", identify=lambda: {"error": "who?"})
    client = await serve(stack, app, "")

    assert (await client.get("/api/conversations")).status_code == 500


async def test_an_empty_idempotency_key_counts_as_none(stack):
    async with Turnstream(stack.settings).running() as chat:
        turns = [await chat.start_turn("ada", "Hi", idempotency_key="") for _ in range(2)]
    assert turns[0].id != turns[1].id


async def test_server_code_starts_awaits_stops_exports_and_erases_without_http(stack, scripted):
    async with Turnstream(stack.settings).running() as chat:
        submission = {"context": {"order": 7}, "idempotency_key": "job-1"}
        turn = await chat.start_turn(Identity("ada", {"plan": "pro"}), "Sum\0 up", **submission)
        run = await scripted.next_run()
        assert (run.turn.context, run.turn.claims) == ({"order": 7}, {"plan": "pro"})
        assert (await chat.start_turn("ada", "Sum\0 up", **submission)).id == turn.id
        run.finish("Done.")
        assert (await chat.wait("ada", turn.id)).content == "Done."

        second = await chat.start_turn("ada", "More", conversation_id=turn.conversation_id)
        assert (await chat.stop("ada", second.id)).status == "stopped"
        for code, refused in {
            "idempotency_conflict": chat.start_turn("ada", "Other", **submission),
            "prompt_required": chat.start_turn("ada", " "),
            "body_too_large": chat.start_turn("ada", "a", context={"a": [0] * 500_000}),
            "invalid_json": chat.start_turn("ada", "a", context={"a": 10**1000}),
            "turn_not_found": chat.wait("bob", turn.id),
        }.items():
            with pytest.raises(Refusal) as caught:
                await refused
            assert caught.value.code == code

        assert len([record async for record in chat.export("ada")]) == 5
        assert await chat.erase("ada") == 1


async def test_an_old_redis_stops_the_start(stack, monkeypatch):
    async def info(*_):
        return {"redis_version": "6.2.16"}

    monkeypatch.setattr("redis.asyncio.Redis.info", info)

    with pytest.raises(SetupError, match=r"Redis 7\.0 or newer"):
        async with Turnstream(stack.settings).running():
            pass


async def test_its_tables_and_keys_stay_out_of_a_hosts_way(stack, scripted, postgres):
    async with Turnstream(stack.settings).running() as chat:
        turn = await chat.start_turn("ada", "hi")
        await scripted.next_run()
        keys = [key.decode() for key in await stack.backend.redis.client.keys()]
        await chat.stop("ada", turn.id)

    query = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"
    names = postgres.sql(query, stack.settings.database_url).split()
    assert names and all(name.startswith("turnstream_") for name in names)
    assert keys
    assert all(k.startswith(stack.settings.redis_prefix) or k.endswith(turn.id) for k in keys)


async def test_a_host_may_run_its_lifespan_by_hand(stack):
    """As a host's own tests do, and as a parent app does for one that is mounted in it."""
    app = FastAPI()
    Turnstream(stack.settings).mount(app, "/chat", identify=lambda: Identity("ada"))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://host")

    async with app.router.lifespan_context(app), client:
        response = await client.post("/chat/turn", json={"prompt": "hi", "agentId": "echo"})

    assert response.json()["response"] == "hi"
