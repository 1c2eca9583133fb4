"""Reads a PostgreSQL URL as libpq, SQLAlchemy, Prisma and hosted services write it.

An option works, or is refused by name. asyncpg would send any that it does not know to the server
as a setting, and the failed connection would look like an outage.
"""

import os
import re
import ssl
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlencode

from turnstream.errors import SetupError
from turnstream.runtime.url_options import Options

VARIABLE = "TURNSTREAM_DATABASE_URL"
MALFORMED = (
    f"{VARIABLE} is not like postgresql://user:password@host:5432/name; "
    "percent-encode any special characters in its password"
)

# A password may hold anything but @, and a user's name may hold that too.
_LOGIN = re.compile(r"(?P<user>[^:/?]*)(?::(?P<password>[^@]*))?@")
_AT_IN_AN_OPTION = re.compile(r"[^@/?:]*(:\d+[^@/?]*)?(/[^@?]*)?\?[^@]*=[^@&]*@")
_ADDRESS = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:@\[\]\s]*))(?::(?P<port>\d{0,5}))?")

_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_OTHER_MODES = {"true": "require", "1": "require", "no-verify": "require"}
_OTHER_MODES |= {"false": "disable", "0": "disable"}
_TLS_VERSIONS = {"tlsv1.2": "TLSv1.2", "tlsv1.3": "TLSv1.3"}
_SESSION_KINDS = ("any", "primary", "standby", "prefer-standby", "read-write", "read-only")
_SERVER_SETTINGS = (
    *("application_name", "options", "search_path", "timezone"),
    *("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"),
)
# Other clients tune these. Here the pool has its own setting, and each connection and statement has
# a time limit, which finds a dead link sooner than TCP would.
_NO_EFFECT = (
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("connect_timeout", "tcp_user_timeout", "socket_timeout", "pool_timeout", "connection_limit"),
    *("load_balance_hosts", "fallback_application_name", "client_encoding"),
    *("sslcompression", "sslsni", "uselibpqcompat"),
)

Address = tuple[str | None, int | None]


@dataclass(frozen=True, repr=False)
class PostgresUrl:
    addresses: list[Address]
    """To try in order. A missing part comes from PGHOST or PGPORT, or is the default."""
    connection: dict[str, Any]
    """Keywords for `asyncpg.connect`."""
    prepares: bool
    """False behind a pooler that may give each transaction another session."""
    checks_server: bool
    """Whether the server must show a certificate that we trust."""


def parse(url: str) -> PostgresUrl:
    rest = url.partition("://")[2]
    login = None if _AT_IN_AN_OPTION.match(rest) else _LOGIN.match(rest)
    place, _, query = rest[login.end() if login else 0 :].partition("?")
    hosts, _, name = place.partition("/")
    options = Options(VARIABLE, query)
    options.texts(*_NO_EFFECT)
    options.choice("gssencmode", ("disable", "prefer"))

    addresses, prepares = _addresses(hosts, options), _prepares(options)
    user, password = (unquote(part or "") for part in (login.groups() if login else ("", "")))
    given = options.texts("user", "password", "dbname", "database")
    passed_on = options.texts("passfile", "service", "krbsrvname")
    # Of several hosts, only the primary takes our writes.
    kind = options.choice("target_session_attrs", _SESSION_KINDS)
    if kind or len(addresses) > 1:
        passed_on["target_session_attrs"] = kind or "primary"
    tls, context = _tls(options)
    connection = {
        "dsn": f"postgresql://?{urlencode(passed_on | tls)}",
        "user": user or given.get("user"),
        "password": password or given.get("password"),
        "database": unquote(name) or given.get("dbname") or given.get("database"),
        "server_settings": _server_settings(options, prepares),
        "ssl": context,
    }
    options.refuse_the_rest("A server setting goes in options=-c%20NAME=VALUE.")
    mode = tls.get("sslmode", "")
    checks = (
        bool(context) or mode.startswith("verify") or (mode == "require" and "sslrootcert" in tls)
    )
    return PostgresUrl(addresses, connection, prepares, checks)


def _addresses(hosts: str, options: Options) -> list[Address]:
    specs = ",".join(options.every("host")).split(",")
    addresses = [_address(spec, encoded=False) for spec in specs if spec]
    in_front = [_address(spec, encoded=True) for spec in hosts.split(",")]
    if len(addresses) == len(in_front) == 1:  # as in localhost:5433/name?host=/run/postgresql
        addresses = [(addresses[0][0], addresses[0][1] or in_front[0][1])]
    addresses = addresses or in_front
    if not (ports := ",".join(options.every("port"))):
        return addresses
    numbers = ports.split(",") * (1 if "," in ports else len(addresses))
    if len(numbers) != len(addresses) or not all(map(_is_port, numbers)):
        raise options.error("port", "must be one port, or one for each host")
    return [(host, port or int(n)) for (host, port), n in zip(addresses, numbers, strict=True)]


