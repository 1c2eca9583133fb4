"""Fills the new tables from the old message rows, a range of conversations at a time."""

from collections.abc import Iterator

import sqlalchemy as sa

from turnstream.store.migrations.progress import Progress
from turnstream.store.migrations.split_0002 import values
from turnstream.store.migrations.split_0002.values import IN_RANGE, Range

RANGE_MESSAGES = 20_000
MAX_TOKENS = 2**40
"""An agent could report any number. Sums of these still fit in 64 bits."""
USAGE_KEYS = ("input", "output", "cacheRead", "cacheWrite", "total")

# `previous_response_id` copied replies with their tool calls, and made no turns of the copies.
# Steps belong to turns, so such a copy becomes an ended turn that was asked nothing.
_HAS_CALLS = "EXISTS (SELECT 1 FROM turnstream_tool_calls AS c WHERE c.turn_id = m.id)"
_TURNS = f"""
INSERT INTO turnstream_turns (
    id, conversation_id, position, owner, agent_id, request, request_hash, idempotency_key,
    status, stopping, holder, attempt, crashes, spent_s, cursor, checkpoint, usage,
    stop_reason, error_message, created_at, started_at, updated_at, ended_at
)
SELECT id, conversation_id, position, owner, coalesce(agent_id, ''),
    coalesce(request, '{{}}'), coalesce(request_hash, 'copied'), idempotency_key,
    old_status, stop IS NOT NULL, holder, attempt, crashes, spent_s, cursor, checkpoint, usage,
    coalesce(stop_reason, CASE old_status
        WHEN 'complete' THEN 'end_turn' WHEN 'stopped' THEN 'aborted'
        WHEN 'failed' THEN 'error' WHEN 'interrupted' THEN 'interrupted' END),
    error_message, created_at, CASE WHEN attempt > 0 THEN created_at END, updated_at,
    CASE WHEN NOT unfinished THEN updated_at END
FROM turnstream_messages AS m
WHERE {IN_RANGE} AND (request_hash IS NOT NULL OR role = 'assistant' AND {_HAS_CALLS})
"""

_LINES = f"""
UPDATE turnstream_turns
SET behind = line.earlier, followed = line.later IS NOT NULL,
    runnable = stopping OR status <> 'waiting' AND line.earlier IS NULL
FROM (
    SELECT id, lag(id) OVER turns AS earlier, lead(id) OVER turns AS later
    FROM turnstream_messages AS m WHERE {IN_RANGE} AND unfinished
    WINDOW turns AS (PARTITION BY conversation_id ORDER BY position)
) AS line
WHERE turnstream_turns.id = line.id
"""

# Each call gives up to three steps. What an unfinished turn had saved of its reply comes last, as
# a checkpoint, which is where a redo starts.
_STEPS = f"""
INSERT INTO turnstream_steps (turn_id, number, kind, name, value, events, created_at)
SELECT turn_id, row_number() OVER (PARTITION BY turn_id ORDER BY stage, name),
    kind, name, value, events, created_at
FROM (
    SELECT c.turn_id, stage, kind, c.id AS name, NULL AS events, m.updated_at AS created_at,
        CASE kind WHEN 'call' THEN memo WHEN 'result' THEN {{result_as_json}} END AS value
    FROM turnstream_messages AS m
    CROSS JOIN turnstream_tool_calls AS c
    CROSS JOIN (
        SELECT 1 AS stage, 'call' AS kind UNION ALL SELECT 2, 'start' UNION ALL SELECT 3, 'result'
    ) AS kinds
    WHERE {IN_RANGE} AND c.turn_id = m.id
        AND CASE kind WHEN 'start' THEN started WHEN 'result' THEN result IS NOT NULL ELSE TRUE END
    UNION ALL
    SELECT id, 4, 'checkpoint', NULL, '[{{{{"type":"snapshot","parts":' || parts || '}}}}]',
        updated_at, NULL
    FROM turnstream_messages AS m WHERE {IN_RANGE} AND unfinished AND parts <> '[]'
) AS steps
"""

_COUNTS = f"""
UPDATE turnstream_turns
SET steps = sums.steps, events_bytes = sums.events_bytes, values_bytes = sums.values_bytes
FROM (
    SELECT turn_id, count(*) AS steps, coalesce(sum({{events_bytes}}), 0) AS events_bytes,
        coalesce(sum({{value_bytes}}), 0) AS values_bytes
    FROM turnstream_messages AS m JOIN turnstream_steps ON turn_id = m.id
    WHERE {IN_RANGE} GROUP BY turn_id
) AS sums
WHERE id = sums.turn_id
"""

_INPUTS = f"""
INSERT INTO turnstream_inputs (
    turn_id, kind, name, asked_of, answer, answered_by, created_at, closed_at
)
SELECT m.id, 'approval', c.id, owner,
    CASE approved WHEN TRUE THEN '{{"approved": true}}' WHEN FALSE THEN '{{"approved": false}}' END,
    CASE WHEN approved IS NOT NULL THEN owner END,
    updated_at, CASE WHEN approved IS NOT NULL OR NOT unfinished THEN updated_at END
FROM turnstream_messages AS m JOIN turnstream_tool_calls AS c ON c.turn_id = m.id
WHERE {IN_RANGE} AND (unanswered OR approved IS NOT NULL)
"""

