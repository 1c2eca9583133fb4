"""Every setting, read from `TURNSTREAM_*` variables."""

import difflib
import logging
import os
import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import msgspec
import msgspec.inspect

from turnstream.errors import SetupError

logger = logging.getLogger(__name__)

YEAR_S = 365 * 86400
Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Positive = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
Bytes = Annotated[int, msgspec.Meta(ge=2**20, le=2**50)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=100 * YEAR_S)]
Duration = Annotated[float, msgspec.Meta(gt=0, le=YEAR_S)]
Port = Annotated[int, msgspec.Meta(ge=1, le=65535)]

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]+)?")
_BASE_URL = re.compile(rf"{_ORIGIN.pattern}(/[\w.~%-]*)*", re.IGNORECASE | re.ASCII)
_BUCKET = re.compile(r"s3://[\w.-]+(/[\w-][\w.-]*)*/?", re.ASCII)
_SCHEMES = {
    "redis_url": ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel"),
    "database_url": ("postgres", "postgresql", "postgresql+asyncpg", "sqlite"),
    "jwt_jwks_url": ("https", "http"),
    "openai_base_url": ("https", "http"),
    "webhook_url": ("https", "http"),
    "public_url": ("https", "http"),
    "bucket_url": ("s3",),
    "bucket_endpoint": ("https", "http"),
}


