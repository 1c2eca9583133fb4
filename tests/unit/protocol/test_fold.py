from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from tests.unit.strategies import additions, deltas, events, parts
from turnstream.protocol.events import Approval, Snapshot, Text, Thinking, ToolPreview, ToolUse
from turnstream.protocol.fold import Fold, fold
from turnstream.protocol.parts import TextPart, ThinkingPart, ToolPart, text_of, with_text


def test_a_result_and_an_approval_join_their_call():
    steps = [ToolUse("a", "f", 1), ToolUse("b", "g", 2), Approval("a", "f", 1), Text("Hi")]
    assert fold([*steps, Approval("b", "g", 2, False), ToolPreview("b", True, "No")]) == [
        ToolPart("a", "f", 1, "pending"),
        ToolPart("b", "g", 2, "denied", True, "No"),
        TextPart("Hi"),
    ]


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
