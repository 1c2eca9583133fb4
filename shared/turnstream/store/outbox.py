"""Webhooks that are owed. Each is written in the transaction that it tells of."""

from datetime import timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa

from turnstream.store import messages
from turnstream.store.columns import ByteSize
from turnstream.store.database import upsert
from turnstream.store.schema import now, outbox

TURN_ID_CHARS = 36
"""A webhook's id starts with its turn's."""
LARGE_BYTES = 2**19

_o = outbox.c
_IS_LARGE = ByteSize(_o.payload) > LARGE_BYTES


class Webhook(NamedTuple):
    id: str
    payload: Any
    tries: int
    """Including the one for which it was just taken."""
    large: bool

    @property
    def turn_id(self) -> str:
        return self.id[:TURN_ID_CHARS]


def add(db: sa.Connection, turn_id: str, kind: str) -> None:
    [turn] = messages.by_ids(db, [turn_id])
    [message] = messages.shown(db, [turn])
    data = {"owner": turn.owner, "message": message}
    insert = upsert(db.dialect, outbox).values(
        id=f"{turn_id}_{turn.attempt}_{turn.status}",  # the same if the commit is repeated
        owner=turn.owner,
        payload={"type": kind, "timestamp": turn.updated_at, "data": data},
        due_at=turn.updated_at,
    )
    db.execute(insert.on_conflict_do_nothing())


def take(db: sa.Connection, small: int, lease_s: float, large: int = 1) -> list[Webhook]:
    """Up to so many of each size that are due.

    Each falls due again after the lease, in case its sender dies.
    """
    due = sa.select(_o.id).where(_o.due_at <= now()).order_by(_o.due_at)
    due = due.with_for_update(skip_locked=True)
    # As CTEs they run once each. A subquery could be run again, and pick more than its limit.
    picks = due.where(~_IS_LARGE).limit(small).cte(), due.where(_IS_LARGE).limit(large).cte()
    statement = (
        outbox.update()
        .where(_o.id.in_(sa.union_all(*(pick.select() for pick in picks))))
        .values(tries=_o.tries + 1, due_at=now() + timedelta(seconds=lease_s))
        .returning(_o.id, _o.payload, _o.tries, _IS_LARGE)
    )
    return [Webhook(*row) for row in db.execute(statement)]


def postpone(db: sa.Connection, id: str, delay_s: float) -> None:
    db.execute(outbox.update().where(_o.id == id).values(due_at=now() + timedelta(seconds=delay_s)))


def remove(db: sa.Connection, id: str) -> None:
    db.execute(outbox.delete().where(_o.id == id))


def remove_of_turns(db: sa.Connection, turn_ids: sa.Select[str]) -> None:
    db.execute(outbox.delete().where(sa.func.substr(_o.id, 1, TURN_ID_CHARS).in_(turn_ids)))


def remove_of_owner(db: sa.Connection, owner: str) -> None:
    db.execute(outbox.delete().where(_o.owner == owner))


def count(db: sa.Connection) -> int:
    return db.execute(sa.select(sa.func.count()).select_from(outbox)).scalar_one()
