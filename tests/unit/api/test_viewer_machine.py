"""The viewer's machine in a small world that loses, repeats, reorders and trims what it can."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from turnstream.protocol import chain, entry
from turnstream.protocol.entry import END, NOTHING, START, UNKNOWN, order
from turnstream.protocol.events import Approval, Data, Outcome, Snapshot, Text, ToolUse
from turnstream.protocol.fold import fold
from turnstream.protocol.parts import TextPart, ended
from turnstream.store import rows
from turnstream.store.rows import Row
from turnstream.store.schema import now
from turnstream.turns.reading import Page, Progress, fingerprint
from turnstream_api.viewers import machine as machines
from turnstream_api.viewers.machine import (
    AskToRestate,
    Machine,
    ReadLatest,
    ReadLog,
    ReadRow,
    Send,
    State,
    Wait,
)

RUNNING = Row(
    id="t",
    conversation_id="c",
    position=2,
    owner="ada",
    role="assistant",
    parts=[],
    status="streaming",
    created_at=now(),
    updated_at=now(),
    unfinished=True,
    cursor="0-0",
)
PAGE_ENTRIES = 3


class World:
    """One turn: its worker, its row, its log, and what has been published but not delivered."""

    def __init__(self, chance):
        self.chance, self.row, self.log, self.published = chance, RUNNING, [], []
        self.cursor, self.parts_at, self.restate_asked = START, {START: []}, False
        self.restate()

    def _write(self, cursor, follows, event):
        self.parts_at[cursor], self.cursor = fold([event], self.parts_at[self.cursor]), cursor
        self._append(entry.make(b"t", cursor, follows, event))

    def _append(self, item):
        self.log.append(item)
        self.published.append(item)

    def _open(self, follows, parts):
        self.row = replace(self.row, attempt=self.row.attempt + 1, status="streaming")
        self._write(b"%d-0" % self.row.attempt, follows, Snapshot(parts))

    def say(self, event=None):
        attempt, number = order(self.cursor)
        word = f"{attempt}.{number} "
        event = event or self.chance.choice([Text(word), Text(word * 9), Data("note", word)])
        self._write(b"%d-%d" % (attempt, number + 1), self.cursor, event)

    def save(self, **changes):
        parts = self.parts_at[self.cursor]
        self.row = replace(self.row, parts=parts, cursor=self.cursor.decode(), **changes)

    def restate(self):
        self.restate_asked = False
        self._open(self.cursor, self.parts_at[self.cursor])

    def take_over(self):
        """Another worker goes back to what was saved."""
        self._open(self.chance.choice([self.row.entry_id, NOTHING]), self.row.parts)

    def wait(self):
        self.say(ToolUse("c1", "pay", {}))
        self.say(Approval("c1", "pay", {}))
        self.save(status="waiting")

    def commit(self):
        if self.chance.random() < 0.2:  # someone else ends the turn, with less than was logged
            self.cursor = self.row.entry_id
        self.save(status="complete", stop_reason="end_turn", unfinished=False)
        self.parts_at[END] = ended(self.row.parts)
        if self.chance.random() < 0.8:
            self._append(entry.closing(b"t", self.cursor, self.row.outcome, self.row.parts))

    def damage_log(self):
        first, last = sorted(self.chance.choices(range(len(self.log) + 1), k=2))
        del self.log[self.chance.choice([0, first]) : self.chance.choice([last, None])]

    @property
    def log_end(self):
        return self.log[-1].id if self.log else START

    def page(self, row, start):
        """What `reading.page` gives."""
        bound = order(start.lstrip(b"("))
        rest = [e for e in self.log if order(e.id) > bound or e.id == start]
        entries, more = rest[:PAGE_ENTRIES], len(rest) > PAGE_ENTRIES
        cursor = entries[-1].id if entries else START
        ending = fingerprint(entries.pop().parts) if cursor == END else None
        if row.unfinished and order(self.log_end if more else cursor)[0] > row.attempt:
            row = self.row
        if not row.unfinished and order(cursor) > order(row.entry_id):
            entries, more = [e for e in entries if order(e.id) <= order(row.entry_id)], False
        return Page(row, entries, ending, cursor, more)

    def latest(self):
        if not self.row.unfinished:
            return Progress(self.row, self.row.parts, self.row.entry_id)
        _, cursor, _ = chain.advance(self.row.entry_id, self.log, whole=True)
        return Progress(self.row, self.parts_at[cursor], cursor)


class Reader:
    """A client and the machine's driver. Each `step` is one thing that a driver would await."""

    def __init__(self, world, until_waiting):
        self.world, self.chance, self.until_waiting = world, world.chance, until_waiting
        self.events, self.states, self.reads = [], set(), 0
        cursor = self.chance.choice([START, START, UNKNOWN, b"99-9", *world.parts_at])
        self.held = world.parts_at.get(cursor, [TextPart("not of this turn")])
        self.connect(UNKNOWN if until_waiting and cursor != START else cursor)

    def connect(self, cursor):
        self.machine = Machine(self.world.row, cursor, until_waiting=self.until_waiting)
        self.action, self.answer = None, None

    def step(self, trouble=0.0):
        machine, world, unlucky = self.machine, self.world, self.chance.random() < trouble
        self.states.add(machine.state)
        if answer := self.answer:
            self.answer, self.action = None, answer()
            return
        # What is read is answered only at the next step, so news can come in between.
        match self.action:
            case None | Wait() if not machine.is_over:
                self.action = machine.next()
            case ReadLog() if unlucky:
                self.answer = machine.log_unavailable
            case ReadLog(row, start):
                self.reads += 1
                self.answer = lambda page=world.page(row, start): machine.log_read(page)  # noqa: B008
            case ReadRow():
                self.answer = lambda row=world.row: machine.row_read(row)
            case ReadLatest():
                self.answer = lambda latest=world.latest(): machine.latest_read(latest)  # noqa: B008
            case AskToRestate(then):
                world.restate_asked, self.action = True, then
            case Send(entries):
                self.action = None
                if entries and unlucky:
                    machine.put_back()
                else:
                    self._receive(entries)

    def _receive(self, entries):
        self.events += [item.event for item in entries]
        self.held = fold([item.event for item in entries], self.held)
        if entries:
            assert self.held == self.world.parts_at[entries[-1].id]

    def deliver(self, item):
        follows = item.follows == self.machine.cursor
        if type(self.action) is Wait and type(item.event) is Text and follows:
            self._receive([item])
            self.machine.sent_directly(item)
        else:
            self.machine.published(item)
            self._wake()

    def sweep(self):
        """What the hub does each second."""
        machine, row = self.machine, self.world.row
        if machine.sweep():
            if machine.needs_log(self.world.log_end):
                self.nudge()
            if not row.unfinished or (
                row.status == "waiting" and machine.needs_waiting_row(row.entry_id)
            ):
                self.nudge(row)

    def nudge(self, row=None):
        self.machine.nudge(row)
        self._wake()

    def _wake(self):
        if type(self.action) is Wait:
            self.action = None

    def stumble(self, steps):
        """Anything may happen, in any order."""
        world, chance = self.world, self.chance
        for _ in range(steps):
            happening = chance.random()
            if happening < 0.2 and world.row.status == "streaming":
                chance.choice([world.say] * 7 + [world.save, world.restate, world.take_over])()
            elif 0.2 <= happening < 0.45 and world.published:
                item = world.published.pop(0 if chance.random() < 0.85 else -1)
                for _ in range(chance.choice([0, 1, 1, 1, 1, 1, 2])):
                    self.deliver(item)
            elif 0.45 <= happening < 0.5:
                chance.choice([world.damage_log, self.sweep, self.sweep, self.nudge])()
            else:
                self.step(trouble=0.15)

    def settle(self):
        """Nothing more is delivered, but reads work, sweeps go on and the worker listens."""
        for _ in range(8):
            for _ in range(400):
                self.step()
                if type(self.action) is Wait or (self.machine.is_over and self.action is None):
                    break
            else:
                raise AssertionError("it spins")
            if self.world.restate_asked and self.world.row.status == "streaming":
                self.world.restate()
            self.sweep()


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(machines, "MAX_INBOX_BYTES", 700)
    monkeypatch.setattr(machines, "BATCH_BYTES", 400)
    monkeypatch.setattr(rows, "OUTLINE_BYTES", 60)


