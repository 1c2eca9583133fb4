"""Events and parts as a newer version might write them."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.client import parse_frame
from tests.unit.strategies import additions, parts, values
from turnstream.model import messages
from turnstream.protocol import entry
from turnstream.protocol.chain import advance
from turnstream.protocol.decoding import decode_event, decode_events, decode_parts
from turnstream.protocol.difference import tidy
from turnstream.protocol.fold import LosslessFold, fold
from turnstream.protocol.history import HistoryMessage
from turnstream.protocol.parts import TextPart, ended, text_of, with_text
from turnstream.store.rows import Row
from turnstream.store.schema import now
from turnstream.text import to_json
from turnstream_api.formats.ai_sdk.encoder import AiSdkEncoder
from turnstream_api.formats.events.encoder import EventEncoder
from turnstream_api.formats.openai.encoder import ResponsesEncoder
from turnstream_api.formats.tokens.encoder import TokenEncoder

TURN = Row(
    id="t",
    conversation_id="c",
    position=2,
    owner="ada",
    role="assistant",
    parts=[],
    status="streaming",
    created_at=now(),
    updated_at=now(),
)
STOPPED = {"type": "error", "sessionId": "c", "stopReason": "aborted"}

fields = st.dictionaries(st.sampled_from(["newField", "new_field", "x-é", "class"]), values)
unknowns = fields.map(lambda more: {"type": "hologram", "id": "h1", **more})


@st.composite
def from_a_newer_version(draw, known):
    """JSON objects, with unknown fields before and after their own, and unknown types between."""
    items = []
    for item in msgspec.to_builtins(known):
        items += draw(st.lists(unknowns, max_size=1))
        if item["type"] == "snapshot":
            item["parts"] = draw(from_a_newer_version(item["parts"]))
        items.append(draw(fields) | item | draw(fields))
    return items


def log_of(events, outcome, committed):
    lines = [b"t 1-%d 1-%d %b\n" % (n + 1, n, to_json(event)) for n, event in enumerate(events)]
    lines.append(entry.closing_line(b"t", b"1-%d" % len(events), outcome, committed))
    entries, _, gap = advance(b"1-0", entry.parse(b"".join(lines)), whole=False)
    assert not gap
    return entries


@given(parts, st.data())
def test_parts_are_written_out_as_they_were_read_and_act_as_the_known_ones(known, data):
    written = data.draw(from_a_newer_version(known))

    read = decode_parts(to_json(written))

    assert json.loads(to_json(read)) == msgspec.to_builtins(read) == written
    assert (tidy(read), text_of(read)) == (known, text_of(known))
    assert decode_events(to_json([{"type": "snapshot", "parts": written}]))[0].parts == read


def test_a_rewrite_keeps_what_is_unknown():
    call = {"type": "tool", "id": "c1", "name": "pay", "args": {}, "approval": "pending", "by": 1}
    odd = call | {"id": "c2", "approval": "a new state"}
    text = {"type": "text", "text": "Old", "language": "en"}
    read = decode_parts(to_json([call, odd, text, {"type": "hologram"}]))

    rewritten = msgspec.to_builtins(with_text(ended(read), "New"))

    lapsed = call | {"approval": "lapsed"}
    assert rewritten == [lapsed, odd, text | {"text": "New"}, {"type": "hologram"}]


# An approval that lapses at the end is a gap by design, which `log_of` does not take.
@given(st.lists(additions, max_size=6), parts.filter(lambda p: ended(p) == p), st.data())
def test_the_event_stream_passes_it_on_and_the_other_formats_skip_it(additions, committed, data):
    known = [*additions, {"type": "snapshot", "parts": committed}]
    written = data.draw(from_a_newer_version(known))
    outcome = STOPPED | data.draw(fields)
    newer = log_of(written, outcome, data.draw(from_a_newer_version(committed)))
    plain = log_of(known, STOPPED, committed)

    blocks = EventEncoder("t", "c", entry.START).encode(newer).split(b"\n\n")[:-1]
    frames = [frame for frame in map(parse_frame, blocks) if frame.id != "t:0-1"]
    assert [(f.event, f.data) for f in frames] == [(e["type"], e) for e in [*written, outcome]]
    for encoder in (TokenEncoder, lambda: AiSdkEncoder("t"), lambda: ResponsesEncoder(TURN, {})):
        assert data_lines(encoder().encode(newer)) == data_lines(encoder().encode(plain))


def data_lines(body):
    return [line for line in body.split(b"\n") if line.startswith(b"data: ")]


@pytest.mark.parametrize(
    "text", ["[]", "{}", '{"type":7}', '{"type":"a\\nevent: done"}', '{"type":"text"}', '{"type']
)
def test_what_no_version_would_write_is_refused(text):
    with pytest.raises(msgspec.DecodeError):
        decode_event(text)


def test_the_fold_of_the_record_loses_nothing_that_it_does_not_know():
    call = {"id": "c1", "name": "pay", "args": {}}
    file = {"type": "file", "mediaType": "image/png", "url": "u", "width": 9}
    events = [
        {"type": "snapshot", "parts": [{"type": "text", "text": "a", "language": "en"}]},
        {"type": "text", "delta": "b"},
        {"type": "tool_use", **call, "server": "bank"},
        {"type": "approval", **call, "approved": False, "reason": "No."},
        {"type": "hologram", "id": "h1"},
        {"type": "data", "name": "n", "value": 1, "id": "d1"},
        file,
    ]

    assert msgspec.to_builtins(fold(decode_events(to_json(events)), (), LosslessFold)) == [
        {"type": "text", "text": "ab", "language": "en"},
        {"type": "tool", **call, "approval": "denied", "server": "bank", "reason": "No."},
        *events[4:],
    ]


@given(parts, st.data())
def test_a_model_is_told_nothing_of_it(known, data):
    def told(prompt, reply):
        history = [HistoryMessage("user", prompt), HistoryMessage("assistant", reply)]
        return messages.join(None, messages.of_history(history, messages.Dialect(model="m")))

    prompt = [TextPart("Hello")]
    newer = [decode_parts(to_json(data.draw(from_a_newer_version(p)))) for p in (prompt, known)]

    assert told(*newer) == told(prompt, known)
