from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from turnstream.model import http


async def test_model_requests_go_through_the_environments_proxy(monkeypatch):
    async def proxy(request):
        return web.Response(text=request.raw_path)

    app = web.Application()
    app.router.add_post("/v1", proxy)
    async with Server(app) as server:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("no_proxy", "")
        async with http.post("http://127.0.0.2:9/v1", {}, b"") as response:
            asked_for = await response.read()
        await http.close()

    assert asked_for == b"http://127.0.0.2:9/v1"
