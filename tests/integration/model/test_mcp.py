import asyncio
import sys
from pathlib import Path

import psutil
import pytest

from tests.harness.client import parts_of
from tests.harness.processes import Process, eventually, free_port, listens
from tests.harness.provider import call, calls, say
from turnstream import MCP, AgentError

pytest.importorskip("mcp")

COMMAND = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


@pytest.fixture
async def connect(local):
    def connect(*args, **options):
        server = MCP(*args, **options)
        local.push_async_callback(server.aclose)
        return server

    return connect


@pytest.fixture
async def http_server(tmp_path):
    process = Process([*COMMAND, port := free_port()], tmp_path / "mcp.log")
    process.is_ready, process.url = lambda: listens(port), f"http://127.0.0.1:{port}/mcp"
    try:
        yield await process.start()
    finally:
        process.kill()


def previews(stream):
    return [(p["isError"], p["preview"]) for p in parts_of(stream.frames) if p["type"] == "tool"]


async def test_a_server_on_standard_input_is_called_and_restarted(serve, provider, connect):
    wanted = calls(("math_add", {"a": 2, "b": 3}), ("fail", {}), ("whoami", {}))
    provider.script(wanted, call("die"), call("whoami"), say("Five."))
    client = await serve(tools=[connect(COMMAND, env={"WHO": "me"})])
    client.timeout = 90
    stream = await client.start()

    assert (await stream.finish())["stopReason"] == "end_turn"

    offered = provider.requests[0]["tools"][0]["function"]
    assert (offered["description"], offered["parameters"]["required"]) == (
        "Adds two numbers.",
        ["a", "b"],
    )
    added, failed, who, died, again = previews(stream)
    assert (added, who, again) == ((False, "5"), (False, "me"), (False, "me"))
    assert failed[0] and "It cannot be done." in failed[1]
    assert died[0] and died[1].startswith("Outcome unknown")
    progress = [frame.data["value"] for frame in stream.frames if frame.event == "data"]
    assert progress == [{"tool": "math.add", "progress": 1, "total": 2}]


async def test_a_failed_listing_lets_another_turns_call_finish(serve, provider, connect, tmp_path):
    provider.script(call("hold", until_file=str(tmp_path / "go")), say("Done."))
    client = await serve(tools=[server := connect(COMMAND)])
    client.timeout = 90
    stream = await client.start()
    await stream.until("data")

    assert await server.tools()
    (tmp_path / "go").touch()

    await stream.finish()
    [(failed, pid)] = previews(stream)
    assert not failed, pid
    await eventually(lambda: not psutil.pid_exists(int(pid)))


async def test_an_approved_call_reaches_an_http_server_that_has_restarted(
    serve, provider, connect, http_server
):
    options = {"only": ["whoami"], "approval": ["whoami"], "prefix": "hr_"}
    provider.script(calls(("hr_whoami", {}, "c1")), say("You."))
    client = await serve(tools=[connect(http_server.url, headers={"x-who": "us"}, **options)])
    stream = await client.start()
    await stream.until("approval")
    http_server.kill()
    await eventually(lambda: not http_server.is_ready())
    await http_server.start()

    await client.json("POST", f"/turn/{stream.turn_id}/approvals/c1", json={"approved": True})

    assert (await stream.finish())["stopReason"] == "end_turn"
    assert previews(stream) == [(False, "us")]
    assert [tool["function"]["name"] for tool in provider.requests[0]["tools"]] == ["hr_whoami"]


async def test_of_a_servers_protocol_errors_the_model_reads_only_those_about_its_arguments(
    serve, provider, connect, http_server
):
    provider.script(calls(("refuse", {"code": -32602}), ("refuse", {"code": -32603})), say("No."))
    await (await (await serve(tools=[connect(http_server.url)])).start()).finish()

    told = [message["content"] for message in provider.messages if message["role"] == "tool"]
    assert told == ["The key is hunter2.", "MCPError"]


async def test_slow_calls_do_not_use_up_the_connections_to_a_server(connect, http_server):
    server = connect(http_server.url)

    met = await asyncio.gather(*(server.call("meet", {}, None, print) for _ in range(120)))

    assert met == ["met"] * 120


@pytest.mark.parametrize(
    ("server", "options", "cause"),
    [
        (["/no/such/program"], {}, "could not be reached"),
        (None, {}, "could not be reached"),
        (COMMAND, {"approval": ["dye"]}, "no tool named dye"),
    ],
)
async def test_a_wrong_server_fails_the_turn(serve, connect, server, options, cause):
    server = server or f"http://127.0.0.1:{free_port()}/mcp"
    stream = await (await serve(tools=[connect(server, **options)])).start()

    assert cause in (await stream.finish())["errorMessage"]


async def test_the_log_names_a_server_that_cannot_be_reached_and_why(connect, caplog):
    for server in ["/no/such/program"], f"http://127.0.0.1:{free_port()}/mcp?key=secret":
        with pytest.raises(AgentError):
            await connect(server).tools()

    missing, refused = (line for line in caplog.messages if line.startswith("the MCP server"))
    assert "/no/such/program failed: FileNotFoundError" in missing
    assert "127.0.0.1 failed: Connect" in refused
    assert "secret" not in refused
