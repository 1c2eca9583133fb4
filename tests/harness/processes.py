"""Child processes on loopback. Each is ended by its own id."""

import asyncio
import contextlib
import inspect
import os
import random
import signal
import socket
import subprocess
import time
from pathlib import Path

import psutil

_reserved = []
_RESERVED_AT_MOST = 64


def free_port():
    """A TCP port that stays the caller's while its server is not started yet, or is restarting.

    This process holds the UDP port of the same number, which makes every other test process pass
    it over. It is below the ephemeral range, so no outgoing connection takes it either.
    """
    while True:
        address = "127.0.0.1", random.SystemRandom().randrange(15000, 32000)
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(address)
            with socket.socket() as probe:
                probe.bind(address)
        except OSError:
            reservation.close()
            continue
        _reserved.append(reservation.detach())  # as a number, which draws no ResourceWarning
        if len(_reserved) > _RESERVED_AT_MOST:
            os.close(_reserved.pop(0))
        return address[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def eventually(check, timeout=20):
    """The first truthy result of `check`, which may be async."""
    deadline = time.monotonic() + timeout
    while True:
        result = check()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        await asyncio.sleep(0.02)


class Process:
    """A command that can be started again after it has ended. Its output goes to `log`."""

    def __init__(self, command, log, **options):
        self.command = [str(word) for word in command]
        self.log = Path(log)
        self.options = options
        self.popen = None
        self._log_start = 0

    @property
    def pid(self):
        return self.popen.pid

    @property
    def alive(self):
        return self.popen is not None and self.popen.poll() is None

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def is_ready(self):
        return True

    def printed(self, text):
        """Whether the latest start has printed this."""
        return text.encode() in self.log.read_bytes()[self._log_start :]

    def spawn(self):
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self.popen = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self.options
            )
        return self

    async def start(self):
        self.spawn()
        await eventually(lambda: not self.alive or self.is_ready(), 60)
        assert self.alive, self.output
        return self

    def _send(self, number):
        """Signal this process and its descendants."""
        if self.alive:
            for member in [psutil.Process(self.pid), *psutil.Process(self.pid).children(True)]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(member.pid, number)

    def pause(self):
        self._send(signal.SIGSTOP)

    def resume(self):
        self._send(signal.SIGCONT)

    def kill(self):
        self._send(signal.SIGKILL)
        if self.popen:
            self.popen.wait()

    async def terminate(self, timeout=30, number=signal.SIGTERM):
        """Ask it to exit, and return its exit code."""
        self.popen.send_signal(number)
        await eventually(lambda: not self.alive, timeout)
        return self.popen.returncode
