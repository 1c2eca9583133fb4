"""Logins: API keys, the service key, JWTs, and none at all for `turnstream dev`."""

import hashlib
import re
import time
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import unquote

import jwt
from fastapi import Depends, Request

from turnstream.errors import Refusal, SetupError
from turnstream.settings import Settings
from turnstream.text import clean, clean_json
from turnstream_api.auth.jwks import SigningKeys

MAX_OWNER_CHARS = 256
DEV_OWNER = "dev"
OWNER = "turnstream_owner"
"""Where a request's state has its owner, so that the server knows whose response it holds."""
CLOCK_SKEW_S = 30
"""How far an issuer's clock may be ahead of ours. A token is often used the moment it is made."""
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_SECRET_ALGORITHMS = ["HS256", "HS384", "HS512"]
_PUBLIC_ALGORITHMS = [
    *(family + bits for family in ("RS", "PS", "ES") for bits in ("256", "384", "512")),
    "EdDSA",
]
# These follow a good signature, so the token's holder may know what is wrong.
_BAD_CLAIMS = (
    jwt.ExpiredSignatureError,
    jwt.ImmatureSignatureError,
    jwt.InvalidIssuerError,
    jwt.MissingRequiredClaimError,
)


@dataclass(frozen=True)
class Identity:
    owner: str
    claims: dict[str, Any] = field(default_factory=dict)


def unauthorized(message: str | None = None) -> Refusal:
    return Refusal(401, "unauthorized", message)


def check_same_site(request: Request, settings: Settings) -> None:
    """Refuse a change that another site's page made a browser ask for."""
    if request.method in ("GET", "HEAD"):
        return
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if origin in settings.origins or site in ("same-origin", "none"):
        return
    if site or (origin and origin.partition("://")[2] != request.headers.get("host")):
        message = "A page on another origin must be listed in TURNSTREAM_CORS_ORIGINS."
        raise Refusal(403, "forbidden", message)


class NoLogin:
    """For `turnstream dev`: whoever is on this machine is its one owner."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def __call__(self, request: Request) -> Identity:
        # Another site can point its own name at the loopback address.
        if not _LOOPBACK.fullmatch(request.headers.get("host", "")):
            raise Refusal(403, "forbidden", "The dev server answers only to localhost.")
        check_same_site(request, self._settings)
        return Identity(DEV_OWNER)


class Credentials:
    """API keys, the service key and JWTs."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Looked up by digest, so that timing tells nothing of a key.
        self._owners = {_digest(key.encode()): o for key, o in settings.owner_by_key.items()}
        self._service = settings.service_key and _digest(settings.service_key.encode())
        url = settings.jwt_jwks_url
        self._jwks = SigningKeys(url) if url else None
        if not (self._owners or self._service or settings.jwt_secret or url):
            raise SetupError(
                "No authentication is configured. Set TURNSTREAM_API_KEYS, TURNSTREAM_SERVICE_KEY, "
                "TURNSTREAM_JWT_SECRET or TURNSTREAM_JWT_JWKS_URL, or use `turnstream dev`."
            )
        if self._service in self._owners:
            raise SetupError("TURNSTREAM_SERVICE_KEY is also in TURNSTREAM_API_KEYS")
        self._secret_keys = _secret_keys(settings.jwt_secret) if settings.jwt_secret else {}

    async def __call__(self, request: Request) -> Identity:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            token = token.strip()
            digest = _digest(token.encode("latin-1"))
            if digest in self._owners:
                return Identity(self._owners[digest])
            if digest == self._service:
                named = request.headers.get("x-turnstream-owner", "").encode("latin-1")
                owner = named.decode(errors="surrogateescape").strip()
                return Identity(checked_owner(owner, "X-Turnstream-Owner"))
            return await self._verify(token)
        cookie = self._settings.jwt_cookie
        if cookie and (token := request.cookies.get(cookie, "")):
            check_same_site(request, self._settings)
            return await self._verify(token)
        raise unauthorized()

    async def _verify(self, token: str) -> Identity:
        settings = self._settings
        try:
            key, algorithms = await self._key_for(token)
            claims = jwt.decode(
                token,
                key,
                algorithms,
                issuer=settings.jwt_issuer,
                leeway=CLOCK_SKEW_S,
                options={
                    "require": ["exp"],
                    "verify_aud": False,
                    "verify_sub": False,
                    "verify_iat": False,
                },
            )
        except _BAD_CLAIMS as error:
            raise unauthorized(str(error)) from None
        except jwt.PyJWTError:
            raise unauthorized() from None
        if int(claims["exp"]) <= time.time():  # PyJWT's leeway would also lengthen a token's life
            raise unauthorized("The token has expired.")
        _check_audience(claims, settings.audiences)
        return Identity(_owner_in(claims, settings.jwt_owner_claim), clean_json(claims))

    async def _key_for(self, token: str) -> tuple[jwt.PyJWK, list[str]]:
        header = jwt.get_unverified_header(token)
        algorithm = header.get("alg")
        if self._secret_keys and algorithm in _SECRET_ALGORITHMS:
            return self._secret_keys[algorithm], _SECRET_ALGORITHMS
        keys = self._jwks if algorithm in _PUBLIC_ALGORITHMS else None
        if keys and (key := await keys.get(header.get("kid"))):
            return key, _PUBLIC_ALGORITHMS
        raise unauthorized()


