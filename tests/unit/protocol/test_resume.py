import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.strategies import additions
from turnstream.errors import Refusal
from turnstream.protocol.chain import advance
from turnstream.protocol.entry import END, NOTHING, START, UNKNOWN, Entry, closing, make, order
from turnstream.protocol.event_id import EventId
from turnstream.protocol.events import Done, Snapshot
from turnstream.protocol.fold import fold


@given(st.uuids(), st.integers(0, 2**32 - 1), st.integers(0, 10**12 - 1))
def test_an_event_id_parses_to_its_turn_and_cursor(turn, attempt, number):
    event_id = EventId.parse(f"{turn}:{attempt}-{number}")
    assert (event_id.turn_id, order(event_id.cursor)) == (str(turn), (attempt, number))


@given(st.text() | st.text("t:-019٣+_ \n"))
def test_any_other_text_is_refused(text):
    try:
        event_id = EventId.parse(text)
    except Refusal as refusal:
        assert (refusal.status, refusal.code) == (400, "invalid_cursor")
    else:
        assert text.strip() == "{}:{}-{}".format(event_id.turn_id, *order(event_id.cursor))


@st.composite
def turns(draw):
    """A finished turn's entries, and the parts at each id.

    Each attempt goes on from some earlier entry, as after a lost tail, or from nothing.
    """
    entries, parts_at, last = [], {START: []}, START
    for attempt in range(1, draw(st.integers(1, 3)) + 1):
        follows = draw(st.sampled_from([last, NOTHING, *parts_at]))
        parts = parts_at.get(follows, [])
        for number, event in enumerate([Snapshot(parts), *draw(st.lists(additions, max_size=4))]):
            last, parts = b"%d-%d" % (attempt, number), fold([event], parts)
            entries.append(make(b"t", last, follows, event))
            parts_at[last], follows = parts, last
    entries.append(Entry(b"t", END, last, Done("s", "end_turn"), b"", 0, parts))
    return entries, parts_at | {END: parts}


@given(turns(), st.data(), st.booleans())
def test_whatever_is_lost_or_repeated_a_viewer_holds_the_parts_of_its_cursor(turn, data, whole):
    entries, parts_at = turn
    cursor = data.draw(st.sampled_from(list(parts_at)))
    held = parts_at[cursor]

    for batch in data.draw(st.lists(st.lists(st.sampled_from(entries)), max_size=3)):
        before = cursor
        send, cursor, _ = advance(cursor, sorted(batch, key=lambda e: order(e.id)), whole=whole)
        held = fold([item.event for item in send], held)
        assert held == parts_at[cursor]
        assert order(cursor) >= order(before)


@given(turns())
def test_the_whole_log_takes_any_viewer_to_the_end(turn):
    entries, parts_at = turn
    for start in [*list(parts_at)[:-1], UNKNOWN]:
        send, cursor, gap = advance(start, entries, whole=True)
        assert (cursor, gap, send[-1]) == (END, False, entries[-1])
        assert fold([item.event for item in send], parts_at.get(start, ["stale"])) == parts_at[END]


@pytest.mark.parametrize("whole", [False, True])
def test_only_the_log_itself_may_bridge_a_gap(whole):
    last = closing(b"t", b"1-5", Done("s", "end_turn"), [])
    send, cursor, gap = advance(b"1-2", [last], whole=whole)
    expected = ([Snapshot([]), last.event], END, False) if whole else ([], b"1-2", True)
    assert ([item.event for item in send], cursor, gap) == expected


@given(turns(), st.data())
def test_a_log_with_holes_takes_a_viewer_to_its_last_snapshot_or_further(turn, data):
    entries, parts_at = turn
    left = [item for item in entries if data.draw(st.booleans())]
    snapshots = [item.id for item in left if item.id.endswith(b"-0")]

    send, cursor, gap = advance(START, left, whole=True)

    assert fold([item.event for item in send]) == parts_at[cursor]
    assert order(cursor) >= max(map(order, [START, *snapshots]))
    assert gap == (bool(left) and cursor != left[-1].id)
