"""A private port for scrapes and liveness probes. It is the only port that a worker has."""

import argparse
import contextlib
from collections.abc import AsyncIterator

from turnstream.backend import Backend
from turnstream.errors import SetupError
from turnstream.ops import scrape


def add_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metrics-port", metavar="PORT", help="serve /metrics and /healthz here")


@contextlib.asynccontextmanager
async def serving(backend: Backend) -> AsyncIterator[None]:
    settings = backend.settings
    host, port, key = settings.metrics_host, settings.metrics_port, settings.metrics_key
    if port is None:
        yield
        return
    from aiohttp import web  # slow to import

    async def get_metrics(request: web.Request) -> web.Response:
        if key and not scrape.has_key(request.headers.get("authorization", ""), key):
            return web.json_response({"error": "unauthorized"}, status=401)
        body = await scrape.scrape(backend)
        return web.Response(body=body, headers={"content-type": scrape.CONTENT_TYPE})

    async def get_health(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    app = web.Application()
    app.add_routes([web.get("/metrics", get_metrics), web.get("/healthz", get_health)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise SetupError(
                f"Cannot serve metrics on {host}:{port}: {error.strerror}. "
                "Each process on a host needs its own --metrics-port."
            ) from None
        yield
    finally:
        await runner.cleanup()
