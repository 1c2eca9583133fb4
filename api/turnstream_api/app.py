"""The ASGI app."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware

from turnstream_api.auth.identity import Identity
from turnstream_api.formats.ai_sdk import routes as ai_sdk
from turnstream_api.formats.events import routes as events
from turnstream_api.formats.openai import routes as openai
from turnstream_api.formats.tokens import routes as tokens
from turnstream_api.http import openapi, page, responses
from turnstream_api.replica import Replica
from turnstream_api.routes import conversations, files, health, me, messages, metrics

Authenticate = Callable[[Request], Awaitable[Identity]]

ROUTERS = [
    events.router,
    tokens.router,
    messages.router,
    conversations.router,
    files.router,
    me.router,
    ai_sdk.router,
    openai.router,
    health.router,
    metrics.router,
]


def create_app(replica: Replica, authenticate: Authenticate) -> FastAPI:
    """The app serves while `replica.running()` lasts."""
    app = FastAPI(
        title="turnstream",
        version=version("turnstream"),
        summary="Chat and agent replies that resume, stop and survive crashes",
        # FastAPI's own pages load their scripts from other hosts. `add_page` serves /docs.
        docs_url=None,
        redoc_url=None,
        # The first two would record what users send, and probes would flood the traces.
        telemetry={
            "logs": False,
            "operation_spans": False,
            "exclude": lambda scope: scope["path"].endswith(("/healthz", "/readyz", "/metrics")),
        },
    )
    app.state.replica, app.state.authenticate = replica, authenticate
    for router in ROUTERS:
        app.include_router(router)
    page.add_page(app)
    responses.handle_errors(app)
    openapi.describe(app)
    if origins := replica.settings.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_credentials="*" not in origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=[
                *("location", "x-turn-id", "retry-after", "x-workflow-run-id"),
                *("content-disposition", "content-range"),
            ],
        )
    return app
