import pytest

from turnstream_api.http.page import STATIC

pytest.importorskip("playwright")  # which skips this whole folder
from tests.browser.site import running_site


@pytest.fixture(scope="session")
def chromium(need):
    if not (STATIC / "index.html").exists():
        pytest.skip("the page is not built: run `npm ci && npm run build` in web/")
    return need("chromium")


@pytest.fixture
def settings():
    """A test parametrizes this to change the settings of its replica and worker."""
    return {}


@pytest.fixture
def back_forward_cache():
    """Browsers have it on. Playwright turns it off, and loses track of a page that it restores."""
    return False


@pytest.fixture
async def site(chromium, cluster, settings, back_forward_cache):
    """No test may meet an uncaught exception, or anything that the page's policy had to block."""
    cluster.settings |= settings
    problems = []

    def on_console(message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            problems.append(message.text)

    async with running_site(cluster, chromium, back_forward_cache) as site:
        site.context.on("weberror", lambda failure: problems.append(failure.error.message))
        site.context.on("console", on_console)
        yield site
    assert problems == []
