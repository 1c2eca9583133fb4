"""The tools of an MCP server, through the official SDK."""

import asyncio
import contextlib
import importlib.util
import logging
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from turnstream.authoring.tools import (
    OUTCOME_UNKNOWN,
    TIMEOUT_S,
    Emit,
    Policy,
    Run,
    Tool,
    ToolError,
)
from turnstream.authoring.turn import Turn
from turnstream.errors import AgentError, SetupError
from turnstream.protocol.events import Data
from turnstream.text import to_plain

if TYPE_CHECKING:
    from mcp import Client, types

logger = logging.getLogger(__name__)

LIST_TIMEOUT_S = 60
_URL = re.compile(r"\b([a-z][a-z0-9+]{0,30}://)(?:\S*@)?([\w.:-]*)\S*", re.IGNORECASE)


class MCP:
    """An MCP server, by its URL or by the command that starts it, as a list of words.

    All turns of a worker share one connection, made at first use and made again when lost.
    `approval` and `repeatable` are true for all its tools, or name some. `only` names the tools
    to offer, and `prefix` goes before each name.
    """

    def __init__(
        self,
        server: str | Sequence[str],
        *,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        only: Collection[str] | None = None,
        prefix: str = "",
        approval: bool | Collection[str] = False,
        repeatable: bool | Collection[str] = False,
        timeout_s: float = TIMEOUT_S,
    ) -> None:
        if not importlib.util.find_spec("mcp"):
            raise SetupError("MCP servers need the mcp extra: pip install 'turnstream[mcp]'")
        if not server or (
            isinstance(server, str) and not server.startswith(("http://", "https://"))
        ):
            raise ValueError('an MCP server is a URL, or a command such as ["uvx", "some-server"]')
        self._server, self._headers, self._env = server, dict(headers or {}), dict(env or {})
        self._only = True if only is None else _names(only)
        self._approval, self._repeatable = _names(approval), _names(repeatable)
        self._prefix, self._timeout_s = prefix, timeout_s
        self._links: WeakKeyDictionary[asyncio.AbstractEventLoop, _Link] = WeakKeyDictionary()

    async def tools(self) -> list[Tool]:
        try:
            async with asyncio.timeout(LIST_TIMEOUT_S):
                try:
                    listed = await self._list()
                except Exception:  # the server may have restarted since the last turn
                    listed = await self._list()
        except Exception as error:
            # No message has been sent to it, so its error cannot quote one.
            server = self._server
            name = urlsplit(server).hostname if isinstance(server, str) else server[0]
            logger.warning("the MCP server %s failed: %s", name, _described(_first_cause(error)))
            raise AgentError("One of the agent's MCP servers could not be reached.") from error
        # A misspelt name must not leave a tool without its approval.
        for names in self._only, self._approval, self._repeatable:
            if isinstance(names, set) and (unknown := names - {tool.name for tool in listed}):
                raise AgentError(f"The MCP server has no tool named {min(unknown)}.")
        return [self._tool(tool) for tool in listed if _covers(self._only, tool.name)]

    async def aclose(self) -> None:
        """End this event loop's connection, and the server's process if it has one."""
        if link := self._links.pop(asyncio.get_running_loop(), None):
            link.task.cancel()
            await asyncio.wait([link.task])

    def _tool(self, tool: "types.Tool") -> Tool:
        approval, repeatable = (_covers(n, tool.name) for n in (self._approval, self._repeatable))
        return _Remote(self, tool, self._prefix, Policy(approval, repeatable, self._timeout_s))

    def _link(self) -> "_Link":
        loop = asyncio.get_running_loop()
        if loop not in self._links or self._links[loop].lost:
            self._links[loop] = _Link(self._server, self._headers, self._env)
        return self._links[loop]

    async def _list(self) -> list["types.Tool"]:
        link, tools, cursor = self._link(), [], None
        try:
            async with link.client() as client:
                while True:
                    page = await client.list_tools(cursor=cursor)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        return tools
        except Exception:
            # A server that has forgotten the session answers with an error like any other.
            link.retire()
            raise

    async def call(self, name: str, args: dict[str, Any], turn: Turn, emit: Emit) -> Any:
        from mcp import MCPError, types

        async def progress(progress: float, total: float | None, message: str | None) -> None:
            value = {"tool": name, "progress": progress, "total": total, "message": message}
            emit(Data("progress", {key: item for key, item in value.items() if item is not None}))

        link = self._link()
        try:
            async with link.client() as client:
                result = await client.call_tool(name, args, progress_callback=progress)
        except MCPError as error:
            if error.code == types.INVALID_PARAMS:  # the model must read this to mend its call
                raise ToolError(error.message) from error
            if error.code != types.CONNECTION_CLOSED:
                raise
            link.retire()
            raise ToolError(OUTCOME_UNKNOWN) from error
        text = "\n".join(map(_text, result.content))
        if result.is_error:
            raise ToolError(text)
        return text or result.structured_content


