"""Keys, tokens and cookies, and other sites' pages."""

import logging
import time

import jwt
import pytest

from tests.harness.checks import one_storage, refusal
from turnstream.errors import SetupError
from turnstream.settings import Settings
from turnstream_api.auth.identity import Credentials, NoLogin

SECRET = "s" * 64
LIST = "/api/conversations"
ELSEWHERE, LISTED = "https://elsewhere.example", "https://app.example"


def token(secret=SECRET, algorithm="HS256", **claims):
    claims = {"sub": "ada", "exp": time.time() + 600, "iss": "us", "aud": "chat"} | claims
    return jwt.encode({k: v for k, v in claims.items() if v is not None}, secret, algorithm)


def bearer(credential):
    return {"authorization": f"Bearer {credential}"}


@pytest.fixture
async def anyone(local, scripted):
    """A client with no credential, of a replica that takes every kind."""
    await local.start(
        scripted,
        service_key="service-key",
        jwt_secret=SECRET,
        jwt_issuer="us",
        jwt_audience="chat",
        jwt_cookie="session",
        cors_origins=LISTED,
    )
    return local.client(None)


@one_storage
async def test_each_credential_names_its_owner(anyone, scripted):
    service = bearer("service-key")
    owners = [
        ({"authorization": "bearer  bob-key", "x-turnstream-owner": "ada"}, "bob"),
        (service | {"x-turnstream-owner": "Zoë".encode()}, "Zoë"),
        (bearer(token(sub=42, algorithm="HS512")), "42"),
        ({"cookie": f"theme=dark; session={token(sub='cy')}"}, "cy"),
        (bearer(token(role="admin", aud=["other", "chat"])), "ada"),
    ]
    for headers, owner in owners:
        await anyone.submit(headers=headers)
        turn = (await scripted.next_run()).turn
        assert turn.owner == owner
    assert turn.claims["role"] == "admin"


@one_storage
async def test_the_owner_may_be_in_another_claim(local, anyone, scripted):
    await local.api(jwt_owner_claim="email")
    await local.client(None).submit(headers=bearer(token(email="a@example.com")))
    assert (await scripted.next_run()).turn.owner == "a@example.com"
    for verified, status in [(True, 200), ("true", 200), (False, 401), ("false", 401)]:
        headers = bearer(token(email="a@example.com", email_verified=verified))
        assert (await local.client(None).get(LIST, headers=headers)).status_code == status
    assert (await anyone.get(LIST, headers=bearer(token(email_verified=False)))).is_success


@one_storage
async def test_a_token_without_aud_is_taken_only_from_our_own_clients(local):
    await local.api(jwt_secret=SECRET, jwt_audience=f"chat, {LISTED}")
    client = local.client(None)
    cases = [
        ({"azp": LISTED}, 200),
        ({"client_id": "chat"}, 200),
        ({"azp": "chat", "client_id": "chat"}, 200),
        ({"aud": "chat", "azp": ELSEWHERE}, 200),
        ({}, 401),
        ({"azp": ELSEWHERE}, 401),
        ({"azp": ["chat"]}, 401),
        ({"client_id": "cha"}, 401),
        ({"azp": "chat", "client_id": "other"}, 401),
        ({"aud": "other", "azp": LISTED, "client_id": "chat"}, 401),
        ({"aud": {"chat": 1}}, 401),
    ]
    for claims, status in cases:
        response = await client.get(LIST, headers=bearer(token(**{"aud": None} | claims)))
        assert response.status_code == status, claims


@one_storage
async def test_with_no_audience_set_a_token_that_has_one_is_refused(local):
    await local.api(jwt_secret=SECRET)
    client = local.client(None)
    assert (await client.get(LIST, headers=bearer(token(aud=None, azp=LISTED)))).is_success
    assert (await client.get(LIST, headers=bearer(token()))).status_code == 401


@one_storage
async def test_the_issuers_clock_may_be_a_little_ahead(anyone):
    soon = time.time() + 10
    assert (await anyone.get(LIST, headers=bearer(token(nbf=soon, iat=soon)))).is_success