class Settings(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    redis_url: str | None = None
    redis_prefix: str = "turnstream:"
    database_url: str | None = None
    database_pool_size: Positive = 10

    api_keys: str = ""
    service_key: str | None = None
    jwt_secret: str | None = None
    jwt_jwks_url: str | None = None
    jwt_issuer: str | None = None
    jwt_audience: str | None = None
    jwt_owner_claim: str = "sub"
    jwt_cookie: str | None = None
    cors_origins: str = ""

    agents: str | None = None
    model: str | None = None
    openai_base_url: str = "https://api.openai.com/v1"
    openai_api_key: str | None = None
    model_idle_timeout_s: Duration = 600
    model_context_window: Positive | None = None

    log_retention_s: Duration = 600
    max_log_bytes: Bytes | None = None
    keepalive_s: Seconds = 15
    stall_timeout_s: Duration = 60
    tool_preview_bytes: Count = 2048
    history_messages: Positive = 1000

    max_file_bytes: Positive = 100 * 2**20
    max_unsent_bytes: Bytes = 2 * 2**30
    unsent_file_s: Duration = 86400
    history_files_bytes: Count = 24 * 2**20
    file_link_s: Duration = 86400
    public_url: str | None = None
    bucket_url: str | None = None
    bucket_endpoint: str | None = None
    bucket_region: str | None = None
    bucket_access_key: str | None = None
    bucket_secret_key: str | None = None

    max_body_bytes: Positive = 32 * 2**20
    receive_timeout_s: Duration = 30
    max_prompt_chars: Positive = 4_000_000
    max_output_chars: Positive = 8_000_000
    max_turns_per_owner: Count = 1000
    max_viewers_per_owner: Count = 2000
    max_queued: Positive = 10_000
    turn_timeout_s: Duration = 3600
    queue_timeout_s: Duration = 600

    worker_concurrency: Positive = 2000
    worker_memory_bytes: Annotated[int, msgspec.Meta(ge=2**20, le=2**50)] = 512 * 2**20
    drain_s: Seconds = 10
    grace_s: Seconds = 3600

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"
    log_exception_text: bool = False
    metrics_key: str | None = None
    metrics_port: Port | None = None
    metrics_host: str = "127.0.0.1"
    webhook_url: str | None = None
    webhook_secret: str | None = None
    purge_after_s: Seconds = 30 * 86400

    @classmethod
    def from_env(cls, environ: Mapping[str, str] = os.environ, /, **overrides: Any) -> Self:
        """Settings from the environment, where an empty variable counts as unset."""
        values = {}
        for field in msgspec.structs.fields(cls):
            if text := _unquoted(environ.get(variable(field.name), "")):
                if field.name in ("log_level", "log_format"):
                    text = text.lower()
                try:
                    values[field.name] = msgspec.convert(text, field.type, strict=False)
                except msgspec.ValidationError as error:
                    problem = _expected(field.type) or error
                    raise SetupError(f"{variable(field.name)}={text!r}: {problem}") from None
        _warn_of_typos(environ, [variable(name) for name in cls.__struct_fields__])
        return cls(**values | overrides)

    def __post_init__(self) -> None:
        for name, schemes in _SCHEMES.items():
            if (url := getattr(self, name)) and url.partition("://")[0] not in schemes:
                starts = ", ".join(f"{scheme}://" for scheme in schemes)
                raise SetupError(f"{variable(name)} must start with one of {starts}")
        if self.jwt_jwks_url and not (self.jwt_issuer and self.audiences):
            raise SetupError(
                "TURNSTREAM_JWT_JWKS_URL needs TURNSTREAM_JWT_ISSUER and TURNSTREAM_JWT_AUDIENCE,"
                " or tokens made for other applications would be accepted"
            )
        if self.jwt_cookie and not (self.jwt_secret or self.jwt_jwks_url):
            raise SetupError(
                "TURNSTREAM_JWT_COOKIE needs TURNSTREAM_JWT_SECRET or TURNSTREAM_JWT_JWKS_URL"
            )
        if self.webhook_url and not self.webhook_secret:
            raise SetupError("TURNSTREAM_WEBHOOK_URL needs TURNSTREAM_WEBHOOK_SECRET")
        self._check_files()
        # Reading them checks them.
        _ = self.owner_by_key, self.origins

    def _check_files(self) -> None:
        if self.public_url and not _BASE_URL.fullmatch(self.public_url):
            raise SetupError("TURNSTREAM_PUBLIC_URL is not like https://example.com/chat")
        if self.bucket_url and not _BUCKET.fullmatch(self.bucket_url):
            raise SetupError("TURNSTREAM_BUCKET_URL is not like s3://BUCKET or s3://BUCKET/PREFIX")
        if self.bucket_endpoint and not _BASE_URL.fullmatch(self.bucket_endpoint):
            raise SetupError("TURNSTREAM_BUCKET_ENDPOINT is not like https://s3.example.com")
        if self.bucket_endpoint and not self.bucket_url:
            raise SetupError("TURNSTREAM_BUCKET_ENDPOINT needs TURNSTREAM_BUCKET_URL")
        # With no keys the library looks for the machine's AWS role, which is for AWS alone.
        keys = (self.bucket_access_key, self.bucket_secret_key)
        if (self.bucket_endpoint or any(keys)) and not all(keys):
            raise SetupError(
                "Set both TURNSTREAM_BUCKET_ACCESS_KEY and TURNSTREAM_BUCKET_SECRET_KEY. Only a"
                " bucket with no TURNSTREAM_BUCKET_ENDPOINT can do without them"
            )

    def __repr__(self) -> str:
        return "Settings(…)"  # they hold secrets

    @cached_property
    def owner_by_key(self) -> dict[str, str]:
        pairs = [item.partition(":") for item in _items(self.api_keys)]
        keys = [(key.strip(), owner.strip()) for owner, _, key in pairs]
        for number, (key, owner) in enumerate(keys, 1):
            if not (owner and re.fullmatch(r"[^\s;]+", key)):
                raise SetupError(
                    f"TURNSTREAM_API_KEYS: entry {number} is not owner:key. Put commas between"
                    " entries, and no space or semicolon in a key"
                )
        if any(count > 1 for count in Counter(key for key, _ in set(keys)).values()):
            raise SetupError("TURNSTREAM_API_KEYS gives one key to two owners")
        return dict(keys)

    @cached_property
    def audiences(self) -> list[str]:
        return _items(self.jwt_audience or "")

    @cached_property
    def origins(self) -> list[str]:
        """As a browser spells them."""
        origins = [item.rstrip("/").lower() for item in _items(self.cors_origins)]
        for origin in origins:
            if origin != "*" and not _ORIGIN.fullmatch(origin):
                raise SetupError(
                    f"TURNSTREAM_CORS_ORIGINS: {origin!r} is not like https://app.example.com"
                )
        return [o.removesuffix(":443" if o.startswith("https:") else ":80") for o in origins]


def variable(setting: str) -> str:
    """The environment variable behind a setting."""
    return setting.upper() if setting.startswith("openai_") else f"TURNSTREAM_{setting.upper()}"


def _items(text: str) -> list[str]:
    return [item.strip() for item in re.split(r"[,\n]", text) if item.strip()]


def _unquoted(text: str) -> str:
    """`docker run --env-file` passes on the quotes that other readers of such a file remove."""
    return re.sub(r"""\A(["'])(.*)\1\Z""", r"\2", text.strip(), flags=re.DOTALL).strip()


def _expected(shape: Any) -> str | None:
    kind = msgspec.inspect.type_info(shape)
    match kind.types[0] if isinstance(kind, msgspec.inspect.UnionType) else kind:
        case msgspec.inspect.IntType(ge=int(least), le=int(most)):
            return f"expected a whole number from {least} to {most}, in digits alone"
        case msgspec.inspect.FloatType(ge=least, le=most) if most:
            start = "above 0" if least is None else f"from {least:g}"
            return f"expected seconds {start} up to {most:.0f}, such as 30 or 0.5"
        case msgspec.inspect.BoolType():
            return "expected true or false"
        case msgspec.inspect.LiteralType(values=choices):
            return f"expected one of {', '.join(map(str, choices))}"
    return None


def _warn_of_typos(environ: Mapping[str, str], known: list[str]) -> None:
    """Only a warning: Kubernetes and others make variables with this prefix too."""
    for name in environ:
        unknown = name.upper().startswith("TURNSTREAM_") and name not in known
        if unknown and (close := difflib.get_close_matches(name.upper(), known, 1, 0.92)):
            logger.warning("%s is not a setting, and is ignored. Did you mean %s?", name, close[0])