class _Remote(Tool):
    def __init__(self, server: MCP, tool: "types.Tool", prefix: str, policy: Policy) -> None:
        # OpenAI refuses an object without properties.
        schema: dict[str, Any] = {"properties": {}, **tool.input_schema}
        super().__init__(prefix + tool.name, tool.description or "", schema, policy)
        self._call = partial(server.call, tool.name)

    def bind(self, args: dict[str, Any]) -> Run:
        return partial(self._call, args)


class _Link:
    """A connection in a task of its own, since the SDK must be left by the task that entered it."""

    def __init__(self, server: str | Sequence[str], headers: dict[str, str], env: dict[str, str]):
        self.lost = False
        self._users = 0
        self._ready = asyncio.Event()
        self._client: Client | None = None
        self._error: Exception | None = None
        self.task = asyncio.create_task(self._hold(server, headers, env))

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator["Client"]:
        self._users += 1
        try:
            await self._ready.wait()
            if self._client is None:
                raise ConnectionError("no connection to the MCP server") from self._error
            yield self._client
        finally:
            self._users -= 1
            if self.lost:
                self.retire()

    def retire(self) -> None:
        """Take no new users, and close after the last: other turns' calls may still succeed."""
        self.lost = True
        # A second cancellation would cut short the ending of the server's process.
        if not self._users and not self.task.cancelling():
            self.task.cancel()

    async def _hold(
        self, server: str | Sequence[str], headers: dict[str, str], env: dict[str, str]
    ) -> None:
        try:
            # The import takes long enough to stall every other turn on this worker.
            await asyncio.to_thread(importlib.import_module, "mcp")
            async with contextlib.AsyncExitStack() as stack:
                limit = await stack.enter_async_context(asyncio.timeout(LIST_TIMEOUT_S))
                self._client = await _connect(stack, server, headers, env)
                limit.reschedule(None)
                self._ready.set()
                await asyncio.Future()
        except Exception as error:
            self._error = error
        finally:
            self.lost, self._client = True, None
            self._ready.set()


async def _connect(
    stack: contextlib.AsyncExitStack,
    server: str | Sequence[str],
    headers: dict[str, str],
    env: dict[str, str],
) -> "Client":
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client

    if isinstance(server, str):
        # By default a hundred slow calls would take every connection, and other turns would wait.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        timeout = httpx2.Timeout(30, read=None)
        http = httpx2.AsyncClient(headers=headers, timeout=timeout, limits=limits)
        transport = streamable_http_client(
            server, http_client=await stack.enter_async_context(http)
        )
        return await stack.enter_async_context(Client(transport))
    command, *args = map(str, server)
    return await stack.enter_async_context(
        Client(StdioServerParameters(command=command, args=args, env=env))
    )


def _names(names: bool | Collection[str]) -> bool | set[str]:
    return names if isinstance(names, bool) else {names} if isinstance(names, str) else set(names)


def _covers(names: bool | set[str], name: str) -> bool:
    return names if isinstance(names, bool) else name in names


def _text(block: Any) -> str:
    """A tool's message can hold only text."""
    inner = getattr(block, "resource", block)
    text: str | None = getattr(inner, "text", None)
    return f"[{block.type}: {getattr(inner, 'uri', 'left out')}]" if text is None else text


def _described(error: BaseException) -> str:
    """With each URL cut to its host, since libraries quote them with their credentials."""
    message = _URL.sub(r"\1\2", to_plain(str(error)[:2000]))
    return f"{type(error).__name__}: {message}"


def _first_cause(error: BaseException) -> BaseException:
    earlier = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    return _first_cause(earlier) if isinstance(earlier, Exception) else error