def _check_audience(claims: dict[str, Any], ours: list[str]) -> None:
    """Refuse a token that was made for another application.

    `aud` says whom a token is for. Clerk's and Cognito's tokens have none, and name only the client
    that they were issued to. That client must then be ours, but it never overrules an `aud`.
    """
    if aud := claims.get("aud"):
        if not any(name in ours for name in (aud if isinstance(aud, list) else [aud])):
            raise unauthorized("The token's aud claim is not in TURNSTREAM_JWT_AUDIENCE.")
    elif ours:
        present = [claim for claim in ("azp", "client_id") if claims.get(claim)]
        if not present:
            raise unauthorized("The token has no aud, azp or client_id claim.")
        for claim in present:
            if claims[claim] not in ours:
                raise unauthorized(f"The token's {claim} claim is not in TURNSTREAM_JWT_AUDIENCE.")


def _owner_in(claims: dict[str, Any], claim: str) -> str:
    # Many providers let anyone sign up with any address. Cognito may send the flag as a string.
    if claims.get(f"{claim}_verified") in (False, "false"):
        raise unauthorized(f"The token's {claim} claim is not verified.")
    owner = claims.get(claim)
    return checked_owner(str(owner) if type(owner) is int else owner, f"The token's {claim} claim")


def _secret_keys(secret: str) -> dict[str, jwt.PyJWK]:
    """The secret as a key for each algorithm."""
    if len(secret.encode()) < 32:
        raise SetupError("TURNSTREAM_JWT_SECRET must have at least 32 characters")
    try:
        hmac = jwt.get_algorithm_by_name("HS256")
        jwk = hmac.to_jwk(hmac.prepare_key(secret), as_dict=True)
    except jwt.InvalidKeyError:
        raise SetupError(
            "TURNSTREAM_JWT_SECRET is a shared secret. For public keys, set TURNSTREAM_JWT_JWKS_URL"
        ) from None
    return {algorithm: jwt.PyJWK(jwk, algorithm) for algorithm in _SECRET_ALGORITHMS}


def checked_owner(owner: object, source: str) -> str:
    if not isinstance(owner, str) or not 0 < len(owner) <= MAX_OWNER_CHARS or clean(owner) != owner:
        raise unauthorized(f"{source} must name the owner in 1 to {MAX_OWNER_CHARS} characters.")
    return owner


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


async def identify(request: Request) -> Identity:
    """Every route's login. An app that embeds this one overrides the dependency."""
    identity: Identity = await request.app.state.authenticate(request)
    # A cookie can change hands under an open page, whose draft must not go to the next owner.
    expected = request.headers.get("x-turnstream-expect-owner")
    if expected is not None and unquote(expected) != identity.owner:
        raise unauthorized("Someone else is signed in now.")
    setattr(request.state, OWNER, identity.owner)
    return identity


Asker = Annotated[Identity, Depends(identify)]
