"""A conversation's unfinished turns: the order in which they run, and stopping them.

A turn that may not run yet is `behind` one other. When that one ends, the turn takes over what
that one was behind, and becomes runnable if that is nothing. So joining or leaving the line
writes two rows, however long it is. Callers hold the conversation's lock, except where noted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from turnstream.protocol.jobs import Job
from turnstream.protocol.message import Status
from turnstream.store import prepared
from turnstream.store.schema import BLOCKED, NOT_ENDED, UNFINISHED, turns


class Unfinished(NamedTuple):
    id: str
    conversation_id: str
    position: int
    owner: str
    agent_id: str
    status: Status
    stopping: bool
    behind: str | None

    @property
    def job(self) -> Job:
        return Job.of(self.agent_id, self.id, self.owner)


_t = turns.c
_COLUMNS = [_t[name] for name in Unfinished._fields]
_HERE = UNFINISHED, _t.owner == sa.bindparam("asker"), _t.conversation_id == sa.bindparam("here")
_ALL = sa.select(*_COLUMNS).where(*_HERE).order_by(_t.position)
_ALL_LOCKED = _ALL.with_for_update(key_share=True)
_THIS = _t.id == sa.bindparam("turn"), NOT_ENDED
_FOLLOW = turns.update().where(*_THIS).values(followed=True).returning(_t.id)
_STOP = turns.update().values(stopping=True, runnable=True)


def unfinished(db: sa.Connection, owner: str, conversation_id: str) -> list[Unfinished]:
    """On every branch, oldest first. It needs no lock."""
    rows = prepared.rows(db, _ALL, {"asker": owner, "here": conversation_id})
    return [Unfinished(*row) for row in rows]


def join(db: sa.Connection, ahead: Sequence[Unfinished]) -> str | None:
    """The last of these turns that has still not ended, for a new turn to be behind.

    A turn that is not `followed` commits without the conversation's lock. The lock on its own row
    orders that commit against this: either it has ended here, or its commit sees the mark.
    """
    return next(
        (t.id for t in reversed(ahead) if prepared.first(db, _FOLLOW, {"turn": t.id})), None
    )


def leave(db: sa.Connection, owner: str, turn_id: str, behind: str | None) -> list[Job]:
    """Move up the turns behind this one, which is `behind` another or none. Returns who may run."""
    values = {"behind": behind} if behind else {"behind": None, "runnable": True}
    next_ones = turns.update().where(BLOCKED, _t.owner == owner, _t.behind == turn_id)
    moved = db.execute(next_ones.values(values).returning(_t.agent_id, _t.id)).all()
    return [] if behind else [Job.of(agent_id, id, owner) for agent_id, id in moved]


def close_gaps(
    db: sa.Connection, owner: str, conversation_id: str, removed: Sequence[Unfinished]
) -> None:
    """Move up the turns that were behind these, which are deleted and come oldest first.

    Those are on other branches. The rescuer enqueues any that may now run.
    """
    ahead: dict[str | None, str | None] = {}
    for turn in removed:
        ahead[turn.id] = ahead.get(turn.behind, turn.behind)
    for behind in {turn.behind for turn in unfinished(db, owner, conversation_id)}:
        if behind and behind in ahead:
            leave(db, owner, behind, ahead[behind])


def stop_all(
    db: sa.Connection, owner: str, conversation_id: str, among: Sequence[str] | None = None
) -> list[Unfinished]:
    """Record a stop on all the unfinished turns, or on those among these. Oldest first.

    It locks even those that were stopping already. A commit locks a turn and then its message, so
    a caller that went on to delete the message first would deadlock with it.
    """
    params = {"asker": owner, "here": conversation_id}
    turns_here = [Unfinished(*row) for row in prepared.rows(db, _ALL_LOCKED, params)]
    wanted = {turn.id for turn in turns_here} if among is None else set(among)
    chosen = [turn for turn in turns_here if turn.id in wanted]
    if new := [{"turn": turn.id} for turn in chosen if not turn.stopping]:
        db.execute(_STOP.where(*_THIS), new)
    return [turn._replace(stopping=True) for turn in chosen]


def stop_one(db: sa.Connection, turn_id: str) -> Unfinished | None:
    """Record a stop, unless the turn has ended. It needs no lock."""
    row = db.execute(_STOP.where(*_THIS).returning(*_COLUMNS), {"turn": turn_id}).first()
    return None if row is None else Unfinished(*row)


def stop_owners(db: sa.Connection, owner: str) -> list[Unfinished]:
    """Record a stop on every unfinished turn of an owner."""
    rows = db.execute(_STOP.where(UNFINISHED, _t.owner == owner).returning(*_COLUMNS))
    return [Unfinished(*row) for row in rows]
