"""The memory that files take in real processes. Run with `-s` to see each one's peak."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.harness.capped import peak_bytes
from tests.harness.files import MIB, data_url, noise, upload
from tests.harness.provider import DONE, delta
from tests.harness.raw import Connections, head

MB = 10**6
AGENTS = {
    "model": "from turnstream import ModelAgent\na = ModelAgent('a', model='m')",
    "pydantic_ai": """
from pydantic_ai import Agent
from turnstream.adapters.pydantic_ai import PydanticAIAgent
a = PydanticAIAgent("a", Agent("openai-chat:m"))
""",
    "langchain_openai": """
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from turnstream.adapters.langgraph import LangGraphAgent
a = LangGraphAgent("a", create_agent(ChatOpenAI(model="m")))
""",
}


@pytest.fixture
async def model_url():
    """A model that keeps nothing, and answers with the size of its request."""

    async def answer(request):
        size = sum([len(data) async for data in request.content.iter_any()])
        chunk = json.dumps(delta("stop", role="assistant", content=str(size)))
        body = f"data: {chunk}\n\n".encode() + DONE
        return web.Response(body=body, content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    await runner.cleanup()


@pytest.fixture
async def stage(request, capped, model_url, tmp_path):
    if request.param != "model":
        pytest.importorskip(request.param)
    (agents := tmp_path / "agents.py").write_text(AGENTS[request.param])
    return await capped.open(agents=agents, openai_base_url=model_url, openai_api_key="x")


def peaks_mb(stage):
    peaks = [peak_bytes(process) // MB for process in (stage.api, *stage.workers)]
    print(f"\nreplica {peaks[0]} MB, worker {peaks[1]} MB")
    return peaks


async def ask(client, files, session=None):
    """The size of the model's request, and the conversation."""
    body = {"prompt": "Look", "files": files, "sessionId": session}
    answer = await client.json("POST", "/turn", json=body, timeout=100)
    return int(answer["response"]), answer["sessionId"]


@pytest.mark.parametrize("stage", AGENTS, indirect=True)
async def test_a_chat_with_60_photos_takes_no_process_past_300_mb(stage):
    client, session = stage.client, None
    photos = await asyncio.gather(*(upload(client, noise(4 * MB, n)) for n in range(57)))
    photos += [{"mediaType": "image/png", "url": data_url(noise(4 * MB, -n))} for n in (97, 98, 99)]

    for start in range(0, 60, 3):
        size, session = await ask(client, photos[start : start + 3], session)
    page = await client.get(f"/api/conversations/{session}/messages")
    files = [p for m in page.json()["items"] for p in m["parts"] if p["type"] == "file"]
    shown = await asyncio.gather(*(client.get(file["url"]) for file in files))

    assert [len(response.content) for response in shown] == [4 * MB] * 60
    assert len(page.content) < 50_000
    assert size // (4 * MB * 4 // 3) in (3, 4)
    assert max(peaks_mb(stage)) < 300


@pytest.mark.parametrize("stage", ["model", "langchain_openai"], indirect=True)
async def test_prompts_with_the_largest_files_kill_no_worker(stage):
    ada, bob = stage.client, stage.cluster.client(stage.api, "bob")
    scan = bytes(100 * MIB)
    text = "😀".encode() + scan[4:].replace(b"\0", b"x")
    largest_for_a_framework = scan[: 32 * MIB]

    for data, media_type in [
        (scan, "application/pdf"),
        (largest_for_a_framework, "application/pdf"),
        (text, "text/plain"),
    ]:
        files = await asyncio.gather(*(upload(client, data, media_type) for client in (ada, bob)))
        await asyncio.gather(ask(ada, files[:1]), ask(bob, files[1:]))

    assert peaks_mb(stage)[0] < 200
    await stage.bystander.goes_on()


async def test_slow_senders_and_readers_hold_little(capped):
    await capped.open()
    path = f"/api/files/{(await upload(capped.client, noise(8 * MIB)))['id']}"
    almost_a_piece = head("POST", "/api/files", content_length=2 * MIB) + bytes(MIB - 1)

    async with Connections() as connections:
        for request in [head("GET", path)] * 400 + [almost_a_piece] * 400:
            await connections.open(capped.api.url, request)
        await capped.bystander.goes_on()
        bob = capped.cluster.client(capped.api, "bob")
        assert (await bob.get((await upload(bob, noise(3 * MIB)))["url"])).content == noise(3 * MIB)

    assert peaks_mb(capped)[0] < 500
