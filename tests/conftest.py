import asyncio
import gc
import os
import shutil
import subprocess

import pytest
from aiohttp import web
from hypothesis import HealthCheck, settings

from tests.harness import services
from tests.harness.client import parts_of
from tests.harness.cluster import TURNSTREAM, Cluster, environment, migrated
from tests.harness.local import Local, Scripted
from tests.harness.processes import eventually
from tests.harness.provider import Provider, say
from tests.harness.receiver import Receiver
from tests.harness.services import Postgres, RedisServer
from turnstream.model import http

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--bare",
        action="store_true",
        help="skip the tests that need a program besides Python, even where it is installed",
    )


def pytest_configure(config):
    services.bare = config.getoption("bare")


def pytest_xdist_auto_num_workers():
    """Three for two cores, since a test waits for about a third of its time.

    More would finish no sooner, and would starve the processes whose leases the tests time.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores + (cores + 1) // 2, 8)


def pytest_collection_finish():
    # As in a real replica: a full collection of all that is imported would stall the event loop.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    # Tests send lone surrogates on purpose, and xdist cannot pass on a captured log that has one.
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return _fail_if_skipped(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    return _fail_if_skipped(report)


def _fail_if_skipped(report):
    """What a developer's machine may skip for want of a program, CI must run."""
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def need():
    """`need("node")` is that program's path, and skips the test if it is not installed."""
    return services.need


@pytest.fixture(scope="session")
def postgres():
    """One server for each pytest process. A test that harms PostgreSQL starts its own."""
    server = Postgres()
    try:
        asyncio.run(server.start())
        server.template = asyncio.run(migrated(server.new_database()))
        yield server
    finally:
        server.remove()


@pytest.fixture
async def redis_server(tmp_path):
    """A server of this test's own."""
    server = RedisServer(tmp_path)
    try:
        yield await server.start()
    finally:
        server.kill()


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    """Copying this file is much quicker than migrating another."""
    file = tmp_path_factory.mktemp("migrated") / "test.db"
    asyncio.run(migrated(f"sqlite:///{file}"))
    return file


@pytest.fixture
def database_url(request, postgres):
    """A PostgreSQL database. It is empty, unless the test's `local` or `cluster` is to use it."""
    url = postgres.new_database(migrated=bool({"local", "cluster"} & set(request.fixturenames)))
    yield url
    postgres.drop(url)


@pytest.fixture(params=["fakeredis+sqlite", "redis+postgresql"])
def urls(request, tmp_path):
    if request.param == "fakeredis+sqlite":
        return None, f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("redis_server").url, request.getfixturevalue("database_url")


@pytest.fixture
async def local(urls, migrated_sqlite):
    """An in-process stack, once on each kind of storage. No test may leave a key for ever."""
    if file := urls[1].partition("sqlite:///")[2]:
        shutil.copy(migrated_sqlite, file)
    async with Local(*urls) as stack:
        yield stack
        if stack.backend:
            redis = stack.backend.redis.client
            assert [key for key in await redis.keys() if await redis.pttl(key) == -1] == []


@pytest.fixture
def scripted():
    return Scripted()


@pytest.fixture
async def cluster(tmp_path, redis_server, database_url):
    """Real Redis and a migrated PostgreSQL database, with no replica or worker started yet."""
    cluster = Cluster(tmp_path, redis_server, database_url)
    try:
        await cluster.migrate()  # for a test that brings its own server
        yield cluster
    finally:
        await cluster.close()
        for process in cluster.processes:
            print(f"--- {process.log.name}\n{process.output[-4000:]}")


@pytest.fixture
async def provider():
    async with Provider() as provider:
        yield provider
        await http.close()


@pytest.fixture
def settled(provider):
    """Reads a stream to its end, checks what must hold after any fault, and returns its last
    event. The provider checks the history that the next message is sent with."""

    async def check(client, stream):
        end = await stream.finish()
        assert [f.event for f in stream.frames if f.event in ("done", "error")] == [end["type"]]
        assert (await client.message(stream.turn_id))["parts"] == parts_of(stream.frames)
        await eventually(lambda: provider.open == 0)
        provider.script(say("Next."))
        body = {"prompt": "And now?", "sessionId": stream.session_id}
        assert (await client.json("POST", "/turn", json=body))["response"] == "Next."
        return end

    return check


@pytest.fixture
async def receiver():
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/{path:.*}", receiver.handle)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", receiver.port).start()
    yield receiver
    await runner.cleanup()


@pytest.fixture
def command(tmp_path):
    """Runs `turnstream` with these words and settings, to its end."""

    def run(*words, **settings):
        options = {"capture_output": True, "text": True, "cwd": tmp_path, "timeout": 100}
        env = environment(**settings)
        return asyncio.to_thread(subprocess.run, [*TURNSTREAM, *words], env=env, **options)

    return run
