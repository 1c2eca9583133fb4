"""Delivers the outbox. A webhook leaves it only once the receiver has answered with a 2xx."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence

import aiohttp

from turnstream.files.links import Links
from turnstream.ops import metrics, signing
from turnstream.runtime.proxies import proxy_for
from turnstream.runtime.tasks import Tasks, background, every
from turnstream.store import outbox
from turnstream.store.database import Database
from turnstream.store.outbox import Webhook
from turnstream.text import to_json

logger = logging.getLogger(__name__)

POLL_S = 0.5
AT_ONCE = 32
LARGE_AT_ONCE = 2
"""A webhook holds a whole reply twice over, so 32 of the longest would fill a process's memory."""
TIMEOUT_S = 15
LEASE_S = TIMEOUT_S + 5
"""How long a webhook stays with a sender that may have died."""
RETRIES_S = (1, 5, 30, 300, 1800, 2 * 3600, 5 * 3600, 16 * 3600, 24 * 3600, 24 * 3600)


class Sender:
    def __init__(self, db: Database, links: Links, url: str, secrets: str) -> None:
        self._links = links
        self._db = db
        self._url = url
        self._keys: Sequence[bytes] = signing.keys_in(secrets)
        self._sending: dict[asyncio.Task[None], bool] = {}
        """Whether each delivery under way is a large one."""

    async def run(self) -> None:
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_S)
        async with aiohttp.ClientSession(timeout=timeout) as session, background() as tasks:
            await every(POLL_S, lambda: self._send_due(session, tasks))

    async def _send_due(self, session: aiohttp.ClientSession, tasks: Tasks) -> None:
        while True:
            large = sum(self._sending.values())
            room = AT_ONCE - (len(self._sending) - large)
            if room <= 0:
                await asyncio.wait(self._sending, return_when=asyncio.FIRST_COMPLETED)
                continue
            due = await self._db.run(outbox.take, room, LEASE_S, LARGE_AT_ONCE - large)
            for webhook in due:
                task = tasks.start(self._deliver(session, webhook))
                self._sending[task] = webhook.large
                task.add_done_callback(self._sending.pop)
            if len(due) < room:
                return

    async def _deliver(self, session: aiohttp.ClientSession, webhook: Webhook) -> None:
        await self._link_files(webhook)
        failure = await self._post(session, webhook)
        if failure and webhook.tries <= len(RETRIES_S):
            delay_s = RETRIES_S[webhook.tries - 1] * random.uniform(1, 1.2)
            message = "turn %s: its webhook failed (%s); next try in %.0f s"
            logger.warning(message, webhook.turn_id, failure, delay_s)
            metrics.WEBHOOKS.labels("retried").inc()
            await self._db.run(outbox.postpone, webhook.id, delay_s)
            return
        if failure:
            logger.error("turn %s: its webhook failed (%s); giving up", webhook.turn_id, failure)
        metrics.WEBHOOKS.labels("dropped" if failure else "delivered").inc()
        await self._db.run(outbox.remove, webhook.id)

    async def _link_files(self, webhook: Webhook) -> None:
        """Each try has fresh links, since the last one can be days after the first."""
        for part in webhook.payload["data"]["message"]["parts"]:
            if part["type"] == "file" and "id" in part:
                part["url"] = (await self._links.linker()).url(part["id"])

    async def _post(self, session: aiohttp.ClientSession, webhook: Webhook) -> str | None:
        """Returns what went wrong, without the URL, which often holds a secret of its own."""
        body = to_json(webhook.payload)
        headers = signing.signed_headers(self._keys, webhook.id, int(time.time()), body)
        headers["content-type"] = "application/json"
        try:
            post = session.post(
                self._url,
                data=body,
                headers=headers,
                allow_redirects=False,
                proxy=proxy_for(self._url),
            )
            async with post as response:
                return None if 200 <= response.status < 300 else f"HTTP {response.status}"
        except (aiohttp.ClientError, OSError) as error:
            return type(error).__name__
