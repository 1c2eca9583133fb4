"""Starting, joining, stopping and answering turns. Every wire format comes through here."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterable

from msgspec.structs import replace
from opentelemetry import propagate
from sqlalchemy.exc import IntegrityError

from turnstream.errors import Refusal, Rejected, Unavailable
from turnstream.files import posted
from turnstream.protocol.message import Message
from turnstream.protocol.parts import text_of
from turnstream.store import attachments, inputs, messages, repeats, submit
from turnstream.store.agent_choice import Catalog
from turnstream.store.line import Unfinished
from turnstream.store.placement import AlreadySent, Undecided
from turnstream.store.rows import Row
from turnstream.store.submission import Submission
from turnstream.store.submit import Accepted
from turnstream.turns import endings, reading, stranded
from turnstream_api.replica import Replica

MAX_KEY_CHARS = 255
IDLE_STOPS_AT_ONCE = 2


async def start(replica: Replica, submission: Submission, resuming: str | None = None) -> Row:
    """Start a turn, or find the outline of one that an earlier copy of this request started."""
    if len(submission.idempotency_key or "") > MAX_KEY_CHARS:
        message = f"Idempotency-Key may have at most {MAX_KEY_CHARS} characters."
        raise Refusal(400, "invalid_request", message)
    if turn := await _started_before(replica, submission, resuming):
        return turn
    try:
        turn, backlog, is_behind, interrupted = await _accept(replica, submission)
    except AlreadySent as repeat:
        return repeat.turn
    except (Refusal, IntegrityError):
        # A copy of the request may have got in between.
        if turn := await _started_before(replica, submission, None):
            return turn
        raise
    if not is_behind:
        try:
            length = await replica.backend.queue.enqueue(turn.job, backlog)
            replica.catalog.queue_lengths[turn.job.agent] = length
        except Rejected:
            replica.tasks.start(stranded.fail(replica.backend, turn.id))
        except Unavailable:
            pass  # it is accepted, and the rescuer will enqueue it
    if interrupted:
        replica.tasks.start(finish_stops(replica, interrupted))
    return turn


async def _started_before(
    replica: Replica, submission: Submission, turn_id: str | None
) -> Row | None:
    turn = None
    if turn_id:
        turn = await replica.db.run(messages.get_turn_outline, submission.owner, turn_id)
    elif submission.idempotency_key:
        turn = await replica.db.run(repeats.by_key, submission.owner, submission.idempotency_key)
    elif submission.is_resent:
        turn = await replica.db.run(repeats.by_body, submission.owner, submission.request_hash)
    if turn and turn.request_hash != submission.request_hash:
        message = "This key or cursor belongs to a request with another body."
        raise Refusal(422, "idempotency_conflict", message)
    return turn


async def _accept(replica: Replica, submission: Submission) -> Accepted:
    for draft in submission.drafts:
        check_length(replica, text_of(draft.parts))
    admit = await replica.catalog.admission(submission.owner, submission.agent_id)
    submission = await _with_files_stored(replica, submission)
    trace: dict[str, str] = {}
    propagate.inject(trace)
    while True:
        try:
            return await replica.db.run(
                submit.submit,
                submission,
                catalog=Catalog(replica.catalog.agents, admit),
                max_unfinished=replica.settings.max_turns_per_owner,
                trace=trace,
            )
        except Undecided as undecided:
            if await _started_before(replica, submission, None):
                raise  # one of them is this request's own, which `start` goes on to join
            for turn in undecided.turns:
                await stop(replica, turn)


async def _with_files_stored(replica: Replica, submission: Submission) -> Submission:
    drafts = submission.drafts
    stored = await posted.store(replica.backend.files, submission.owner, [d.parts for d in drafts])
    drafts = [draft._replace(parts=parts) for draft, parts in zip(drafts, stored, strict=True)]
    return dataclasses.replace(submission, drafts=drafts)


def check_length(replica: Replica, text: str) -> None:
    if len(text) > (limit := replica.settings.max_prompt_chars):
        raise Refusal(413, "prompt_too_large", f"A message may have at most {limit} characters.")


async def stop(replica: Replica, turn: Row) -> Row:
    """Stop a turn, if it has not finished, and return its committed row."""
    await endings.mark_and_stop(replica.backend, turn.id)
    turn = await replica.db.run(messages.get_turn_outline, turn.owner, turn.id)
    return await replica.hub.reads.whole(turn)


async def stop_all(
    replica: Replica, owner: str, conversation_id: str, after: str | None = None
) -> list[Row]:
    """Stop a conversation's unfinished turns, or those after a message. Returns their rows."""
    marked = await replica.db.transact(messages.stop_turns, owner, conversation_id, after)
    return await finish_stops(replica, marked)


async def finish_stops(replica: Replica, marked: Iterable[Unfinished]) -> list[Row]:
    """A running turn is told at once. The rest take turns, to leave others some connections."""
    few = asyncio.Semaphore(IDLE_STOPS_AT_ONCE)

    async def finish(turn: Unfinished) -> Row | None:
        async with contextlib.nullcontext() if turn.status == "streaming" else few:
            return await endings.stop(replica.backend, turn)

    rows = await asyncio.gather(*map(finish, marked))
    return [row for row in rows if row]


async def answer_approval(replica: Replica, turn: Row, call_id: str, approved: bool) -> Row:
    limit = replica.settings.max_turns_per_owner
    turn = await replica.db.transact(inputs.answer, turn.owner, turn.id, call_id, approved, limit)
    if turn.status == "queued":
        with contextlib.suppress(Unavailable):  # the rescuer will
            await replica.backend.queue.enqueue(turn.job)
    return turn


async def as_it_stands(replica: Replica, turn: Row) -> Row:
    """The row, with whatever an unfinished turn has streamed since it was last saved."""
    turn = await replica.hub.reads.whole(turn)
    if turn.unfinished:
        with contextlib.suppress(Unavailable):
            turn, parts, _ = await reading.latest(replica.backend, turn)
            return replace(turn, parts=parts, lacks_parts=False)
    return turn


async def shown(replica: Replica, row: Row, base: str) -> Message:
    [message] = await all_shown(replica, [await replica.hub.reads.whole(row)], base)
    return message


async def all_shown(replica: Replica, rows: list[Row], base: str) -> list[Message]:
    """One conversation's rows as their owner sees them, with links and other versions' ids."""
    return await replica.db.run(messages.shown, await linked(replica, rows, base))


async def linked(replica: Replica, rows: list[Row], base: str) -> list[Row]:
    """The rows with links to their stored files. `base` is where their reader finds the API."""
    if not any(attachments.stored_in(row.parts) for row in rows):
        return rows
    linker = await replica.backend.links.linker(base)
    return [replace(row, parts=linker.parts(row.parts)) for row in rows]
