import base64
import re
from urllib.parse import quote, quote_from_bytes

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnstream.protocol import data_urls
from turnstream.protocol.data_urls import parse, plain_type

ENCODINGS = [
    lambda data: ";base64," + base64.b64encode(data).decode(),
    lambda data: ";BASE64," + base64.encodebytes(data).decode(),
    lambda data: ";base64," + base64.urlsafe_b64encode(data).decode().rstrip("="),
    lambda data: ";base64," + quote(base64.b64encode(data), safe=""),
    lambda data: "," + quote_from_bytes(data),
]


@given(st.binary(max_size=200), st.sampled_from(ENCODINGS))
def test_every_usual_encoding_gives_its_bytes_back(data, encode):
    assert parse(f"data:image/png{encode(data)}") == ("image/png", data)
    assert data_urls.base64_size(len(data)) == len(base64.b64encode(data))


@pytest.mark.parametrize("codecs", ["vp8,opus", '"avc1.42E01E, mp4a.40.2"', "a,b,c;rate=1"])
def test_a_recordings_codecs_may_have_commas(codecs):
    media_type, data = parse(f"data:video/webm;codecs={codecs};base64,aGk=")
    assert (media_type.partition(";")[0], data) == ("video/webm", b"hi")


def test_a_text_may_quote_another_url():
    text = '<video src="data:video/webm;codecs=vp8;base64,aGk=">'
    assert parse(f"data:text/html,{text}") == ("text/html", text.encode())


@pytest.mark.parametrize("lead", ["", "a", "ab"])
def test_an_escape_may_cross_a_slice(lead):
    text = lead + "é" * data_urls.SLICE_BYTES
    assert parse(f"data:,{quote(text)}") == (None, text.encode())


@pytest.mark.parametrize(
    ("url", "fault"),
    [
        ("data:image/png;base64", "no comma"),
        ("data:image/png;base64,AAAAA", "cut short"),
        ("data:image/png;base64,AA==AA==", "other characters"),
        ("data:image/png;base64,undefined!é", "other characters"),
    ],
)
def test_a_broken_url_names_its_fault(url, fault):
    with pytest.raises(ValueError, match=fault):
        parse(url)


def test_a_type_keeps_its_plain_parameters():
    assert plain_type('Text/Plain; charset="UTF-8"; name="a b"') == "text/plain;charset=UTF-8"
    assert plain_type("text/plain, text/html") is None


@given(st.text('ab/;=," \r\n\0é', max_size=20))
def test_any_claimed_type_is_safe_in_a_header_and_a_url(claimed):
    if (media_type := plain_type(f"a/b{claimed}")) is not None:
        assert re.fullmatch(r"[ab/;=]+", media_type)
        assert parse(f"data:{media_type};base64,") == (media_type, b"")
