"""Reads TURNSTREAM_REDIS_URL into what redis-py needs. An option works, or is refused by name."""

import ssl
from dataclasses import dataclass
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from turnstream.errors import SetupError
from turnstream.runtime.url_options import Options

VARIABLE = "TURNSTREAM_REDIS_URL"
SENTINEL_PORT = 26379
# Other clients tune these. Here each call has its own time limit, replies are read as RESP2 bytes,
# and no command is sent twice, since it may have landed the first time.
_NO_EFFECT = (
    *("timeout", "socket_timeout", "socket_connect_timeout", "health_check_interval"),
    *("retry_on_timeout", "protocol", "decode_responses", "encoding", "family"),
)
_CERT_REQS = ("required", "optional", "none", "cert_required", "cert_optional", "cert_none")


@dataclass(frozen=True, repr=False)
class Sentinels:
    addresses: list[tuple[str, int]]
    service: str
    connection: dict[str, Any]


@dataclass(frozen=True, repr=False)
class RedisUrl:
    connection: dict[str, Any]
    """Keywords for a pool. Behind Sentinel they have no address."""
    tls: bool
    sentinels: Sentinels | None = None


def parse(url: str) -> RedisUrl:
    try:
        return _parse(url)
    except ValueError:
        raise SetupError(
            f"{VARIABLE} is not like redis://:password@host:6379/0; "
            "percent-encode any special characters in its password"
        ) from None


def _parse(url: str) -> RedisUrl:
    scheme, _, rest = url.partition("://")
    tls, behind_sentinel = scheme.startswith("rediss"), scheme.endswith("+sentinel")
    parts, hosts = _split(rest)
    options = Options(VARIABLE, parts.query)
    options.texts(*_NO_EFFECT)
    secure = _tls(options, tls)
    connection = secure | {
        "username": options.text("username"),
        "password": options.text("password"),
        "client_name": options.text("client_name"),
        "db": options.number("db"),
        # A subscription keeps one to itself.
        "max_connections": options.number("max_connections", least=2),
    }
    connection["username"] = unquote(parts.username or "") or connection["username"]
    connection["password"] = unquote(parts.password or "") or connection["password"]
    keepalive, db, sentinels = options.flag("socket_keepalive"), parts.path.strip("/"), None
    if scheme == "unix":
        if not parts.path:
            raise ValueError
        connection["path"], db = unquote(parts.path), ""
    elif behind_sentinel:
        service, _, db = db.partition("/")
        if not service:
            raise SetupError(f"{VARIABLE} must name the master, as in {scheme}://one,two/NAME")
        login = {name: options.text(f"sentinel_{name}") for name in ("username", "password")}
        addresses = [_address(host, SENTINEL_PORT) for host in hosts]
        sentinels = Sentinels(addresses, unquote(service), secure | login)
    elif len(hosts) > 1:
        raise SetupError(f"{VARIABLE} has several hosts, which only {scheme}+sentinel:// takes")
    else:
        connection["host"], connection["port"] = _address(hosts[0], 6379)
    if scheme != "unix":
        connection["socket_keepalive"] = keepalive
    if db and not db.isdecimal():
        raise ValueError
    if db and connection["db"] is None:
        connection["db"] = int(db)
    options.refuse_the_rest()
    return RedisUrl({k: v for k, v in connection.items() if v is not None}, tls, sentinels)


def _split(rest: str) -> tuple[SplitResult, list[str]]:
    """The hosts are taken out first, because `urlsplit` refuses a list with an IPv6 address."""
    end = min((rest.index(mark) for mark in "/?#" if mark in rest), default=len(rest))
    login, at, hosts = rest[:end].rpartition("@")
    parts = urlsplit(f"//{login}{at}host{rest[end:]}")
    if parts.fragment:
        raise ValueError
    return parts, hosts.split(",")


def _address(text: str, default_port: int) -> tuple[str, int]:
    address = urlsplit(f"//{text}")
    return unquote(address.hostname or "localhost"), address.port or default_port


def _tls(options: Options, tls: bool) -> dict[str, Any]:
    if options.flag("ssl") not in (None, tls):
        raise options.error("ssl", "contradicts the scheme. TLS is rediss://, and none is redis://")
    given = options.texts("ssl_ca_certs", "ssl_ca_data", "ssl_certfile", "ssl_keyfile")
    given |= options.texts("ssl_ciphers")
    if requirement := options.choice("ssl_cert_reqs", _CERT_REQS):
        given["ssl_cert_reqs"] = requirement.removeprefix("cert_")
    checks_name = options.flag("ssl_check_hostname")
    if not tls:
        for name in [*given, *["ssl_check_hostname"] * bool(checks_name)]:
            raise options.error(name, "needs rediss://. This URL would connect without TLS")
        return {}
    if path := given.get("ssl_ca_certs"):
        options.check_authorities("ssl_ca_certs", path)
    if path := given.get("ssl_certfile"):
        key = given.setdefault("ssl_keyfile", path)  # redis-py sends no certificate without one
        options.load_certificate("ssl_certfile", ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), path, key)
    checks_chain = given.get("ssl_cert_reqs") != "none"
    if checks_name and not checks_chain:
        raise options.error("ssl_check_hostname", "cannot be true with ssl_cert_reqs=none")
    # redis-py 5 would accept a certificate that was issued for any host.
    return {**given, "ssl_check_hostname": checks_chain and checks_name is not False}
