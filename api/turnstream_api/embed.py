"""turnstream inside another program: mounted in a FastAPI app, or called from server code."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

from fastapi import APIRouter, FastAPI
from starlette.types import Receive, Scope, Send

from turnstream.backend import open_backend
from turnstream.errors import Refusal, SetupError
from turnstream.ops import export
from turnstream.protocol.message import Message
from turnstream.settings import Settings, variable
from turnstream.store import messages
from turnstream.store.submission import IfBusy, Submission
from turnstream.text import clean, to_json, to_plain
from turnstream.turns import erasure
from turnstream_api import server, turns
from turnstream_api.app import create_app
from turnstream_api.auth.identity import Identity, checked_owner
from turnstream_api.formats.fields import PromptOptions
from turnstream_api.hosting import HostLogin, before_shutdown, keeping_cuts, noting_cuts
from turnstream_api.http import requests, uploads
from turnstream_api.replica import Replica
from turnstream_api.streaming.waiting import wait_for_rest

__all__ = ["Identity", "Refusal", "Turnstream"]


class Turnstream:
    """An API replica in this process. Workers run by themselves, as `turnstream worker`.

    Its methods raise `Refusal` wherever the HTTP API would refuse.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings.from_env()
        for name in ("redis_url", "database_url"):
            if not getattr(self.settings, name):
                raise SetupError(f"{variable(name)} is not set. The workers must share it.")
        self._current: Replica | None = None
        self._prefix = ""
        """Where it is mounted, for the links in the messages that its methods return."""

    def mount(self, app: FastAPI, prefix: str, *, identify: Callable[..., Any]) -> None:
        """Serve every route under `prefix`, for as long as `app` runs.

        `identify` is a FastAPI dependency that returns an `Identity`, or None to refuse.
        """
        login = HostLogin(app, identify, self.settings)
        ours: list[FastAPI] = []

        @contextlib.asynccontextmanager
        async def lifespan(_: FastAPI) -> AsyncIterator[None]:
            async with self.running():
                ours[:] = [create_app(self._replica, login)]
                for kind, handler in app.exception_handlers.items():
                    if isinstance(kind, type):  # the login may raise the host's own exceptions
                        ours[0].exception_handlers.setdefault(kind, handler)
                logging.getLogger("uvicorn.error").addFilter(server.is_not_a_release)
                with before_shutdown(self._replica.drain), keeping_cuts(app):
                    yield

        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            if not ours:
                raise RuntimeError("turnstream starts with the app's lifespan, which has not run")
            await noting_cuts(ours[0], scope, receive, send)

        app.include_router(APIRouter(lifespan=lifespan))
        self._prefix = f"/{prefix.strip('/')}"
        app.mount(self._prefix, serve)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Connect for the length of a block. A mounted instance does this by itself."""
        if self._current:
            yield self
            return
        async with open_backend(self.settings) as backend:
            await backend.check()
            replica = Replica(backend)
            async with replica.running():
                self._current = replica
                try:
                    yield self
                finally:
                    self._current = None

    @property
    def _replica(self) -> Replica:
        if self._current is None:
            raise RuntimeError("Use this while its app runs, or inside `async with running()`")
        return self._current

    async def start_turn(
        self,
        who: Identity | str,
        prompt: str,
        *,
        conversation_id: str | None = None,
        agent_id: str | None = None,
        context: dict[str, Any] | None = None,
        if_busy: IfBusy = "reject",
        idempotency_key: str | None = None,
    ) -> Message:
        """Store the prompt and queue a turn. Returns its message at once."""
        who = who if isinstance(who, Identity) else Identity(who)
        # Through JSON, so that it meets the limits that a request's body does.
        data = to_json(to_plain({"agentId": agent_id, "context": context, "ifBusy": if_busy}))
        if len(data) > self.settings.max_body_bytes:
            raise uploads.too_large(self.settings.max_body_bytes)
        body, conversation_id = requests.parse(data), conversation_id and clean(conversation_id)
        requests.require_text({"prompt": prompt}, "prompt", "prompt_required")
        prompt, options = clean(prompt), requests.convert(body, PromptOptions)
        submission = Submission(
            owner=checked_owner(who.owner, "`who`"),
            claims=to_plain(who.claims),
            conversation_id=conversation_id,
            idempotency_key=clean(idempotency_key) if idempotency_key else None,
            request_hash=requests.hash_of(prompt, conversation_id, body),
            **options.submission_fields(prompt, if_busy),
        )
        return await turns.shown(
            self._replica, await turns.start(self._replica, submission), self._prefix
        )

    async def wait(self, owner: str, turn_id: str) -> Message:
        """The turn's message, once it has ended or waits for an approval."""
        replica = self._replica
        turn = await replica.db.run(messages.get_turn_outline, owner, turn_id)
        # It listens for a client's leaving, and there is no client.
        await wait_for_rest(replica, turn, asyncio.Future)
        return await turns.shown(
            replica, await replica.db.run(messages.get_turn_outline, owner, turn_id), self._prefix
        )

    async def stop(self, owner: str, turn_id: str) -> Message:
        turn = await self._replica.db.run(messages.get_turn_outline, owner, turn_id)
        return await turns.shown(self._replica, await turns.stop(self._replica, turn), self._prefix)

    def export(self, owner: str) -> AsyncIterator[dict[str, Any]]:
        """Each of the owner's conversations followed by its messages, as JSON data."""
        return export.records(self._replica.backend, owner)

    async def erase(self, owner: str) -> int:
        """Stop the owner's turns and remove all their data. Returns the conversations' number."""
        return await erasure.erase(self._replica.backend, owner)
