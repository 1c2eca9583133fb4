"""Each of our HTTPS clients checks that a trusted certificate is for the host it asked for."""

import asyncio
import ssl

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec

from tests.harness.processes import eventually, free_port
from tests.harness.tls import BY_ADDRESS, write_certificate

AGENTS = """
from turnstream import MCP, ModelAgent

plain = ModelAgent("plain", model="m", base_url="{url}/model", retries=0)
tools = [MCP("{url}/mcp")]
tooled = ModelAgent("tooled", model="m", base_url="{url}/model", retries=0, tools=tools)
"""


@pytest.mark.parametrize(
    ("host", "expected"),
    [("127.0.0.1", {"model", "mcp", "webhook", "jwks", "smoke"}), ("localhost", set())],
)
async def test_nothing_is_sent_to_a_host_that_shows_anothers_certificate(
    cluster, command, tmp_path, monkeypatch, host, expected
):
    pytest.importorskip("mcp")
    certificate, port = write_certificate(tmp_path / "tls.pem", BY_ADDRESS), free_port()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    context, reached = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), set()
    context.load_cert_chain(certificate)

    async def refuse(request):
        reached.add(request.path.split("/")[1])
        return web.Response(status=400)

    runner = web.ServerRunner(web.Server(refuse), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=context).start()
    url = f"https://{host}:{port}"
    (tmp_path / "agents.py").write_text(AGENTS.format(url=url))
    cluster.settings |= {"webhook_url": f"{url}/webhook", "webhook_secret": "whsec_" + "a" * 32}
    token = jwt.encode({"sub": "ada"}, ec.generate_private_key(ec.SECP256R1()), "ES256")
    try:
        api, worker, _ = await asyncio.gather(
            cluster.api(jwt_jwks_url=f"{url}/jwks", jwt_issuer="issuer", jwt_audience="chat"),
            cluster.worker(agents=tmp_path / "agents.py"),
            command("smoke", f"{url}/smoke", "--key", "ada-key"),
        )
        client = cluster.client(api)
        for agent in "plain", "tooled":
            assert (await (await client.start(agentId=agent)).finish())["stopReason"] == "error"
        await client.get("/api/conversations", headers={"authorization": f"Bearer {token}"})
        await eventually(lambda: "its webhook failed" in api.output + worker.output)
    finally:
        await runner.cleanup()

    assert reached == expected
