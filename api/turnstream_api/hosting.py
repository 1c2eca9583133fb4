"""Living in a host app: its login, its middleware, and hearing of its shutdown in time."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnstream.settings import Settings
from turnstream.text import to_plain
from turnstream_api.auth.identity import Identity, check_same_site, checked_owner, unauthorized

_CUT = "turnstream.cut"


class HostLogin:
    """Runs the host's dependency as a small request of its own.

    So what it holds through `yield`, such as a database session, is given back before a stream
    starts, and it sees the host's `request.app` and `dependency_overrides`.
    """

    def __init__(self, host: FastAPI, identify: Callable[..., Any], settings: Settings) -> None:
        async def keep(request: Request, found: Annotated[Any, Depends(identify)]) -> Response:
            request.scope["turnstream.found"].append(found)
            return Response()

        self._route = APIRoute("/", keep, dependency_overrides_provider=host)
        self._host = host
        self._settings = settings

    async def __call__(self, request: Request) -> Identity:
        # A browser adds cookies and Basic credentials by itself, but never a bearer token.
        if not request.headers.get("authorization", "").lower().startswith("bearer "):
            check_same_site(request, self._settings)
        found: list[object] = []
        scope = {**request.scope, "app": self._host, "turnstream.found": found}
        # Without handlers, a refusal is raised to the real request instead of being answered.
        scope.pop("starlette.exception_handlers", None)
        await self._route.app(scope, _no_body, _discard)
        match found[0]:
            case None:
                raise unauthorized()
            case Identity(owner, claims):
                return Identity(checked_owner(owner, "The app's login"), to_plain(claims))
        raise TypeError("`identify` must return a turnstream Identity, or None to refuse")


async def _no_body() -> Message:
    return {"type": "http.request"}


async def _discard(_: Message) -> None:
    pass


@contextlib.contextmanager
def keeping_cuts(host: FastAPI) -> Iterator[None]:
    """Keep a running host's middleware from finishing a response that we left unfinished.

    That is how a stream is cut, so that no client takes part of a reply for all of it. But
    `@app.middleware("http")` sends a clean end whenever the app inside it returns. This goes around
    all of the middleware and holds that end back, so the server aborts the connection.
    """
    stack = host.middleware_stack or host.build_middleware_stack()  # if its lifespan is run by hand

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        cut = scope[_CUT] = asyncio.Event()  # shared even if middleware copies the scope

        async def send_unless_cut(message: Message) -> None:
            if not (cut.is_set() and _ends_response(message)):
                await send(message)

        await stack(scope, receive, send_unless_cut)

    host.middleware_stack = guard
    try:
        yield
    finally:
        if host.middleware_stack is guard:
            host.middleware_stack = stack


async def noting_cuts(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Run our app, and tell `keeping_cuts` if it starts a response and does not end it."""
    unfinished = False

    async def send_and_note(message: Message) -> None:
        nonlocal unfinished
        unfinished = not _ends_response(message)
        await send(message)

    try:
        await app(scope, receive, send_and_note)
    finally:
        if unfinished and _CUT in scope:
            scope[_CUT].set()


def _ends_response(message: Message) -> bool:
    return message["type"] == "http.response.body" and not message.get("more_body")


@contextlib.contextmanager
def before_shutdown(callback: Callable[[], None]) -> Iterator[None]:
    """Call back on the signals that stop the host's server, which still handles them itself.

    The lifespan's end comes too late: servers wait for open responses before they get to it.
    """
    loop = asyncio.get_running_loop()

    @contextlib.contextmanager
    def chained(number: int) -> Iterator[None]:
        theirs = signal.getsignal(number)
        if not callable(theirs):  # the signal ends the process at once, or is ignored
            yield
            return

        def ours(*args: Any) -> None:
            loop.call_soon_threadsafe(callback)
            theirs(*args)

        signal.signal(number, ours)
        try:
            yield
        finally:
            if signal.getsignal(number) is ours:
                signal.signal(number, theirs)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            stack.enter_context(chained(signal.SIGTERM))
            stack.enter_context(chained(signal.SIGINT))
        yield
