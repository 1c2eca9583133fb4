"""One reader of one turn: does the reading and the waiting that its machine asks for."""

import asyncio
import contextlib
from collections.abc import Callable

from turnstream.backend import Backend
from turnstream.errors import Unavailable
from turnstream.protocol.entry import Entry
from turnstream.runtime.outage import retry_outages
from turnstream.store.rows import Row
from turnstream.turns import reading
from turnstream_api.viewers.large_reads import LargeReads
from turnstream_api.viewers.machine import (
    Action,
    AskToRestate,
    Machine,
    ReadLatest,
    ReadLog,
    ReadRow,
    Send,
    State,
    Wait,
)


class Viewer:
    def __init__(
        self, backend: Backend, reads: LargeReads, subscriber: str, machine: Machine
    ) -> None:
        self.machine = machine
        self.waiting_row: Row | None = None
        """Once the machine is `WAITING`, the row that says so, with all its parts."""
        self.send_directly: Callable[[Entry], bool] | None = None
        """May send an entry there and then, which saves waking a task. Returns whether it did."""
        self._backend = backend
        self._reads = reads
        self._subscriber = subscriber
        self._waiter: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()

    def offer(self, item: Entry) -> None:
        """Take an entry that was published."""
        machine, send = self.machine, self.send_directly
        # While `next` waits, the client has been sent everything up to the cursor.
        if self._waiter and item.follows == machine.cursor and send and send(item):
            machine.sent_directly(item)
        else:
            machine.published(item)
            self.wake()

    def nudge(self, row: Row | None = None) -> None:
        self.machine.nudge(row)
        self.wake()

    def wake(self) -> None:
        if self._waiter:
            if not self._waiter.done():
                self._waiter.set_result(None)
            self._waiter = None

    async def next(self) -> Send:
        """What to send now. After `wake` it may be nothing."""
        action = self.machine.next()
        if type(action) is Wait:
            self._waiter = self._loop.create_future()
            await self._waiter
            action = self.machine.next()
        while type(action) is not Send:
            action = await self._do(action)
        return action

    async def _do(self, action: Action) -> Action:
        machine, backend = self.machine, self._backend
        match action:
            case ReadLog(row, start):
                try:
                    page = await self._reads.page(row, start, self._subscriber)
                except Unavailable:
                    return machine.log_unavailable()
                return machine.log_read(page)
            case ReadRow(row):
                action = machine.row_read(row := await self._read_row(row))
                if machine.state is State.WAITING:
                    self.waiting_row = row
                return action
            case ReadLatest(row):
                row = await self._read_row(row) if row.lacks_parts else row
                latest = reading.Progress(row, row.parts, row.entry_id)
                with contextlib.suppress(Unavailable):
                    latest = await reading.latest(backend, row)
                return machine.latest_read(latest)
            case AskToRestate(then):
                await backend.log.ask_to_restate(machine.turn)
                return then
        return Send()

    async def _read_row(self, row: Row) -> Row:
        if not row.lacks_parts:
            row = await retry_outages(lambda: reading.current(self._backend, row))
        return await retry_outages(lambda: self._reads.whole(row))
