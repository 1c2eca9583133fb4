"""The terminal client's parts that do no I/O."""

import io
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnstream.protocol.events import (
    Approval,
    Data,
    Error,
    Snapshot,
    Text,
    Thinking,
    ToolPreview,
    ToolUse,
)
from turnstream.protocol.fold import fold
from turnstream.protocol.parts import FilePart, TextPart
from turnstream_cli.client import Client, ClientError, Frame, FrameParser
from turnstream_cli.exact import exact_call
from turnstream_cli.screen import Screen

texts = st.text(st.characters(codec="utf-8") | st.sampled_from("\x1b\x9b\r\n\x07\u202e"))


def shown(*events):
    screen = Screen(out := io.StringIO(), colour=False)
    for event in events:
        screen.show(event)
    return out.getvalue()


@given(texts)
def test_no_field_of_any_event_reaches_the_terminal_as_a_control_code(text):
    events = [
        Text(text),
        Thinking(text),
        ToolUse("c", text, {text: text}),
        ToolPreview("c", False, text),
        Data(text, text),
    ]

    output = shown(*events, Error("s", "error", text)) + shown(Snapshot(fold(events)))
    output += shown(Snapshot([FilePart(text, text, text)]))

    assert {char for char in output if unicodedata.category(char) == "Cc"} <= set("\n\t")
    assert "\u202e" not in output


def test_text_in_any_script_is_shown_as_it_is():
    text = "می\u200cخواهم 👩\u200d💻\t你好\n"

    assert shown(Text(text)) == text


@given(st.dictionaries(texts, texts | st.integers() | st.lists(st.floats(-1e300, 1e300))))
def test_a_call_is_shown_as_json_that_parses_to_its_arguments(args):
    text = exact_call("t", args).removeprefix("t ")

    assert repr(json.loads(text)) == repr(args)
    assert text.isprintable()


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ({"cc": 1, "\u0441\u0441": 2}, r'{"cc":1,"\u0441\u0441":2}'),
        (["p\u0430y", "e\u0301", "\uff41b"], r'["p\u0430y","e\u0301","\uff41b"]'),
        (["a\u202eb", "\u3164", "\U000e0041"], r'["a\u202eb","\u3164","\udb40\udc41"]'),
        ({"Москва": "Hi\n" + "Привет, 你好 é"}, r'{"Москва":"Hi\n' + 'Привет, 你好 é"}'),
    ],
)
def test_only_what_could_mislead_is_escaped_in_a_call(args, text):
    assert exact_call("p\u0430y", args) == rf"p\u0430y {text}"


@given(st.integers(0, 7))
def test_a_snapshot_that_only_adds_prints_what_was_missed(seen):
    events = [Thinking("a"), Thinking("b"), Text("c"), ToolUse("1", "t", {})]
    events += [ToolPreview("1", False, "ok"), Text("d"), Text("e")]

    assert shown(*events[:seen], Snapshot(fold(events))) == shown(*events)


def test_a_snapshot_tells_of_an_approval_that_was_missed():
    events = [ToolUse("1", "pay", {}), Approval("1", "pay", {}), Approval("1", "pay", {}, False)]

    assert shown(*events[:2], Snapshot(fold(events))) == shown(*events)


def test_a_snapshot_that_takes_text_back_says_so():
    output = shown(Text("Wrong"), Snapshot([TextPart("Ri")]), Text("ght"))

    assert output == "Wrong\n[the end of the reply was taken back; it goes on from here]\nRight"


def test_a_file_is_named_once_with_its_link_although_the_link_changes():
    first, renewed = (
        Snapshot([FilePart("image/png", f"http://h/f?grant={n}", "a.png", "f", 1234)])
        for n in (1, 2)
    )

    assert shown(first, renewed) == "[file a.png (image/png, 1,234 bytes): http://h/f?grant=1]\n"


@given(st.lists(texts), st.integers(1, 40))
def test_frames_are_the_same_however_the_bytes_are_split(values, size):
    frames = [Frame("t:1-1", "text", json.dumps(v, ensure_ascii=False).encode()) for v in values]
    data = b"".join(b": keepalive\n\nid: t:1-1\nevent: text\ndata: %b\n\n" % f.data for f in frames)
    data += b"retry: 1000\n\nid: t:1-2\nevent: text\ndata: cut off\n"
    parser = FrameParser()

    assert [f for at in range(0, len(data), size) for f in parser.feed(data[at:][:size])] == frames


@pytest.mark.parametrize("url", ["", "ftp://host", "http://host:port", "http://me:secret@host"])
def test_a_wrong_url_is_refused_without_being_repeated(url):
    with pytest.raises(ClientError, match=r"^The server's URL must be like https://[\w.]+$"):
        Client(url)
