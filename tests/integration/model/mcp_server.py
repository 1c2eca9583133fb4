"""A real MCP server: on standard input, or with a port as its argument, over HTTP."""

import asyncio
import os
import sys

from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError


class Server(MCPServer):
    busy = False

    async def list_tools(self):
        if self.busy:
            raise MCPError(types.INTERNAL_ERROR, "Too busy to list.")
        return await super().list_tools()


server = Server("test")


@server.tool(name="math.add")
async def add(a: int, b: int, context: Context) -> int:
    """Adds two numbers."""
    await context.report_progress(1, 2)
    return a + b


@server.tool()
def fail() -> str:
    raise ToolError("It cannot be done.")


@server.tool()
def whoami(context: Context) -> str:
    request = context.request_context.request
    return request.headers["x-who"] if request else os.environ["WHO"]


@server.tool()
async def hold(until_file: str, context: Context) -> int:
    """Fails every listing while it runs."""
    server.busy = True
    await context.report_progress(0)
    while not os.path.exists(until_file):
        await asyncio.sleep(0.02)
    server.busy = False
    return os.getpid()


@server.tool()
def refuse(code: int) -> str:
    raise MCPError(code, "The key is hunter2.")


_crowd = asyncio.Barrier(120)


@server.tool()
async def meet() -> str:
    await _crowd.wait()
    return "met"


@server.tool()
def die() -> str:
    os._exit(1)


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
