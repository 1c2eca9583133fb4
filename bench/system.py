"""A running system under test."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from bench import wire
from tests.harness.processes import Process


@dataclass
class System:
    name: str
    ports: list[int]
    parts: dict[str, list[Process]]
    """Its processes by their role. Their children count too."""
    ask: wire.Ask = field(default_factory=wire.turn)

    @property
    def port(self) -> int:
        return self.ports[0]

    def cpu_s(self) -> dict[str, float]:
        used = dict.fromkeys(self.parts, 0.0)
        for role, member in self._members():
            with contextlib.suppress(psutil.NoSuchProcess):
                used[role] += sum(member.cpu_times()[:4])
        return used

    def memory_bytes(self) -> dict[str, int]:
        """Proportional set sizes, so that shared pages count once."""
        held = dict.fromkeys(self.parts, 0)
        for role, member in self._members():
            with contextlib.suppress(psutil.NoSuchProcess):
                held[role] += member.memory_full_info().pss
        return held

    def peak_bytes(self) -> dict[str, int]:
        """The largest resident size that any one process of each role has had."""
        peaks = dict.fromkeys(self.parts, 0)
        for role, member in self._members():
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{member.pid}/status").read_text()
                for kilobytes in re.findall(r"VmHWM:\s*(\d+)", status):
                    peaks[role] = max(peaks[role], 1024 * int(kilobytes))
        return peaks

    def _members(self) -> Iterator[tuple[str, psutil.Process]]:
        for role, processes in self.parts.items():
            for root in (psutil.Process(process.pid) for process in processes if process.alive):
                yield from ((role, member) for member in [root, *root.children(recursive=True)])
