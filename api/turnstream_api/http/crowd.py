"""Bounds on what all of a server's connections hold while no request of theirs is being handled."""

import asyncio
import os
from collections import Counter
from typing import Protocol

MAX_UNPROVEN = 1024
MAX_IDLE = 10_000
UNREAD_BYTES = 256 * 2**20
SMALL_BYTES = 16 * 1024


class Member(Protocol):
    transport: asyncio.Transport

    def make_way(self) -> None: ...


class Line:
    """Connections, oldest first. A client that means well is soon out of it, or can come back."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._members: dict[Member, None] = {}

    def join(self, member: Member) -> None:
        self._members[member] = None
        if len(self._members) > self._places:
            oldest = next(iter(self._members))
            self.leave(oldest)
            oldest.make_way()

    def leave(self, member: Member) -> None:
        self._members.pop(member, None)


class Unread:
    """Whole responses that wait for their clients. Each stays in memory until its last byte."""

    def __init__(self) -> None:
        self._held: dict[Member, tuple[str, int]] = {}
        self._total = 0

    def add(self, member: Member, owner: str) -> None:
        if (size := member.transport.get_write_buffer_size()) <= SMALL_BYTES:
            return
        self.forget(member)
        self._held[member] = owner, size
        self._total += size
        if self._total > UNREAD_BYTES:
            self._make_room()

    def forget(self, member: Member) -> None:
        self._total -= self._held.pop(member, ("", 0))[1]

    def _make_room(self) -> None:
        """Cut off the oldest of the owner that holds most. The largest of all does not count."""
        for member in [m for m in self._held if not m.transport.get_write_buffer_size()]:
            self.forget(member)
        while self._total - max(size for _, size in self._held.values()) > UNREAD_BYTES:
            by_owner = Counter[str]()
            for owner, size in self._held.values():
                by_owner[owner] += size
            [(heaviest, _)] = by_owner.most_common(1)
            oldest = next(m for m, (owner, _) in self._held.items() if owner == heaviest)
            self.forget(oldest)
            oldest.transport.abort()


class Crowd:
    def __init__(self) -> None:
        # Half of the process's files stay free for requests, Redis and the database.
        half = os.sysconf("SC_OPEN_MAX") // 2
        unproven = min(MAX_UNPROVEN, half // 2)
        self.unproven = Line(unproven)
        """They hold part of a request, or perhaps an unread answer to one that had no login."""
        self.idle = Line(min(MAX_IDLE, half - unproven))
        self.unread = Unread()
