import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.strategies import texts, values
from turnstream import Turn
from turnstream.authoring.reply import Reply
from turnstream.protocol.message import content, without_mark
from turnstream.text import (
    TRUNCATED,
    UnfitJson,
    check_structure,
    clean,
    clean_json,
    cut,
    from_json,
    to_json,
    to_text,
)

dirty = st.text(st.sampled_from(["a", "é", "😀", "\0", "\ud83d", "\ude00", "\ufeff", "\u2028"]))


@given(dirty)
def test_clean_text_can_be_stored_and_stays_as_it_is(text):
    cleaned = clean(text)
    assert b"\0" not in cleaned.encode()
    assert clean(cleaned) == cleaned
    assert len(cleaned.encode("utf-16-le")) == len(text.encode("utf-16-le", "surrogatepass"))
    assert clean_json({text: [text, 1]}) == {cleaned: [cleaned, 1]}


@given(texts)
def test_good_text_loses_only_its_nuls(text):
    assert clean(text) == text.replace("\0", "\ufffd")


@given(st.lists(dirty))
def test_cleaning_delta_by_delta_is_cleaning_the_whole(deltas):
    reply = Reply(Turn("go"))
    taken = [reply.take(delta) for delta in [*deltas, "."]]
    assert all(event.delta for event in taken if event)
    assert "".join(event.delta for event in taken if event) == clean("".join(deltas) + ".")


@given(values)
def test_json_is_one_line_to_every_reader(value):
    [line] = to_json(value).decode().splitlines()
    assert json.loads(line) == value


def measure(value):
    """Its keys and values, and its depth."""
    if not isinstance(value, dict | list):
        return 1, 0
    inner = [*map(measure, [*value, *value.values()] if isinstance(value, dict) else value)]
    return 1 + sum(n for n, _ in inner), 1 + max((depth for _, depth in inner), default=0)


@given(st.lists(values | st.text('[]{},:"\\')), st.sampled_from([None, 1]))
def test_structure_is_measured_exactly_without_parsing(value, indent):
    text, (count, depth) = json.dumps(value, indent=indent), measure(value)
    with patch.multiple("turnstream.text", MAX_VALUES=count, MAX_DEPTH=depth):
        check_structure(text)
    for limit in ({"MAX_VALUES": count - 1}, {"MAX_DEPTH": depth - 1}):
        with patch.multiple("turnstream.text", **limit), pytest.raises(UnfitJson):
            check_structure(text)


@pytest.mark.parametrize("piece", ['\\"', '"\\', " ", ",", "]", "[]", "1"])
def test_megabytes_of_broken_json_are_refused(piece):
    with pytest.raises(ValueError):
        from_json('["' + piece * 2**21)
    with pytest.raises(ValueError):
        from_json("[" + piece * 2**21)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32-le"])
def test_json_may_come_in_any_unicode_encoding(encoding):
    assert from_json('{"é":1}'.encode(encoding)) == {"é": 1}


def test_a_tools_result_is_text_and_has_no_limits_of_structure():
    assert to_text([10**1500, float("nan")]) == f"[1{'0' * 1500},null]"


@given(texts, st.integers(0, 20))
def test_a_preview_is_the_longest_start_that_fits(text, cap):
    fitting = max(
        (text[:n] for n in range(len(text) + 1) if len(text[:n].encode()) <= cap), key=len
    )
    assert cut(text, cap) == (text if fitting == text else fitting + TRUNCATED)


@given(texts)
def test_the_stopped_mark_comes_off_as_it_went_on(text):
    assert without_mark(content("assistant", text, "stopped")) == text.strip()
    assert without_mark(content("assistant", text, "complete")) is None
