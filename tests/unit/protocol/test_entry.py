import msgspec
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.client import parse_frame, parts_of, text_of
from tests.unit.strategies import events, parts, texts
from turnstream.protocol import entry
from turnstream.protocol.entry import END, make
from turnstream.protocol.events import Error
from turnstream.protocol.fold import fold
from turnstream_api.formats.events.encoder import EventEncoder
from turnstream_api.formats.tokens.encoder import TokenEncoder


def log_of(steps):
    return [make(b"t", b"1-%d" % (n + 1), b"1-%d" % n, step) for n, step in enumerate(steps)]


def frames_of(data):
    assert data.decode().splitlines() == data.decode().split("\n")[:-1]
    return [parse_frame(block) for block in data.split(b"\n\n")[:-1]]


@given(events, texts, parts)
def test_lines_parse_back_to_their_entries(steps, message, committed):
    entries, outcome = log_of(steps), Error("s", "error", message)
    lines = b"".join(entry.line(e.turn, e.id, e.follows, e.event) for e in entries)

    parsed = entry.parse(lines + entry.closing_line(b"t", b"1-9", outcome, committed))

    assert parsed == [*entries, entry.closing(b"t", b"1-9", outcome, committed)]


def test_ids_are_ordered_as_numbers():
    ids = [entry.START, entry.UNKNOWN, b"1-0", b"1-9", b"1-10", b"9-0", b"10-0", END]
    assert sorted(ids[4:] + ids[:4], key=entry.order) == ids


@given(events)
def test_both_encodings_carry_what_the_log_folds_to(steps):
    frames = frames_of(EventEncoder("t", "s", entry.START).encode(log_of(steps)))
    text = ""
    for frame in frames_of(TokenEncoder().encode(log_of(steps))):
        text = frame.data.get("replace", text) + frame.data.get("token", "")

    assert len(frames) == len(steps)
    assert parts_of(frames) == msgspec.to_builtins(fold(steps))
    assert text == text_of(frames)


@given(events, st.data())
def test_a_damaged_line_costs_no_other_its_entry(steps, data):
    entries = log_of(steps)
    lines = [entry.line(e.turn, e.id, e.follows, e.event) for e in entries]
    cut = st.sampled_from(lines or [b"t "]).flatmap(
        lambda line: st.integers(0, len(line) - 2).map(lambda end: line[:end])
    )
    misshapen = st.just(b't 1-1 1-0 {"type":"text","delta":7}')
    damaged = data.draw(cut | misshapen | st.binary().map(lambda junk: junk.replace(b"{", b"")))
    lines.insert(data.draw(st.integers(0, len(lines))), damaged + b"\n")

    assert entry.parse(b"".join(lines)) == entries