def _address(spec: str, *, encoded: bool) -> Address:
    if spec.startswith("/"):  # a socket's folder, whose name may hold colons
        return spec, None
    found = _ADDRESS.fullmatch(spec)
    if not found or (found["port"] and not _is_port(found["port"])):
        raise SetupError(MALFORMED)
    host = found["v6"] or found["host"]
    return (unquote(host) if encoded else host) or None, int(found["port"] or 0) or None


def _is_port(text: str) -> bool:
    return text.isdecimal() and len(text) < 6 and 0 < int(text) < 2**16


def _prepares(options: Options) -> bool:
    caches = [options.number(f"{kind}statement_cache_size") for kind in ("", "prepared_")]
    pooled, supabase = options.flag("pgbouncer"), options.texts("supa", "workaround")
    if pooled is None:
        pooled = any("pooler" in mark for mark in supabase.values())
    return not pooled and 0 not in caches


def _server_settings(options: Options, prepares: bool) -> dict[str, str]:
    settings = options.texts(*_SERVER_SETTINGS)
    for name, schema in options.texts("schema", "currentSchema").items():
        if schema == "public":  # the default, and a pooler would refuse to pass it on
            continue
        if not prepares:
            raise options.error(
                name, "cannot pass a pooler. Use ALTER ROLE … SET search_path in its place"
            )
        settings["search_path"] = '"{}"'.format(schema.replace('"', '""'))
    return settings


def _tls(options: Options) -> tuple[dict[str, str], ssl.SSLContext | None]:
    """The options that asyncpg reads itself, and a context if the system's authorities are used."""
    tls = options.texts("sslrootcert", "sslcrl", "sslcert", "sslkey", "sslpassword")
    for name in "ssl_min_protocol_version", "ssl_max_protocol_version":
        if version := options.choice(name, _TLS_VERSIONS):
            tls[name] = _TLS_VERSIONS[version]
    if negotiation := options.choice("sslnegotiation", ("postgres", "direct")):
        tls["sslnegotiation"] = negotiation
    root = tls.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    mode = _mode(options, root, root_in_url=bool(tls.pop("sslrootcert", None)))
    if mode:
        tls["sslmode"] = mode
    if mode == "disable":
        return {"sslmode": mode}, None

    has_own_root = root or os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))
    if mode == "verify-ca" and not has_own_root:
        raise options.error("sslmode", "cannot be verify-ca without sslrootcert")
    by_system = root == "system" or (mode == "verify-full" and not has_own_root)
    context = ssl.create_default_context() if by_system else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if path := tls.get("sslcert"):
        key, password = tls.get("sslkey", os.environ.get("PGSSLKEY")), tls.get("sslpassword", "")
        options.load_certificate("sslcert", context, path, key, password)
    if path := tls.get("sslcrl"):
        options.check_authorities("sslcrl", path)
    if by_system:
        for name in tls.keys() & {"sslcrl", "ssl_min_protocol_version", "ssl_max_protocol_version"}:
            raise options.error(name, "needs sslrootcert to name a file")
        context.set_alpn_protocols(["postgresql"])
        return tls, context
    if root:
        options.check_authorities("sslrootcert", root)
        tls["sslrootcert"] = root
    return tls, None


def _mode(options: Options, root: str | None, *, root_in_url: bool) -> str | None:
    """`sslmode`, or what stands for it in another client's URL."""
    named = [options.choice(name, (*_MODES, *_OTHER_MODES)) for name in ("sslmode", "ssl")]
    modes = [_OTHER_MODES.get(mode, mode) for mode in named if mode]
    mode = max(modes, key=_MODES.index, default=os.environ.get("PGSSLMODE"))
    strict = options.choice("sslaccept", ("strict", "accept_invalid_certs")) == "strict"
    binds = options.choice("channel_binding", ("require", "prefer", "disable")) == "require"
    if root == "system" or strict:
        # Anyone can get a public authority's certificate for some host, so the name must match.
        if mode in ("disable", "allow"):
            raise options.error("sslaccept" if strict else "sslrootcert", f"cannot go with {mode}")
        return "verify-full"
    # These ask for a secure link, and the default mode would check nothing and settle for no TLS.
    if binds and mode in ("allow", "prefer"):
        return "require"
    return mode or ("require" if root_in_url or binds else None)
