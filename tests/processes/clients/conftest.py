import asyncio
import contextlib
from pathlib import Path

import httpx
import pytest

from tests.harness.client import KEYS
from tests.harness.processes import Process, eventually, free_port, listens

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def node(need):
    if not (HERE / "node_modules").exists():
        pytest.skip("run `npm ci` in tests/processes/clients")
    return need("node")


@pytest.fixture(scope="session")
def driver_url(node, tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("driver") / "log"
    driver = Process([node, HERE / "driver.mjs", port], log).spawn()
    try:
        asyncio.run(eventually(lambda: not driver.alive or listens(port), 60))
        assert driver.alive, driver.output
        yield f"http://127.0.0.1:{port}"
    finally:
        driver.kill()


@pytest.fixture
def urls(redis_server, database_url):
    """The libraries meet only the real services. The tests of the routes use both kinds."""
    return redis_server.url, database_url


@pytest.fixture
async def connect(driver_url):
    """`await connect(kind, url, ...)` is a stock client. It resumes on the later replicas."""
    from tests.processes.clients import stock

    async with contextlib.AsyncExitStack() as stack:
        driver = httpx.AsyncClient(base_url=driver_url, timeout=60, trust_env=False, verify=False)
        await stack.enter_async_context(driver)

        async def connect(kind, *urls):
            if kind == "openai-python":
                client = stock.OpenAiPython(urls)
                await stack.enter_async_context(client.sdk)
            else:
                client = (stock.AiSdk if kind in stock.AI_SDK else stock.OpenAiJs)(driver)
                await client.new(kind, urls, KEYS["ada"], client.id)
            return client

        yield connect
