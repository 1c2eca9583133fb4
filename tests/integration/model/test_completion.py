import json

from hypothesis import given
from hypothesis import strategies as st

from tests.harness.provider import DONE, calls, delta
from turnstream import Thinking
from turnstream.model import failures, steps
from turnstream.model.completion import Completion

cuts = st.lists(st.integers(1, 300), max_size=30)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 500) | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "text", "index", "id", "function", "code"]), inner
        )
    ),
    max_leaves=6,
)


def read(chunks, sizes, end="\n", ascii=True):
    """What comes of these chunks when they arrive in reads of these sizes."""
    lines = [
        c if c is DONE else f"data: {json.dumps(c, ensure_ascii=ascii)}{end}{end}".encode()
        for c in chunks
    ]
    data, completion, outputs = b"".join(lines), Completion(), []
    for size in (*sizes, len(data)):
        outputs += completion.feed(data[:size])
        data = data[size:]
    return completion, outputs


@given(
    st.lists(st.tuples(st.sampled_from(["content", "reasoning"]), st.text())),
    cuts,
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_text_and_thinking_keep_their_order_however_the_bytes_are_cut(deltas, sizes, end, ascii):
    chunks = [delta(**{field: text}) for field, text in deltas]

    completion, outputs = read([*chunks, DONE], sizes, end, ascii)

    got = [("reasoning", o.delta) if isinstance(o, Thinking) else ("content", o) for o in outputs]
    assert [(f, c) for f, text in got for c in text] == [(f, c) for f, text in deltas for c in text]
    assert completion.failure(None) is None


def test_the_text_of_one_read_is_one_plain_string():
    assert read([delta(content=letter) for letter in "abc"], [])[1] == ["abc"]


@given(
    st.lists(st.dictionaries(st.text("ab{"), st.text('{}"\\é')), min_size=1), cuts, st.booleans()
)
def test_calls_keep_their_arguments_with_or_without_indexes(wanted, sizes, indexed):
    chunks = calls(*(("f", args) for args in wanted))
    for chunk in chunks[1:-3] if not indexed else ():
        del chunk["choices"][0]["delta"]["tool_calls"][0]["index"]

    step = steps.of_completion(read(chunks, sizes)[0], "m", [])

    assert [call.args for call in step.calls] == wanted


@given(st.sampled_from(["content", "tool_calls", "reasoning_details"]), values, values, st.binary())
def test_nonsense_is_a_failure_and_never_an_exception(field, value, error, junk):
    completion, _ = read([delta(**{field: value}), {"error": error}], [])
    completion.feed(b"data:" + junk + b"\n")

    assert completion.failure(None) is not None


@given(st.text() | st.sampled_from(["nan", "-1", "inf", "Mon, 99 Jan 99999 99:99:99 GMT"]))
def test_any_retry_after_is_a_wait_or_nothing(value):
    wait_s = failures.retry_after_s({"retry-after": value})

    assert wait_s is None or wait_s >= 0
