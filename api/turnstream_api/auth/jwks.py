"""An identity provider's signing keys.

Anyone can send a token with a new key id, so a request never decides how often they are fetched.
"""

import asyncio
import math
import time

import jwt

from turnstream.errors import Unavailable
from turnstream.runtime.outage import Outage

PAUSE_S = 10
"""The least time from the end of one fetch to the next, whether or not it worked."""
FRESH_S = 300
USABLE_S = 3600
"""How long the last keys serve while the provider is down."""


class SigningKeys:
    def __init__(self, url: str) -> None:
        # Some providers' firewalls turn away urllib's own name.
        headers = {"User-Agent": "turnstream"}
        self._client = jwt.PyJWKClient(url, cache_jwk_set=False, headers=headers, timeout=5)
        self._outage = Outage("The JWKS endpoint")
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = self._tried_at = -math.inf
        self._failed = False
        self._fetching: asyncio.Task[None] | None = None

    async def get(self, key_id: str | None) -> jwt.PyJWK | None:
        """The key, or None if the provider has no such key. A usable key never waits."""
        now = time.monotonic()
        if now - self._fetched_at > USABLE_S:
            self._keys = {}
        wanted = key_id not in self._keys or now - self._fetched_at > FRESH_S
        if wanted and not self._fetching and now - self._tried_at >= PAUSE_S:
            self._fetching = asyncio.create_task(self._fetch())
        if key_id not in self._keys and self._fetching:
            await asyncio.shield(self._fetching)
        if key_id not in self._keys and self._failed:
            raise Unavailable("The JWKS endpoint")
        return self._keys.get(key_id)

    async def _fetch(self) -> None:
        try:
            keys = await asyncio.to_thread(self._client.get_signing_keys)
        except (jwt.PyJWTError, OSError, ValueError) as error:
            self._outage.note(error)
            self._failed = True
        else:
            self._outage.end()
            self._keys = {key.key_id: key for key in keys}
            self._failed, self._fetched_at = False, time.monotonic()
        finally:
            self._fetching, self._tried_at = None, time.monotonic()
