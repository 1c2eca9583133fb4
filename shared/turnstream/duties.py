"""The chores that every replica and worker shares, since either kind may be the only one left."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any

from turnstream import installation
from turnstream.backend import Backend
from turnstream.ops import metrics, retention
from turnstream.ops.webhooks import Sender
from turnstream.turns import rescuer

LAG_INTERVAL_S = 0.25


def shared_duties(backend: Backend) -> list[Coroutine[Any, Any, None]]:
    """Each runs until it is cancelled. A bad setting raises `SetupError` here."""
    settings, duties = backend.settings, []
    if settings.webhook_url:
        url, secrets = settings.webhook_url, settings.webhook_secret or ""
        duties.append(Sender(backend.db, backend.links, url, secrets).run())
    if settings.redis_url:
        duties.append(installation.keep_prefix(backend.db, backend.redis))
    return [*duties, rescuer.run(backend), retention.run(backend), _measure_lag()]


async def _measure_lag() -> None:
    while True:
        due = time.monotonic() + LAG_INTERVAL_S
        await asyncio.sleep(LAG_INTERVAL_S)
        metrics.LOOP_LAG.observe(max(0, time.monotonic() - due))
