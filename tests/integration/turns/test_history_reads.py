"""The first token waits for each read of a turn's history."""

import pytest

from tests.harness.processes import eventually
from turnstream.store import history

PROMPT = "word " * 40_000


@pytest.fixture
def reads(monkeypatch):
    """The id of the turn for each read."""
    turn_ids, read = [], history.read

    def noting(db, turn_id, *arguments):
        turn_ids.append(turn_id)
        return read(db, turn_id, *arguments)

    monkeypatch.setattr(history, "read", noting)
    return turn_ids


async def test_a_history_is_read_again_only_if_its_turn_waited_for_room(local, scripted, reads):
    client = await local.start(scripted, worker_memory_bytes=2**20)
    first = await client.submit(PROMPT)
    running = await scripted.next_run()
    second = await client.submit(PROMPT)
    await eventually(lambda: second["turnId"] in reads)

    running.finish("done")
    waited = await scripted.next_run()

    assert running.turn.prompt == waited.turn.prompt == PROMPT
    assert reads == [first["turnId"], second["turnId"], second["turnId"]]
