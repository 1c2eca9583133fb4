"""Forms, ranges and links' addresses."""

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnstream.errors import Refusal
from turnstream.files.links import id_in
from turnstream_api.http.address import base_of
from turnstream_api.http.downloads import byte_range
from turnstream_api.http.multipart import Form

FORM = "multipart/form-data; boundary=edge"
ID = "01900000-0000-7000-8000-000000000000"
near_boundaries = st.lists(st.sampled_from([b"\r\n", b"--", b"edg", b"x", b"\0"])).map(b"".join)


def encoded(files, **fields):
    options = {"headers": {"content-type": FORM}, "files": files, "data": fields}
    return httpx.Request("POST", "http://localhost", **options).read()


def read(body, step=2**20):
    form = Form(FORM)
    data = b"".join(form.file_bytes_in(body[at : at + step]) for at in range(0, len(body), step))
    form.check_whole()
    return form.name, form.media_type, data


@given(near_boundaries, st.text('aé字😀 ";=', min_size=1), st.integers(1, 50))
def test_a_form_gives_its_file_however_it_is_split(data, name, step):
    body = encoded({"file": (name, data, "image/png")}, note="ignored")

    assert read(body, step) == (name, "image/png", data)


@pytest.mark.parametrize("plain", ["", 'filename="=?utf-8?B?0YQudHh0?="; '])
def test_a_name_may_come_in_the_extended_form(plain):
    disposition = f"Content-Disposition: form-data; name=file; {plain}filename*=utf-8''%D1%84.txt"

    assert read(f"--edge\r\n{disposition}\r\n\r\n1\r\n--edge--".encode()) == ("ф.txt", "", b"1")


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (encoded({"a": ("a", b"1")})[:-8], "ends before"),
        (encoded({"a": ("a", b"1"), "b": ("b", b"2")}), "more than one file"),
        (encoded({"a": (None, b"1")}), "has no file"),
        (encoded({"a": ("a", b"1")}, note="x" * 2**20), "beside its file"),
        (encoded({"a": ("a", b"1")}, note=["x"] * 100), "100 fields"),
        (b"--edge\r\nno colon\r\n\r\n", "not well-formed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_form_is_refused_by_name(body, fault):
    with pytest.raises(Refusal, match=fault):
        read(body)


@given(st.text("0129-, ", max_size=6), st.integers(0, 30))
def test_any_range_lies_inside_the_file(asked, size):
    assert set(byte_range(f"bytes={asked}", size) or ()) <= set(range(size))


@pytest.mark.parametrize(
    ("headers", "base"),
    [
        ({}, "http://api:8000/chat"),
        ({"sec-fetch-site": "same-origin"}, "/chat"),
        ({"sec-fetch-site": "same-origin", "x-forwarded-prefix": "/v2/"}, "/v2/chat"),
        ({"x-forwarded-prefix": "/chat"}, "http://api:8000/chat"),
        ({"x-forwarded-proto": "https, http", "x-forwarded-host": "a.test"}, "https://a.test/chat"),
        ({"forwarded": 'for=x;proto=https;host="a.test:1", proto=http'}, "https://a.test:1/chat"),
        ({"host": 'a"><b', "x-forwarded-prefix": "//a.test"}, "/chat"),
    ],
)
def test_a_link_starts_where_its_reader_found_the_api(headers, base):
    raw = [(k.encode(), v.encode()) for k, v in ({"host": "api:8000"} | headers).items()]

    assert base_of({"headers": raw, "scheme": "http", "root_path": "/chat"}) == base


def test_our_links_are_told_from_other_urls():
    path = f"/api/files/{ID}"
    for url in (path, f"/chat{path}?grant=1.a", f"https://a.test/chat{path}?grant=1.a-_"):
        assert id_in(url) == ID
    for url in (f"https://a.test{path}", f"data:,{path}?grant=1.a", f"{path}/x"):
        assert id_in(url) is None
