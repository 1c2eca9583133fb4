"""Accepting a turn: its prompt, its rows and the move of the head land together or not at all."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from turnstream.errors import Conflict, NotFound
from turnstream.protocol.entry import START
from turnstream.protocol.message import new_id
from turnstream.protocol.parts import text_of
from turnstream.store import (
    agent_choice,
    attachments,
    backlog,
    conversations,
    guarded,
    line,
    messages,
    placement,
    retries,
    schema,
    tree,
)
from turnstream.store.agent_choice import Catalog
from turnstream.store.conversations import Locked
from turnstream.store.database import transaction
from turnstream.store.guarded import Insert, Write
from turnstream.store.line import Unfinished
from turnstream.store.placement import Spot
from turnstream.store.rows import Row
from turnstream.store.schema import now
from turnstream.store.submission import After, Draft, Retrying, Submission


class Accepted(NamedTuple):
    turn: Row
    backlog: int
    """The owner's other queued and running turns."""
    is_behind: bool = False
    """Another turn must end first, and its commit enqueues this one."""
    interrupted: Sequence[Unfinished] = ()
    """Their stops are recorded, and have yet to be seen through."""


def submit(
    db: sa.Connection,
    submission: Submission,
    *,
    catalog: Catalog,
    max_unfinished: int,
    trace: dict[str, str],
) -> Accepted:
    owner, limit = submission.owner, backlog.limit_from(max_unfinished)
    request = {name: getattr(submission, name) for name in ("context", "claims", "notes")}
    request["trace"] = trace
    if submission.conversation_id or submission.place:
        with transaction(db):
            return _extend(db, submission, request, catalog, limit)

    new = conversations.new_row(
        owner, title=_title(submission.drafts), agent_id=submission.agent_id
    )
    spot = Spot(Locked(new["id"]), None, submission.drafts)
    *drafts, turn = _rows(submission, spot, catalog.admit(submission.agent_id))
    writes = [Insert(schema.conversations, new | _head(spot, turn))]
    writes += [*map(messages.insertion, [*drafts, turn]), _insertion(turn, submission, request)]
    # A new conversation has nothing to lock, so most need no transaction around their statement.
    has_files = any(attachments.stored_in(row.parts) for row in drafts)
    if not has_files and (others := backlog.write_if_low(db, owner, writes, limit)) is not None:
        return Accepted(turn, others)
    with transaction(db):
        return Accepted(turn, _write(db, owner, writes, drafts, limit))


def _extend(
    db: sa.Connection, submission: Submission, request: dict[str, Any], catalog: Catalog, limit: int
) -> Accepted:
    owner, spot = submission.owner, placement.find(db, submission)
    here, is_retry = spot.conversation, isinstance(submission.place, Retrying)
    agent_id = submission.agent_id
    if spot.model and (is_retry or isinstance(submission.place, After)):
        agent_id = agent_id or spot.model.agent_id
    if agent_id:
        agent_id = catalog.admit(agent_id)
    else:
        agent_id = agent_choice.choose(
            db, here, spot.model.agent_id if spot.model else None, catalog
        )
    if spot.model and not (spot.drafts or submission.context):
        request = request | {"context": messages.request_of(db, spot.model.id).get("context", {})}

    unfinished = line.unfinished(db, owner, here.id)
    behind = line.join(db, _ahead(db, submission, spot, unfinished))
    interrupts = unfinished and submission.if_busy == "interrupt"
    interrupted = line.stop_all(db, owner, here.id) if interrupts else []
    leaving = sum(turn.stopping for turn in interrupted or unfinished)

    *drafts, turn = _rows(submission, spot, agent_id)
    writes: list[Write] = [conversations.active(here, _title(spot.drafts), **_head(spot, turn))]
    writes += map(messages.insertion, [*drafts, turn])
    writes.append(_insertion(turn, submission, request, behind))
    others = _write(db, owner, writes, drafts, limit, leaving)
    if spot.model and is_retry:
        turn = retries.take_over(db, spot.model, turn)
    return Accepted(turn, others, behind is not None, interrupted)


def _ahead(
    db: sa.Connection, submission: Submission, spot: Spot, unfinished: list[Unfinished]
) -> list[Unfinished]:
    """The turns that must end before this one runs, oldest first. Refuses if it may not wait."""
    if not unfinished:
        return []
    oldest = unfinished[0].position
    branch = set(tree.branch_down_to(db, spot.conversation.id, spot.parent_id, oldest))
    on_branch = [turn for turn in unfinished if turn.id in branch]
    in_the_way = on_branch if isinstance(submission.place, After) else unfinished
    if submission.if_busy == "reject":
        for turn in in_the_way:
            if not turn.stopping:
                raise Conflict("turn_in_progress", turnId=turn.id)
    return on_branch or in_the_way


def _title(drafts: Sequence[Draft]) -> str | None:
    prompts = (draft.parts for draft in drafts if draft.role == "user")
    return conversations.title_from(text_of(next(prompts, [])))


def _rows(submission: Submission, spot: Spot, agent_id: str) -> list[Row]:
    """The drafts and then the turn, each the parent of the next."""
    here, owner, parent_id, time, rows = (
        spot.conversation,
        submission.owner,
        spot.parent_id,
        now(),
        [],
    )
    for position, (role, parts, alias) in enumerate(spot.drafts, here.last_position + 1):
        values = (new_id(), here.id, position, owner, role, parts)
        rows.append(Row(*values, "complete", time, time, alias, parent_id=parent_id))
        parent_id = rows[-1].id
    turn = Row(
        *(new_id(), here.id, here.last_position + len(rows) + 1, owner, "assistant", []),
        *("queued", time, time),
        agent_id=agent_id,
        parent_id=parent_id,
        request_hash=submission.request_hash,
        unfinished=True,
        cursor=START.decode(),
    )
    return [*rows, turn]


def _head(spot: Spot, turn: Row) -> dict[str, Any]:
    """The conversation's columns once it ends with this turn."""
    first_agent_id = spot.conversation.first_agent_id or turn.agent_id
    return {"head_id": turn.id, "last_position": turn.position, "first_agent_id": first_agent_id}


def _insertion(
    turn: Row, submission: Submission, request: dict[str, Any], behind: str | None = None
) -> Insert:
    own = ("id", "conversation_id", "position", "owner", "agent_id", "request_hash", "status")
    values = {name: getattr(turn, name) for name in (*own, "cursor", "created_at", "updated_at")}
    values |= {"request": request, "idempotency_key": submission.idempotency_key}
    return Insert(schema.turns, values | {"behind": behind, "runnable": behind is None})


def _write(
    db: sa.Connection,
    owner: str,
    writes: Sequence[Write],
    drafts: Sequence[Row],
    limit: int,
    leaving: int = 0,
) -> int:
    """Returns the owner's backlog. `leaving` of its turns are stopping, and do not count."""
    if (others := backlog.write_if_low(db, owner, writes, limit)) is None:
        others = backlog.require_room(db, owner, limit, leaving)
        guarded.apply(db, writes)
    for row in drafts:
        if attachments.attach(db, owner, row.id, row.parts):
            raise NotFound("file_not_found")
    return others
