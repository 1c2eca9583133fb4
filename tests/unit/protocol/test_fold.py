import json
from itertools import pairwise
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.strategies import additions, deltas, events, parts
from turnstream.protocol.decoding import decode_events
from turnstream.protocol.events import Snapshot, Text, Thinking
from turnstream.protocol.fold import Fold, fold
from turnstream.protocol.parts import TextPart, ThinkingPart, text_of, with_text

# web/tests/fold.test.ts holds the TypeScript fold to the same file.
VECTORS = json.loads(Path(__file__).with_name("fold_vectors.json").read_bytes())


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_the_shared_vectors(vector):
    folded = fold(decode_events(json.dumps(vector["events"])))
    assert json.loads(msgspec.json.encode(folded)) == vector["parts"]


@given(events)
def test_going_on_from_the_parts_at_any_point_gives_the_same_parts(steps):
    running = Fold()
    for number, step in enumerate(steps):
        assert fold(steps[number:], running.parts) == fold(steps)
        running.add(step)
    assert running.parts == fold(steps)


@given(events)
def test_how_deltas_are_split_makes_no_difference(steps):
    split = []
    for step in steps:
        split += map(type(step), step.delta) if isinstance(step, Text | Thinking) else [step]
    assert fold(split) == fold(steps)


@given(st.lists(additions))
def test_text_is_kept_in_order_in_as_few_parts_as_possible(steps):
    result = fold(steps)
    assert text_of(result) == "".join(step.delta for step in steps if isinstance(step, Text))
    for one, other in pairwise(result):
        assert not (type(one) is type(other) and isinstance(one, TextPart | ThinkingPart))


@given(events, parts, events)
def test_a_snapshot_replaces_all_before_it_and_is_not_changed_by_what_follows(before, held, after):
    snapshot = Snapshot(list(held))
    assert fold([*before, snapshot, *after]) == fold(after, held)
    assert snapshot.parts == held


@given(parts, deltas)
def test_an_edit_replaces_the_text_and_nothing_else(held, text):
    def others(items):
        return [part for part in items if not isinstance(part, TextPart)]

    edited = with_text(held, text)
    assert (text_of(edited), others(edited)) == (text, others(held))


@given(events, st.data())
def test_compacting_changes_no_part(steps, data):
    folding = Fold()
    for step in steps:
        folding.add(step)
        if data.draw(st.booleans()):
            folding.compact()
    assert folding.parts == fold(steps)