_USAGE = f"""
INSERT INTO turnstream_usage (
    id, owner, conversation_id, turn_id, agent_id, created_at,
    input, output, cache_read, cache_write, total
)
SELECT id, owner, conversation_id, id, coalesce(agent_id, ''), updated_at, {{tokens}}
FROM turnstream_messages AS m WHERE {IN_RANGE} AND usage IS NOT NULL
"""

_CONVERSATIONS = """
UPDATE turnstream_conversations
SET head_id = (
    SELECT id FROM turnstream_messages WHERE conversation_id = turnstream_conversations.id
    ORDER BY position DESC LIMIT 1
), first_agent_id = (
    SELECT agent_id FROM turnstream_messages
    WHERE conversation_id = turnstream_conversations.id AND request_hash IS NOT NULL
    ORDER BY position LIMIT 1
)
WHERE id >= :first AND id <= :last
"""

# It empties the long columns that have moved, since PostgreSQL keeps a dropped column's values.
_MESSAGES = f"""
UPDATE turnstream_messages
SET parent_id = chain.earlier,
    status = CASE WHEN NOT chain.is_turn THEN old_status END,
    parts = CASE WHEN unfinished THEN '[]' ELSE parts END,
    parts_bytes = CASE WHEN unfinished THEN 2 ELSE {{parts_bytes}} END,
    request = NULL, checkpoint = NULL, usage = NULL, request_hash = NULL, idempotency_key = NULL,
    error_message = NULL, holder = NULL, cursor = NULL, stop_reason = NULL
FROM (
    SELECT id, lag(id) OVER (PARTITION BY conversation_id ORDER BY position) AS earlier,
        EXISTS (SELECT 1 FROM turnstream_turns AS t WHERE t.id = m.id) AS is_turn
    FROM turnstream_messages AS m WHERE {IN_RANGE}
) AS chain
WHERE turnstream_messages.id = chain.id
"""

# The new tables have no statistics yet. Left to guess, PostgreSQL would read a whole table for
# each range, and the time would grow with the square of the size.
_PLANNER_SWITCHES = ("enable_seqscan", "enable_hashjoin", "enable_mergejoin", "jit")


def split(db: sa.Connection) -> Progress:
    progress = Progress(db.exec_driver_sql("SELECT count(*) FROM turnstream_messages").scalar_one())
    progress.say(f"Migrating {progress.total:,} messages. If this is cut short, nothing changes.")
    switches = _PLANNER_SWITCHES if db.dialect.name == "postgresql" else ()
    for switch in switches:
        db.exec_driver_sql(f"SET LOCAL {switch} = off")
    *statements, last = map(sa.text, _statements(db.dialect.name))
    for conversations in _ranges(db):
        values.rewrite_parts(db, conversations, progress)
        values.quote_long_numbers(db, conversations)
        for statement in statements:
            db.execute(statement, conversations)
        progress.add(messages=db.execute(last, conversations).rowcount)
    values.quote_long_numbers_in_webhooks(db)
    for switch in switches:
        db.exec_driver_sql(f"SET LOCAL {switch} = DEFAULT")
    return progress


def _statements(dialect: str) -> list[str]:
    if dialect == "postgresql":
        size, as_json = "octet_length({})", "CAST(to_json(result) AS text)"
        tokens = "least(greatest(CAST(CAST(usage AS json) ->> '{}' AS numeric), 0), {})"
    else:
        size, as_json = "length(CAST({} AS BLOB))", "json_quote(result)"
        tokens = "min(max(coalesce(json_extract(usage, '$.{}'), 0), 0), {})"
    return [
        _TURNS,
        _LINES,
        _STEPS.format(result_as_json=as_json),
        _COUNTS.format(events_bytes=size.format("events"), value_bytes=size.format("value")),
        _INPUTS,
        _USAGE.format(tokens=", ".join(tokens.format(key, MAX_TOKENS) for key in USAGE_KEYS)),
        _CONVERSATIONS,
        _MESSAGES.format(parts_bytes=size.format("parts")),
    ]


def _ranges(db: sa.Connection) -> Iterator[Range]:
    """The first and last conversation of each run of about `RANGE_MESSAGES` messages."""
    following = sa.text(
        "SELECT min(conversation_id), max(conversation_id) FROM ("
        " SELECT conversation_id FROM turnstream_messages WHERE conversation_id > :last"
        f" ORDER BY conversation_id LIMIT {RANGE_MESSAGES}) AS run"
    )
    first, last = db.execute(following, {"last": ""}).one()
    while first is not None:
        yield {"first": first, "last": last}
        first, last = db.execute(following, {"last": last}).one()
