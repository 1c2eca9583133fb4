import asyncio

import pytest

from tests.harness.processes import free_port
from tests.harness.services import RedisServer, Sentinel
from tests.harness.tls import BY_ADDRESS, BY_NAME, write_certificate
from turnstream.backend import open_backend
from turnstream.errors import Rejected
from turnstream.settings import Settings


def tls_flags(port, certificate):
    files = [f"--tls-{kind}-file" for kind in ("cert", "key", "ca-cert")]
    flags = ["--tls-port", port, "--tls-auth-clients", "no", "--tls-replication", "yes"]
    return flags + [word for file in files for word in (file, certificate)]


async def test_tls_reaches_the_sentinels_and_their_master(stage, tmp_path):
    certificate = write_certificate(tmp_path / "tls.pem")
    master_port, port = free_port(), free_port()
    master = RedisServer(tmp_path, *tls_flags(master_port, certificate))
    sentinel = Sentinel(tmp_path, master_port, *tls_flags(port, certificate))
    try:
        await asyncio.gather(master.start(), sentinel.start())
        url = f"rediss+sentinel://127.0.0.1:{port}/chat?ssl_ca_certs={certificate}"
        await stage.open(redis_url=url)
        turn = await stage.turn("once", "a")

        assert await turn.finish("b") == ("end_turn", "a b")
        assert master.call("KEYS", "turnstream:log:*")
    finally:
        master.kill()
        sentinel.kill()


async def test_tls_and_a_password_in_the_url(stage, tmp_path):
    certificate, port = write_certificate(tmp_path / "tls.pem"), free_port()
    server = RedisServer(tmp_path, *tls_flags(port, certificate), "--requirepass", "p@ss/word")
    url = f"rediss://:p%40ss%2Fword@127.0.0.1:{port}/1"
    try:
        await server.start()
        _, untrusting = await asyncio.gather(
            stage.open(redis_url=f"{url}?ssl_ca_certs={certificate}"),
            stage.cluster.api(redis_url=url),
        )
        turn = await stage.turn("once", "a")
        server.kill()
        await server.start()
        await turn.say("b")

        assert await turn.finish() == ("end_turn", "a b")
        assert (await stage.cluster.client(untrusting).get("/readyz")).status_code == 503
        assert "certificate verify failed" in untrusting.output
        assert not any(
            "ss%2Fword" in p.output or "ss/word" in p.output for p in stage.cluster.processes
        )
    finally:
        server.kill()


async def ping(url):
    async with open_backend(Settings(redis_url=url)) as backend:
        return await backend.redis.call(backend.redis.client.ping(), 20)


async def test_a_trusted_certificate_for_another_host_is_refused(tmp_path):
    certificate, port = write_certificate(tmp_path / "tls.pem", BY_ADDRESS), free_port()
    server = RedisServer(tmp_path, *tls_flags(port, certificate))
    url = f"rediss://localhost:{port}"
    try:
        await server.start()

        with pytest.raises(Rejected, match="not valid for 'localhost'"):
            await ping(f"{url}?ssl_ca_certs={certificate}")
        assert await ping(f"{url}?ssl_ca_certs={certificate}&ssl_check_hostname=false")
        assert await ping(f"{url}?ssl_cert_reqs=CERT_NONE")
    finally:
        server.kill()


@pytest.mark.parametrize("impostor", ["master", "sentinel"])
async def test_behind_sentinel_each_server_must_have_its_own_name(tmp_path, impostor):
    right = write_certificate(tmp_path / "right.pem", BY_ADDRESS)
    wrong = write_certificate(tmp_path / "wrong.pem", BY_NAME)
    trusted = tmp_path / "both.pem"
    trusted.write_bytes(right.read_bytes() + wrong.read_bytes())
    shown = {"master": right, "sentinel": right, impostor: wrong}
    master_port, port = free_port(), free_port()
    master = RedisServer(tmp_path, *tls_flags(master_port, shown["master"]))
    flags = [*tls_flags(port, shown["sentinel"]), "--tls-ca-cert-file", trusted]
    sentinel = Sentinel(tmp_path, master_port, *flags)
    url = f"rediss+sentinel://127.0.0.1:{port}/chat?ssl_ca_certs={trusted}"
    try:
        await asyncio.gather(master.start(), sentinel.start())

        with pytest.raises(Rejected, match=r"not valid for .*127\.0\.0\.1"):
            await ping(url)
        assert await ping(f"{url}&ssl_check_hostname=false")
    finally:
        master.kill()
        sentinel.kill()
