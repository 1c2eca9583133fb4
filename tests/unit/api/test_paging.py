import base64
import re
from datetime import UTC, datetime

from hypothesis import example, given
from hypothesis import strategies as st

from tests.unit.strategies import texts, values
from turnstream.errors import Refusal
from turnstream.text import to_json
from turnstream_api.http import paging
from turnstream_api.http.paging import Position
from turnstream_api.routes.conversations import After

instants = st.datetimes(datetime(1970, 1, 1), datetime(9000, 1, 1), timezones=st.just(UTC))


def encoded(data):
    return base64.urlsafe_b64encode(data).decode()


@given(st.integers(0, 450), st.integers(1, 500))
def test_pages_hold_each_row_once(count, limit):
    rows, shown, cursor = list(reversed(range(count))), [], ""
    while cursor is not None:
        before = paging.read_cursor(cursor, Position)
        read = [row for row in rows if before is None or row < before]
        items = read[: paging.capped(limit)]
        page = paging.page(items, items[-1] if len(read) > len(items) else None)
        assert len(page.items) == min(len(read), limit, paging.MAX_LIMIT)
        shown, cursor = shown + page.items, page.next_cursor
        assert page.has_more == (cursor is not None) == (len(shown) < count)
    assert shown == rows


@given(st.builds(After, instants, texts))
def test_a_cursor_needs_no_escaping_and_reads_back_exactly(after):
    cursor = paging.page([], after).next_cursor
    assert re.fullmatch(r"[\w-]+", cursor, re.ASCII)
    assert paging.read_cursor(cursor, After) == after


@given(st.text(min_size=1) | st.binary(min_size=1).map(encoded) | values.map(to_json).map(encoded))
@example(encoded(b'["0001-01-01T00:00:00+05:00","id"]'))
@example(encoded(b'["2030-01-01T00:00:00Z","\xff"]'))
def test_any_other_cursor_is_refused_or_fits_a_query(text):
    for shape, fits in (
        (Position, lambda n: 0 <= n < 2**31),
        (After, lambda a: a.updated_at.astimezone(UTC)),
    ):
        try:
            assert fits(paging.read_cursor(text, shape))
        except Refusal as refusal:
            assert (refusal.status, refusal.code) == (400, "invalid_cursor")
