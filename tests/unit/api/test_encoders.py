"""The stock clients' encoders, against any log."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnstream.errors import Refusal
from turnstream.protocol import entry
from turnstream.protocol.difference import difference
from turnstream.protocol.events import (
    Approval,
    Data,
    Done,
    Error,
    Snapshot,
    Text,
    Thinking,
    ToolPreview,
    ToolUse,
)
from turnstream.protocol.fold import fold
from turnstream.protocol.parts import TextPart, ThinkingPart
from turnstream.store.rows import Row
from turnstream.store.schema import now
from turnstream_api.formats.ai_sdk import body as chat_bodies
from turnstream_api.formats.ai_sdk import ui_messages
from turnstream_api.formats.ai_sdk.encoder import AiSdkEncoder
from turnstream_api.formats.openai import body as response_bodies
from turnstream_api.formats.openai import objects as response_objects
from turnstream_api.formats.openai.encoder import ResponsesEncoder
from turnstream_api.http import requests

TURN = Row("t", "c", 2, "ada", "assistant", [], "streaming", now(), now(), agent_id="a")
WORDS = st.text('ab %"\\\n\u2028☂', min_size=1, max_size=3)
OUTCOMES = st.sampled_from(
    [
        Done("c", "end_turn"),
        Done("c", "max_tokens"),
        Error("c", "aborted"),
        Error("c", "error", "!"),
    ]
)


@st.composite
def logs(draw, redo=False):
    events, unanswered = [], []
    for number in range(draw(st.integers(0, 12))):
        kind = draw(st.sampled_from([Text, Text, Thinking, Data, ToolUse, ToolPreview, Snapshot]))
        if kind in (Text, Thinking):
            events.append(kind(draw(WORDS)))
        elif kind is Data:
            events.append(Data("note", number))
        elif kind is ToolUse:
            unanswered.append(f"c{number}")
            events.append(ToolUse(unanswered[-1], "tool", {"n": number}))
            if draw(st.booleans()):
                events.append(Approval(unanswered[-1], "tool", {"n": number}, True))
        elif kind is ToolPreview and unanswered:
            events.append(ToolPreview(unanswered.pop(0), draw(st.booleans()), draw(WORDS)))
        elif kind is Snapshot and redo:
            events.append(Snapshot(fold(events[: draw(st.integers(0, len(events)))])))
            unanswered = []
    return events


def encode(encoder, events):
    entries = [entry.make(b"t", b"1-1", b"1-0", event) for event in events]
    body = encoder.begin() + encoder.encode(entries[:3]) + encoder.encode(entries[3:])
    lines = [line[6:] for line in body.decode().splitlines() if line.startswith("data: ")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


def runs(parts):
    return [part.text for part in parts if isinstance(part, TextPart | ThinkingPart)]


def ui_runs(chunks):
    texts, still_open = {}, set()
    for chunk in chunks:
        if chunk["type"].endswith("-start"):
            assert chunk["id"] not in texts
            texts[chunk["id"]] = ""
            still_open.add(chunk["id"])
        elif chunk["type"].endswith("-delta"):
            assert chunk["id"] in still_open
            texts[chunk["id"]] += chunk["delta"]
        elif chunk["type"].endswith("-end"):
            still_open.remove(chunk["id"])
    assert not still_open
    return list(texts.values())


@given(logs(redo=True), logs(redo=True), st.integers(0, 12))
def test_a_difference_leads_to_the_snapshot(first, second, shared):
    held, wanted = fold(first), fold(first[:shared] + second[:1])

    kept, steps = difference(held, wanted)

    assert fold(steps, held[:kept]) == wanted


@given(logs(), st.integers(0, 12), st.integers(0, 12), OUTCOMES)
def test_a_snapshot_that_only_extends_becomes_deltas(events, start, lost, outcome):
    gap = Snapshot(fold(events[: start + lost]))
    log = [*events[:start], gap, *events[start + lost :], outcome]

    assert ui_runs(encode(AiSdkEncoder("t"), log)) == runs(fold(events))
    stream = encode(ResponsesEncoder(TURN, {}), log)
    assert stream[-1]["response"]["output"] == response_objects.output("t", fold(events), outcome)
    deltas = [event["delta"] for event in stream if event["type"].endswith("text.delta")]
    assert "".join(deltas) == "".join(runs(fold(events)))


@given(logs(redo=True), OUTCOMES)
def test_the_ai_sdk_gets_the_stored_text_or_an_error(events, outcome):
    chunks = encode(AiSdkEncoder("t"), [*events, outcome])

    assert chunks[-1]["type"] == "finish"
    if not chunks[-2].get("errorText", "").startswith("resume_required"):
        assert ui_runs(chunks) == runs(fold(events))


@given(logs(), OUTCOMES, st.integers(0, 60))
def test_a_count_of_chunks_is_a_place_or_an_error(events, outcome, count):
    whole = encode(AiSdkEncoder("t"), [*events, outcome])

    rest = encode(AiSdkEncoder("t", skip=count), [*events, outcome])
    expired = encode(AiSdkEncoder("t", skip=count + 2), [Snapshot(fold(events)), outcome])

    assert rest == whole[count:] if count <= len(whole) else rest == expired
    assert [chunk["type"] for chunk in expired] == ["error", "finish"]


@given(logs(redo=True), OUTCOMES, st.integers(0, 60))
def test_responses_close_every_item_and_end_on_the_stored_text(events, outcome, after):
    stream = encode(ResponsesEncoder(TURN, {}), [*events, outcome])

    numbers = [event["sequence_number"] for event in stream]
    assert numbers[:-1] == list(range(len(stream) - 1))
    added, done = (
        sorted((e["output_index"], e["item"]["id"]) for e in stream if e["type"].endswith(name))
        for name in ("item.added", "item.done")
    )
    assert added == done
    assert len(dict(added)) == len(set(dict(added).values())) == len(added)
    output = stream[-1]["response"]["output"]
    assert {item["id"] for item in output} <= set(dict(added).values())
    pieces = [piece for item in output for piece in item.get("content", item.get("summary", []))]
    assert [piece["text"] for piece in pieces] == runs(fold(events))

    rest = encode(ResponsesEncoder(TURN, {}, after), [*events, outcome])
    assert all(event["sequence_number"] > after for event in rest)
    assert after == numbers[-1] or rest[-1]["response"] == stream[-1]["response"]


@given(logs(redo=True), OUTCOMES)
def test_responses_match_the_open_responses_schema(events, outcome):
    types = pytest.importorskip("openresponses_types.types")
    for event in encode(ResponsesEncoder(TURN, {}), [*events, outcome]):
        words = event["type"].replace("summary_text", "summary").replace(".", "_").split("_")
        shape = getattr(types, "".join(map(str.title, words)) + "StreamingEvent")
        assert shape.model_validate(event).sequence_number == event["sequence_number"]


@given(logs())
def test_a_client_that_holds_the_stored_message_is_sent_nothing_that_retracts(events):
    parts = fold(events)

    held = ui_messages.held_parts([ui_messages.ui_part(part) for part in parts], parts)

    assert difference(held, parts).kept == len(parts)


KEYS = "type role content parts text url mediaType image_url call_id name arguments output summary"
VALUES = (
    "user assistant text file input_text input_image reasoning function_call data:, http://[ {}"
)
JUNK = st.recursive(
    st.none() | st.integers() | st.sampled_from(VALUES.split()),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
)


@given(st.lists(JUNK, max_size=3), st.booleans())
def test_any_body_is_a_prompt_or_a_refusal(junk, wrapped):
    items = [{"role": "user", "content": junk, "parts": junk}] if wrapped else junk

    def as_chat():
        asked = requests.convert({"id": "c", "messages": items}, chat_bodies.ChatRequest)
        return asked.submission_fields({}, asked.newest())

    for read in (as_chat, lambda: response_bodies.read({"input": items}).submission_fields()):
        try:
            assert read()["drafts"][-1].role == "user"
        except Refusal as refusal:
            assert refusal.status == 400


def test_an_encoder_is_charged_for_the_text_that_it_keeps_and_not_for_its_framing():
    encoder = AiSdkEncoder("turn")
    encoder.encode([entry.make(b"turn", b"1-1", b"1-0", Text("word "))] * 1000)

    encoder.note_unshared()

    assert 5000 <= encoder.held_bytes < 5100
