"""The turn's state machine, driven with no I/O."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit import strategies
from turnstream import (
    AskApproval,
    Checkpoint,
    Data,
    Snapshot,
    Thinking,
    ToolResult,
    ToolStart,
    ToolUse,
    Turn,
    Usage,
)
from turnstream.protocol import steps
from turnstream.protocol.fold import fold
from turnstream.protocol.steps import Saved
from turnstream.turns.machine import Commit, Earlier, Ending, HandOver, Save, TurnMachine, Wait

moves = st.lists(
    st.sampled_from(["call", "save", "crash", "deploy", Checkpoint(1), Usage(output=1)])
    | strategies.deltas.map(lambda text: f" {text}")
    | st.builds(Thinking, strategies.deltas)
    | st.builds(Data, strategies.texts, strategies.values)
    | st.builds(Snapshot, strategies.parts),
    max_size=25,
)


def begun(recovery, *outputs):
    machine = TurnMachine(recovery)
    machine.begin(Turn("go"), Earlier(Saved([], []), []))
    for output in outputs:
        if isinstance(save := machine.take(output), Save):
            machine.stored(save)
    return machine


@given(st.sampled_from(["redo", "continue"]), moves)
def test_the_steps_always_fold_to_what_viewers_held_when_each_was_stored(recovery, moves):
    stored, log, at_last_record = [], [], []

    def begin():
        machine, streamed = TurnMachine(recovery), fold(log)
        usage = sum((step.usage for step in stored if step.usage), Usage())
        opening = machine.begin(Turn("go"), Earlier(steps.saved(stored), streamed, usage))
        assert opening.turn.parts == (at_last_record if recovery == "redo" else streamed)
        log.append(Snapshot(opening.parts))
        return machine

    def apply(taken):
        if not isinstance(taken, Save):
            log.extend([taken] if taken else [])
            return
        stored.append(taken.step)
        machine.stored(taken)
        log.extend(taken.events)
        if taken.step.kind != steps.OUTPUT:
            at_last_record[:] = fold(log)
        assert steps.saved(stored) == Saved(fold(log), at_last_record)
        assert sum((step.usage for step in stored if step.usage), Usage()) == machine.usage

    machine = begin()
    for id, move in enumerate(moves):
        if move == "call":
            for output in (
                ToolUse(f"t{id}", "n", {}),
                ToolStart(f"t{id}"),
                ToolResult(f"t{id}", 1),
            ):
                apply(machine.take(output))
        elif move == "save":
            apply(machine.progress())
        elif move == "deploy":
            machine.leave_soon()
            apply(machine.rest().save)
            machine = begin()
        elif move == "crash":
            machine = begin()
        else:
            apply(machine.take(move))
    assert machine.parts == fold(log)


@pytest.mark.parametrize(
    ("recovery", "ending", "expected"),
    [
        ("redo", Ending.RETURNED, "end_turn"),
        ("redo", Ending.STOPPED, "aborted"),
        ("redo", Ending.FAILED, "error"),
        ("redo", Ending.TIMED_OUT, "error"),
        ("redo", Ending.CRASHED, "interrupted"),
        ("redo", Ending.SHUTDOWN, HandOver),
        ("interrupt", Ending.SHUTDOWN, "interrupted"),
        ("redo", Ending.SUPERSEDED, type(None)),
    ],
)
def test_the_first_ending_decides_what_becomes_of_the_turn(recovery, ending, expected):
    machine = begun(recovery, "text")
    machine.end(ending)
    machine.end(Ending.STOPPED)

    rest = machine.rest()

    assert (rest.outcome.stop_reason if isinstance(rest, Commit) else type(rest)) == expected


def test_a_turn_waits_only_if_its_agent_returned():
    for ending, expected in [(Ending.RETURNED, Wait), (Ending.STOPPED, Commit)]:
        machine = begun("redo", ToolUse("c", "pay", {}), AskApproval("c"))
        machine.end(ending)
        assert type(machine.rest()) is expected


def test_a_shutdown_waits_for_the_running_tool():
    machine = begun("redo", ToolUse("c", "pay", {}), ToolStart("c"))
    machine.leave_soon()
    save = machine.take(ToolResult("c", "Paid"))
    assert machine.ending is None

    machine.stored(save)

    assert machine.ending is Ending.SHUTDOWN


def test_a_turn_whose_agent_was_never_called_is_handed_over_whatever_its_recovery():
    machine = TurnMachine("interrupt")
    machine.end(Ending.SHUTDOWN)
    machine.begin(Turn(""), Earlier(Saved([], []), []))

    assert type(machine.rest()) is HandOver