def a_reader(seed, until_waiting):
    world = World(random.Random(seed))
    for _ in range(world.chance.randrange(8)):
        world.say()
    reader = Reader(world, until_waiting)
    reader.stumble(world.chance.randrange(150))
    return world, reader


def test_a_viewer_ends_once_and_with_the_committed_parts():
    seen = Counter()
    for seed in range(1500):
        world, reader = a_reader(seed, until_waiting=seed % 4 == 0)
        if seed % 5 == 0 and not reader.until_waiting:
            world.wait()
            reader.stumble(20)
        world.commit()
        reader.stumble(world.chance.randrange(40))

        reader.settle()

        outcomes = [event for event in reader.events if isinstance(event, Outcome)]
        assert outcomes == reader.events[-1:] == [world.row.outcome], seed
        assert (reader.held, reader.machine.state) == (world.parts_at[END], State.ENDED), seed
        seen.update(reader.states)
    assert set(State) - set(seen) <= {State.WAITING, State.READING_STATUS}


def test_a_viewer_of_a_waiting_turn_gets_all_that_came_before():
    for seed in range(500):
        world, reader = a_reader(seed, until_waiting=seed % 2 == 0)
        world.wait()
        reader.stumble(world.chance.randrange(40))

        reader.settle()

        assert reader.held == world.row.parts, seed
        assert (reader.machine.state is State.WAITING) == reader.until_waiting, seed


def test_a_viewer_of_a_silent_turn_gets_all_that_its_log_shows_and_then_rests():
    for seed in range(500):
        world, reader = a_reader(seed, until_waiting=False)
        world.say()

        reader.settle()
        reads = reader.reads
        reader.settle()

        assert reader.held == world.parts_at[world.cursor], seed
        assert (reader.reads, reader.machine.state) == (reads, State.LIVE), seed


def test_news_during_a_read_or_a_batch_put_back_is_read_without_waiting_for_a_sweep():
    world = World(random.Random(0))
    for _ in range(PAGE_ENTRIES):
        world.say()
    machine = Machine(world.row, START, until_waiting=False)

    def page():
        read = machine.next()
        return world.page(read.row, read.start)

    first = machine.log_read(page())
    machine.put_back()
    assert machine.log_read(page()) == first

    last = page()
    world.say(Text("unheard"))
    machine.nudge()
    machine.log_read(last)
    assert [item.event for item in machine.log_read(page()).entries] == [Text("unheard")]
    assert machine.next() == Wait()
