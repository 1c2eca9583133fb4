"""The benchmarks' own arithmetic. A fault here would put a wrong figure in the docs."""

from itertools import pairwise
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench import chart
from bench.load import Window
from bench.measures.capacity import search
from bench.model import Script, token
from bench.results import AI_SDK, TURNSTREAM, Figure, Results
from bench.wire import Reader, Tally


def read(stream, cuts=()):
    tally = Tally()
    reader, edges = Reader(b"", tally), sorted({0, *cuts, len(stream)})
    for start, end in pairwise(edges):
        reader.data_received(stream[start:end])
    return tally


def frames(indexes):
    return "".join(f'data: {{"delta":"{token(index)}"}}\n\n' for index in indexes).encode()


@given(st.data())
def test_each_token_counts_once_wherever_the_stream_is_cut(data):
    stream = frames(range(12))
    tally = read(stream, data.draw(st.lists(st.integers(0, len(stream)))))
    assert (tally.tokens, len(tally.delays), len(tally.firsts)) == (12, 12, 1)


def test_nothing_counts_after_a_gap():
    assert read(frames([0, 1, 3, 4])).tokens == 2


@given(st.lists(st.integers(0, 10**6), min_size=8, max_size=8))
def test_a_script_survives_being_a_prompt(numbers):
    assert Script.parse(str(Script(*numbers))) == Script(*numbers)


@pytest.mark.parametrize("limit", [35, 300, 399, 400, 460, 1500])
async def test_the_search_ends_just_under_the_limit(limit):
    async def holds(streams):
        return streams <= limit

    assert limit / 1.07 <= await search(holds, guess=400, steps=12) <= limit


@pytest.mark.parametrize(
    "fault", [{}, {"broken": 1}, {"delay_p99": 51}, {"first_p99": 251}, {"tokens_per_s": 4000}]
)
def test_a_load_holds_only_with_no_fault(fault):
    healthy = {"streams": 100, "tokens_per_s": 5000, "turns_per_s": 12, "broken": 0}
    healthy |= {"delay_p50": 1, "delay_p99": 50, "first_p50": 9, "first_p99": 250}
    assert Window(**healthy | fault, cpu={}, own_cpu=0).within_limits == (not fault)


def test_saved_runs_are_reported_as_medians_and_drawn(tmp_path):
    results = Results(tmp_path / "results.json")
    results.begin("capacity")
    for ours, theirs in (900, 50), (300, 60), (360, 70):
        results.add(Figure("Streams", TURNSTREAM, ours))
        results.add(Figure("Streams", AI_SDK, theirs))
        results.add_point(TURNSTREAM, ours, 20)

    saved = Results(results.path)
    assert saved.table("capacity").endswith("| Streams | 360 | 60 (turnstream: 6.00×) |")
    assert len(ElementTree.fromstring(chart.draw(saved.curves())).findall("{*}circle")) == 3
