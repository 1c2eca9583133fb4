import pytest

from tests.chaos.faults import DECK, drop_subscribers, freeze, restart_empty, schedule
from tests.chaos.run import run

pytestmark = pytest.mark.timeout(400)


async def test_every_kind_of_fault_loses_repeats_and_strands_nothing(tmp_path):
    report = await run(tmp_path, seed=1, turns=300, faults=schedule(1, len(DECK)), users=40)

    assert not report.findings, str(report)
    assert len(report.turns) >= 300 and report.faults.total() == len(DECK) and report.takeovers
    done = {"send", "edit", "regenerate", "retry", "retry past a tool", "switch", "rewrite"}
    assert set(+report.covered) == done | {"file sent", "file received"}, str(report)


async def test_the_run_notices_a_broken_fence(tmp_path):
    faults = [("worker", freeze, 0), ("worker", freeze, 1)]

    report = await run(tmp_path, seed=1, turns=150, faults=faults, users=60, sabotage="fence")

    assert any("but the message has" in details for _, details in report.findings), str(report)


async def test_the_run_notices_a_broken_gap_check(tmp_path):
    faults = [("redis", drop_subscribers, 0), ("redis", restart_empty, 0)]

    report = await run(tmp_path, seed=1, turns=150, faults=faults, users=60, sabotage="gap")

    assert any("saw the words" in details for _, details in report.findings), str(report)


async def test_the_run_notices_a_retry_that_repeats_a_tool(tmp_path):
    report = await run(tmp_path, seed=1, turns=250, faults=[], users=30, sabotage="forget")

    assert any("charge ran 2 times" in details for _, details in report.findings), str(report)
