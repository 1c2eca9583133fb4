"""Removing for good: the logs of removed messages, deleted conversations, and unused files."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from turnstream.backend import Backend
from turnstream.runtime.tasks import every
from turnstream.store import retention
from turnstream.store.schema import now

INTERVAL_S = 60
LEAST_AGE_S = 6
"""A deleted conversation stays this long, so that its stopped turns' viewers can get their rows."""
LOGS_AT_ONCE = 1000


async def run(backend: Backend) -> None:
    age_s = max(backend.settings.purge_after_s, LEAST_AGE_S)
    await every(min(INTERVAL_S, age_s), lambda: _purge(backend, now() - timedelta(seconds=age_s)))


async def _purge(backend: Backend, deleted_before: datetime) -> None:
    while ids := await backend.db.run(retention.purgeable, deleted_before):
        await remove(backend, ids)
    await backend.files.purge()


async def remove(backend: Backend, conversation_ids: Sequence[str]) -> None:
    # The logs first, because only the rows say which they are.
    await erase_logs(backend, await backend.db.run(retention.turn_ids, conversation_ids))
    await backend.db.transact(retention.remove, conversation_ids)


async def erase_logs(backend: Backend, turn_ids: Sequence[str]) -> None:
    for start in range(0, len(turn_ids), LOGS_AT_ONCE):
        await backend.log.erase(turn_ids[start : start + LOGS_AT_ONCE])
