"""Finished conversations, written straight into the tables. The API would take hours."""

from collections.abc import Iterable
from typing import NamedTuple

from tests.harness.services import Postgres

_INSERT = """
SET session_replication_role = replica; -- skips the checks of foreign keys

INSERT INTO turnstream_conversations
    (id, owner, title, folded_title, last_position, head_id, created_at, updated_at)
SELECT '{name}-' || n, {owner}, 'Topic ' || md5(n::text), 'topic ' || md5(n::text), {length},
    '{name}-' || n || '-{length}', now() - n * interval '1 minute', now() - n * interval '1 minute'
FROM generate_series(1, {conversations}) n;

INSERT INTO turnstream_messages (id, conversation_id, parent_id, position, owner, role,
    parts, parts_bytes, status, created_at, updated_at)
SELECT '{name}-' || n || '-' || at, '{name}-' || n, '{name}-' || n || '-' || nullif(at - 1, 0),
    at, {owner}, (ARRAY['assistant', 'user'])[at % 2 + 1],
    '{parts}', length('{parts}'), (ARRAY[NULL, 'complete'])[at % 2 + 1], now(), now()
FROM generate_series(1, {conversations}) n, generate_series(1, {length}) at;

INSERT INTO turnstream_turns (id, conversation_id, position, owner, agent_id, request,
    request_hash, status, stop_reason, created_at, updated_at, ended_at)
SELECT '{name}-' || n || '-' || at, '{name}-' || n, at, {owner}, 'model', '{{}}',
    '', 'complete', 'end_turn', now(), now(), now()
FROM generate_series(1, {conversations}) n, generate_series(2, {length}, 2) at;
"""
_PARTS = f'[{{"type":"text","text":"{"Some ordinary words. " * 10}"}}]'


class Chats(NamedTuple):
    """Conversations with the ids NAME-1, NAME-2 and so on, whose messages add their position."""

    name: str
    owner: str
    """An SQL expression, which may use the conversation's number `n`."""
    conversations: int
    length: int


def insert(postgres: Postgres, url: str, groups: Iterable[Chats]) -> None:
    for chats in groups:
        postgres.sql(_INSERT.format(**chats._asdict(), parts=_PARTS), url)
    for statement in "VACUUM ANALYZE", "CHECKPOINT":
        postgres.sql(statement, url)
