"""What the measures share: two cores, the model, PostgreSQL, and the results so far."""

import asyncio
import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from bench import load
from bench.load import STANDARD, Window
from bench.model import Model, Script
from bench.results import Results
from bench.system import System
from tests.harness.processes import Process
from tests.harness.services import Postgres
from tests.harness.tls import write_certificate

T = TypeVar("T")
WARM_TURNS = 240


@dataclass(frozen=True)
class Options:
    quick: bool
    seconds: float
    minutes: float
    streams: int | None
    peer_streams: int | None
    against: Path | None


class Lab(contextlib.AsyncExitStack):
    """Every server runs on the first core. This process, the load and the model, has the last."""

    def __init__(self, options: Options, results: Results) -> None:
        super().__init__()
        self.options, self.results = options, results
        self.model = Model()
        self.kept: dict[str, Any] = {}
        """What a measure prepares once for all its runs."""
        self._server_core, *_, self._own_core = sorted(os.sched_getaffinity(0))

    async def __aenter__(self) -> Self:
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="turnstream-")))
        self.certificate = write_certificate(self.folder / "model.pem")
        for server in await self.model.serve(self.certificate):
            self.callback(server.close)
        with self.server_core():
            self.postgres = Postgres(durable=True)
            self.callback(self.postgres.remove)
            await self.postgres.start()
        return self

    @contextlib.contextmanager
    def server_core(self) -> Iterator[None]:
        """Processes started in this block inherit the servers' core."""
        os.sched_setaffinity(0, {self._server_core})
        try:
            yield
        finally:
            os.sched_setaffinity(0, {self._own_core})

    def unpin(self, *processes: Process) -> None:
        for process in processes:
            os.sched_setaffinity(process.pid, {self._server_core, self._own_core})

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def size(self, full: T, quick: T) -> T:
        return quick if self.options.quick else full

    async def warm(self, system: System, turns: int = WARM_TURNS) -> System:
        if turns:
            await load.warm_up(system, self.size(turns, 1))
        return system

    async def window(
        self,
        system: System,
        streams: int,
        script: Script = STANDARD,
        pause_s: float = 0,
        label: str = "",
    ) -> Window:
        """Measure a load, then let the system come to rest. A label keeps it off the chart."""
        async with load.steady(system, streams, script, pause_s) as tally:
            # Unpaced turns give thousands of samples in half the time.
            seconds = self.options.seconds / (1 if script.rate else 2)
            window = await load.watch(system, streams, tally, seconds)
        self.note(f"{system.name} {label}".rstrip(), window)
        if script == STANDARD and not label:
            self.results.add_point(system.name, streams, window.delay_p99)
        await self.rest(system)
        return window

    def note(self, label: str, window: Window) -> None:
        print(f"  {label}: {_described(window)}", file=sys.stderr)

    async def rest(self, system: System) -> None:
        """Have the model end every turn, and wait for the work that this causes."""
        self.model.hurry()
        for _ in range(120):
            before = sum(system.cpu_s().values())
            await asyncio.sleep(0.25)
            if sum(system.cpu_s().values()) - before < 0.045:
                break
        self.model.hurried = False


def _described(window: Window) -> str:
    parts = " ".join(f"{role} {share:.0%}" for role, share in window.cpu.items())
    return (
        f"{window.streams} streams, {window.tokens_per_s:.0f} tokens/s, {window.broken} broken, "
        f"p99 delay {window.delay_p99 or 0:.1f} ms, p99 first {window.first_p99 or 0:.1f} ms, "
        f"{window.us_per_token or 0:.1f} µs a token ({parts}; load {window.own_cpu:.0%})"
    )
