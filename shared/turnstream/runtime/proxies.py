"""The proxy that the environment names for a URL."""

from functools import lru_cache
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass


@lru_cache
def proxy_for(url: str) -> str | None:
    """From `HTTPS_PROXY` and its kin. aiohttp would look them up in a thread for each request."""
    parts = urlsplit(url)
    local = parts.hostname in ("localhost", "127.0.0.1", "::1")
    return None if local or proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
