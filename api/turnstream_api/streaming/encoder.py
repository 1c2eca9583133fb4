"""What a wire format implements to stream a turn. It is a function of the log, with no I/O."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from turnstream.files.links import Linker
from turnstream.protocol.entry import Entry
from turnstream.protocol.parts import FilePart


class Encoder:
    """One viewer's format. The entries that it gets have no gap and no repeat."""

    headers: ClassVar[Mapping[str, str]] = {}
    ends_when_waiting = False
    """Whether the stream ends when the turn starts to wait for an approval."""
    finished = False
    """Set by an encoder that has said its last, which ends the stream before the turn ends."""
    linker: Linker | None = None
    """Set by the response, which knows where its client found the API."""
    held_bytes = 0
    """About how much of the turn it keeps in memory that no other viewer shares."""
    shared_bytes = 0
    """And how much it keeps of entries that other viewers may have as well."""

    def link(self, file: FilePart) -> FilePart:
        """The file with a URL that this viewer can open."""
        return self.linker.file(file) if self.linker else file

    def begin(self) -> bytes:
        return b""

    def encode(self, entries: Sequence[Entry]) -> bytes:
        raise NotImplementedError

    def would_copy(self, entries: Sequence[Entry]) -> bool:
        """Whether encoding these would give it a copy of its own of what it shares."""
        return False

    def note_unshared(self) -> None:
        """All that it keeps is now its own."""

    def waiting(self) -> bytes:
        """The last bytes of a stream that `ends_when_waiting`."""
        return b""
