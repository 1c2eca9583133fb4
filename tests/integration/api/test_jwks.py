"""Tokens signed by an identity provider."""

import asyncio
import time
from types import SimpleNamespace

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from tests.harness.checks import one_storage
from tests.harness.processes import eventually
from turnstream_api.auth import jwks

pytestmark = one_storage

KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}


class Issuer:
    """Each key's id is its algorithm. `now` is the clock by which the replica keeps keys."""

    def __init__(self):
        self.published, self.trouble, self.fetches, self.now = ["RS256"], None, 0, 0
        self.client = None
        self.answering = asyncio.Event()
        self.answering.set()

    async def serve(self, _):
        self.fetches += 1
        await self.answering.wait()
        if self.trouble:
            return web.Response(**self.trouble)
        keys = [
            jwt.get_algorithm_by_name(name).to_jwk(KEYS[name].public_key(), True) | {"kid": name}
            for name in self.published
        ]
        return web.json_response({"keys": keys})

    async def status(self, algorithm="RS256", kid=None, key=None, **claims):
        claims = {"sub": "ada", "exp": time.time() + 600, "iss": "us", "aud": "chat"} | claims
        claims = {name: value for name, value in claims.items() if value is not None}
        token = jwt.encode(claims, key or KEYS[algorithm], algorithm, {"kid": kid or algorithm})
        headers = {"authorization": f"Bearer {token}"}
        return (await self.client.get("/api/conversations", headers=headers)).status_code

    async def unknown_ids(self):
        """The statuses that tokens with made-up key ids get, together and one after another."""
        together = await asyncio.gather(*(self.status(kid=f"a{n}") for n in range(10)))
        return {*together, *[await self.status(kid=f"b{n}") for n in range(10)]}


@pytest.fixture
async def issuer(local, monkeypatch):
    issuer = Issuer()
    monkeypatch.setattr(jwks, "time", SimpleNamespace(monotonic=lambda: issuer.now))
    async with RawTestServer(issuer.serve) as server:
        url = str(server.make_url("/keys"))
        issuer.client = await local.api(jwt_jwks_url=url, jwt_issuer="us", jwt_audience="chat")
        yield issuer


async def test_only_a_token_that_a_published_key_signed_for_us_is_taken(issuer):
    issuer.published = list(KEYS)
    assert [await issuer.status(algorithm) for algorithm in KEYS] == [200] * 3
    assert await issuer.status(aud=None, azp="chat") == 200
    assert await issuer.status(aud=None, client_id="chat") == 200
    refused = [
        await issuer.status(aud=None, client_id="other"),
        await issuer.status("ES256", key=ec.generate_private_key(ec.SECP256R1())),
        await issuer.status("ES256", kid="RS256"),
        await issuer.status("HS256", kid="RS256", key="s" * 32),
        await issuer.status(aud="other"),
        await issuer.status(iss="them"),
        await issuer.status(exp=1),
    ]
    assert (refused, issuer.fetches) == ([401] * 7, 1)


async def test_unknown_key_ids_cause_one_fetch_in_each_pause(issuer):
    assert (await issuer.unknown_ids(), issuer.fetches) == ({401}, 1)
    issuer.now += jwks.PAUSE_S
    assert (await issuer.unknown_ids(), issuer.fetches) == ({401}, 2)


@pytest.mark.parametrize("trouble", [{"status": 500}, {"text": "<html>"}, {"text": '{"keys":[]}'}])
async def test_a_failing_provider_is_spared_and_its_last_keys_serve_a_while(issuer, trouble):
    assert await issuer.status() == 200
    issuer.trouble, issuer.now = trouble, jwks.FRESH_S + 1

    assert (await issuer.unknown_ids(), await issuer.status(), issuer.fetches) == ({503}, 200, 2)
    issuer.now += jwks.USABLE_S
    assert await issuer.status() == 503
    issuer.trouble, issuer.now = None, issuer.now + jwks.PAUSE_S
    assert await issuer.status() == 200


async def test_a_slow_fetch_holds_up_no_known_key(issuer):
    await issuer.status()
    issuer.answering.clear()
    issuer.now += jwks.PAUSE_S
    unknown = asyncio.create_task(issuer.status(kid="new"))
    await eventually(lambda: issuer.fetches == 2)

    assert (await issuer.status(), unknown.done()) == (200, False)

    issuer.answering.set()
    assert await unknown == 401


async def test_a_new_key_is_learnt_and_a_withdrawn_one_forgotten(issuer):
    await issuer.status()
    issuer.published, issuer.now = ["RS256", "ES256"], jwks.PAUSE_S
    assert await issuer.status("ES256") == 200

    issuer.published, issuer.now = ["ES256"], issuer.now + jwks.FRESH_S + 1

    async def forgotten():
        return await issuer.status() == 401

    await eventually(forgotten)
    assert issuer.fetches == 3