@one_storage
async def test_a_bad_credential_is_refused_and_never_logged_or_echoed(anyone, caplog):
    caplog.set_level(logging.DEBUG)
    for name in ("httpx", "httpcore"):  # the test's own client
        caplog.set_level(logging.WARNING, name)
    caplog.handler.setLevel(logging.DEBUG)
    unexplained = ["ada-ke", "ada:ada-key", "a.b.c", token("x" * 64), token(None, "none")]
    explained = {
        token(exp=time.time() - 1): "expired",
        token(exp=None): "exp",
        token(nbf=time.time() + 600): "not yet valid",
        token(iss="them"): "issuer",
        token(aud="other"): "TURNSTREAM_JWT_AUDIENCE",
        token(aud=None): "aud",
        token(sub=None): "sub claim",
        token(sub="a\0"): "sub claim",
        token(sub=True): "sub claim",
        "service-key": "X-Turnstream-Owner",
    }

    for credential in [*unexplained, *explained]:
        response = await anyone.get(LIST, headers=bearer(credential))
        assert refusal(response) == (401, "unauthorized")
        assert response.headers["www-authenticate"] == "Bearer"
        assert ("message" in response.json()) == (credential in explained)
        assert explained.get(credential, "") in response.text
        assert credential not in response.text + caplog.text
    for header in (b"Bearer", b"Bearer \xff", b"Basic ada-key", b"ada-key"):
        assert (await anyone.get(LIST, headers={"authorization": header})).status_code == 401
    assert (await anyone.get(LIST, headers={"cookie": "session=ada-key"})).status_code == 401
    assert (await anyone.get(LIST, params={"access_token": token()})).status_code == 401
    allowed = await anyone.get(LIST, headers=bearer("ada-key"))
    assert (allowed.status_code, allowed.headers["cache-control"]) == (200, "no-store")
    assert "ada-key" not in caplog.text


@one_storage
async def test_every_route_but_the_probes_needs_a_login(anyone):
    paths = (await anyone.json("GET", "/openapi.json"))["paths"]
    statuses = {
        (method, path): (await anyone.request(method, path)).status_code
        for path, methods in paths.items()
        for method in methods
    }
    unguarded = {path for (_, path), status in statuses.items() if status != 401}
    assert unguarded == {"/healthz", "/readyz"}


@one_storage
@pytest.mark.parametrize("login", ["cookie", "dev"])
async def test_another_sites_page_cannot_make_a_change(local, anyone, login):
    if login == "dev":
        await local.api(NoLogin)
    client, cookie = local.client(None), {"cookie": f"session={token()}"}
    cases = [
        ({}, 201),
        ({"origin": local.url}, 201),
        ({"origin": "https://in-front-of-a-proxy.example", "sec-fetch-site": "same-origin"}, 201),
        ({"origin": LISTED, "sec-fetch-site": "cross-site"}, 201),
        ({"origin": ELSEWHERE, "sec-fetch-site": "cross-site"}, 403),
        ({"origin": "http://127.0.0.1:1", "sec-fetch-site": "same-site"}, 403),
        ({"origin": ELSEWHERE}, 403),
        ({"origin": "null"}, 403),
    ]
    for headers, status in cases:
        assert (await client.post(LIST, headers=cookie | headers)).status_code == status, headers
    assert len((await client.json("GET", LIST, headers=cookie))["items"]) == 4


@one_storage
async def test_the_dev_server_answers_only_to_its_own_names(local):
    client = await local.api(NoLogin)
    for host in ("localhost:8000", "LOCALHOST", "127.0.0.1", "[::1]:8000"):
        assert (await client.get(LIST, headers={"host": host})).status_code == 200
    for host in ("rebound.example:8000", "localhost.example", "a.example@localhost", "["):
        assert refusal(await client.get(LIST, headers={"host": host})) == (403, "forbidden")


@one_storage
async def test_cors_is_closed_until_origins_are_listed(local):
    async def allowed(client, origin):
        asked = {"origin": origin, "access-control-request-method": "POST"}
        asked["access-control-request-headers"] = "authorization,last-event-id"
        preflight = await client.options("/turn", headers=asked)
        headers = (await client.get("/turn/unknown", headers={"origin": origin})).headers
        assert preflight.is_success == ("access-control-allow-origin" in headers)
        if preflight.is_success:
            assert "x-turn-id" in headers["access-control-expose-headers"]
            return "with cookies" if "access-control-allow-credentials" in headers else "without"
        return None

    assert await allowed(await local.api(), LISTED) is None
    listing = await local.api(cors_origins="https://App.example:443/")
    assert await allowed(listing, LISTED) == "with cookies"
    assert await allowed(listing, ELSEWHERE) is None
    assert await allowed(await local.api(cors_origins="*"), ELSEWHERE) == "without"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "No authentication is configured"),
        ({"jwt_secret": "short"}, "32 characters"),
        ({"jwt_secret": "ssh-rsa " + "A" * 64}, "TURNSTREAM_JWT_JWKS_URL"),
        ({"api_keys": "ada:same", "service_key": "same"}, "TURNSTREAM_SERVICE_KEY"),
    ],
)
def test_unsafe_authentication_stops_the_start(settings, cause):
    with pytest.raises(SetupError, match=cause):
        Credentials(Settings(**settings))
