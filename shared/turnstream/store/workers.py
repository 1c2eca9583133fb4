"""Which workers there are, and which agents each has. The names outlive the workers."""

from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sa

from turnstream.store.database import upsert
from turnstream.store.migrate import LATEST
from turnstream.store.schema import now, workers

HEARTBEAT_S = 5
REMEMBERED = timedelta(days=1)
"""How long a running worker lets the record of a gone one stand."""


class WorkerRow(msgspec.Struct, frozen=True):
    id: str
    host: str
    agents: dict[str, str | None]
    """Descriptions by name, the default agent first."""
    running: int
    alive: bool
    started_at: datetime
    seen_at: datetime

    @property
    def is_up(self) -> bool:
        return self.alive and now() - self.seen_at < timedelta(seconds=3 * HEARTBEAT_S)


def announce(db: sa.Connection, worker: WorkerRow) -> None:
    values = msgspec.structs.asdict(worker) | {"schema_version": LATEST}
    insert = upsert(db.dialect, workers).values(values)
    db.execute(insert.on_conflict_do_update(index_elements=["id"], set_=values))
    db.execute(workers.delete().where(workers.c.seen_at < worker.seen_at - REMEMBERED))


def forget_all(db: sa.Connection) -> None:
    db.execute(workers.delete())


def known(db: sa.Connection) -> list[WorkerRow]:
    """Those that are up come first, then the most recently started."""
    # Only these columns, because `turnstream migrate` reads them on an older schema.
    query = sa.select(*(workers.c[name] for name in WorkerRow.__struct_fields__))
    rows = [WorkerRow(*row) for row in db.execute(query)]
    return sorted(rows, key=lambda worker: (worker.is_up, worker.started_at), reverse=True)
