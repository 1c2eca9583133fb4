"""The URLs of Redis and the database: an option works, or is refused by name."""

from urllib.parse import quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnstream.errors import SetupError
from turnstream.redis import url as redis_url
from turnstream.redis.client import Redis
from turnstream.settings import Settings
from turnstream.store import url as database_url

SECRET = "hunter2"
words = st.text(st.characters(codec="utf-8"), min_size=1, max_size=8)
hosts = st.sampled_from(["db", "db.example.com", "10.0.0.1", "::1", "fe80::2"])
addresses = st.lists(st.tuples(hosts, st.integers(1, 65535)), min_size=1, max_size=3)
pieces = st.sampled_from(
    [
        *":/?@#&=,[]% ",
        *("host", "::1", "0", "5432", "99999", "²", "%00", "%ff", "true", "system", "none"),
        *("?ssl=", "&sslmode=", "&sslrootcert=", "&sslcert=", "?host=", "&port=", "&schema="),
        *("?pgbouncer=", "?db=", "&max_connections=", "?ssl_ca_certs=", "&ssl_cert_reqs="),
    ]
)


def spell(addresses):
    return ",".join(f"[{h}]:{port}" if ":" in h else f"{h}:{port}" for h, port in addresses)


def parse(url):
    return (database_url if url.startswith("postgres") else redis_url).parse(url)


@given(words, words, words, addresses, st.booleans())
def test_a_database_url_gives_back_what_went_into_it(user, password, name, addresses, in_query):
    if in_query:
        values = {"user": user, "password": password, "dbname": name, "host": spell(addresses)}
        parsed = parse(f"postgresql://?{urlencode(values)}")
    else:
        login = f"{quote(user, safe='')}:{quote(password, safe='')}"
        parsed = parse(f"postgresql://{login}@{spell(addresses)}/{quote(name, safe='')}")

    assert parsed.addresses == addresses
    assert [parsed.connection[k] for k in ("user", "password", "database")] == [
        user,
        password,
        name,
    ]


@given(words, words, addresses, st.integers(0, 99))
def test_a_redis_url_gives_back_what_went_into_it(user, password, addresses, db):
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"

    direct = parse(f"redis://{login}@{spell(addresses[:1])}/{db}")
    watched = parse(f"redis+sentinel://{login}@{spell(addresses)}/chat/{db}")

    assert watched.connection == {"username": user, "password": password, "db": db}
    assert (watched.sentinels.addresses, watched.sentinels.service) == (addresses, "chat")
    host, port = addresses[0]
    assert direct.connection == watched.connection | {"host": host, "port": port}


@given(
    st.sampled_from(["postgres", "redis", "rediss", "rediss+sentinel", "unix"]),
    st.lists(pieces, max_size=12),
)
def test_any_url_is_read_or_refused_without_its_password(scheme, pieces):
    url = f"{scheme}://app:{SECRET}@{''.join(pieces)}"
    try:
        parse(url) if scheme == "postgres" else Redis(Settings(redis_url=url))
    except SetupError as error:
        assert "_URL" in str(error) and SECRET not in str(error)


@pytest.mark.parametrize(
    ("url", "addresses", "user", "password"),
    [
        ("app@corp:a/b?c#d@db/chat", [("db", None)], "app@corp", "a/b?c#d"),
        ("db:5433/chat?user=app@corp", [("db", 5433)], "app@corp", None),
        ("app@/chat?host=/cloudsql/a:b:c", [("/cloudsql/a:b:c", None)], "app", None),
        ("app@localhost:5433/chat?host=/run", [("/run", 5433)], "app", None),
        ("%2Frun%2Fpostgresql/chat", [("/run/postgresql", None)], None, None),
        ("/chat?host=a:1&host=b:2", [("a", 1), ("b", 2)], None, None),
        ("/chat?host=a,b&port=1,2", [("a", 1), ("b", 2)], None, None),
        ("/chat", [(None, None)], None, None),
    ],
)
def test_each_way_to_name_a_database_host_and_login(url, addresses, user, password):
    parsed = parse(f"postgresql://{url}")

    assert (parsed.addresses, parsed.connection["database"]) == (addresses, "chat")
    assert (parsed.connection["user"], parsed.connection["password"]) == (user, password)


@pytest.mark.parametrize(
    ("url", "clue"),
    [
        ("postgres://db/chat?sslmod=require", "Did you mean 'sslmode'"),
        ("postgres://db/chat?sslmode=yes-please", "'sslmode' must be one of"),
        ("postgres://db/chat?sslmode=verify-ca", "sslrootcert"),
        ("postgres://db/chat?sslmode=require&sslrootcert=missing.pem", "'sslrootcert'"),
        ("postgres://db/chat?sslmode=disable&sslrootcert=system", "'sslrootcert'"),
        ("postgres://db/chat?sslcert=missing.pem", "'sslcert'"),
        ("postgres://db/chat?gssencmode=require", "'gssencmode'"),
        ("postgres://db/chat?hostaddr=10.0.0.1", "'hostaddr'"),
        ("postgres://db/chat?pgbouncer=true&schema=chat", "'schema'"),
        ("postgres://a,b/chat?port=1,2,3", "'port'"),
        ("redis://cache?ssl=true", "rediss://"),
        ("redis://cache?ssl_ca_certs=ca.pem", "rediss://"),
        ("rediss://cache?ssl_ca_certs=missing.pem", "'ssl_ca_certs'"),
        ("rediss://cache?ssl_check_hostname=perhaps", "'ssl_check_hostname'"),
        ("redis://cache?abortConnect=false", "'abortConnect'"),
        ("redis://cache?max_connections=1", "'max_connections'"),
        ("redis://cache/chat", "is not like"),
        ("redis://one,two", "sentinel"),
        ("redis+sentinel://one,two", "must name the master"),
    ],
)
def test_what_cannot_work_is_refused_by_name(url, clue):
    with pytest.raises(SetupError, match=clue):
        parse(url)


async def test_options_for_other_redis_clients_do_no_harm(redis_server):
    query = "protocol=3&decode_responses=True&socket_timeout=0.001&retry_on_timeout=true&family=0"
    redis = Redis(Settings(redis_url=f"{redis_server.url}/2?{query}&client_name=chat"))

    waited = await redis.call(redis.execute("BLPOP", "nothing", 0.05))
    info = await redis.call(redis.execute("CLIENT", "INFO"))

    await redis.close()
    assert waited is None and b"name=chat" in info and b"db=2" in info
