"""What the stock clients' formats share.

They open and close each run of deltas, have no snapshot, and resume by counting chunks.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from turnstream.protocol.difference import Step, difference, tidy
from turnstream.protocol.entry import Entry
from turnstream.protocol.events import (
    Approval,
    Done,
    Error,
    Outcome,
    Snapshot,
    Text,
    Thinking,
    ToolPreview,
)
from turnstream.protocol.fold import Fold
from turnstream.protocol.newer import Unknown, without_unknown_fields
from turnstream.protocol.parts import Part, TextPart, ThinkingPart, size_of
from turnstream.text import to_json
from turnstream_api.streaming.encoder import Encoder

Kind = type[Text] | type[Thinking]

_BEFORE_DELTA = {kind: to_json(kind("")).index(b'"delta"') for kind in (Text, Thinking)}


class ChunkEncoder(Encoder, ABC):
    """The client holds `held` already, and does not need the first `skip` chunks."""

    def __init__(self, held: Iterable[Part] = (), skip: int = 0) -> None:
        self._fold = Fold(tidy(held))
        self.held_bytes = size_of(self._fold.parts)
        self._skip = skip
        self._chunks: list[bytes] = []
        self._flushed = 0
        self._open_run: Kind | None = None
        self._before_delta = 0

    @property
    def _count(self) -> int:
        """The chunks so far, skipped or not, and so the number of the next."""
        return self._flushed + len(self._chunks)

    def encode(self, entries: Sequence[Entry]) -> bytes:
        for entry in entries:
            event = entry.event
            if type(event) is self._open_run and not entry.is_newer:
                self._fold.add(event)
                self._delta(entry.json[self._before_delta :])
                self.shared_bytes += len(event.delta)
            elif self.finished:
                break
            elif isinstance(event, Snapshot):
                self._catch_up(event.parts)
                self.held_bytes, self.shared_bytes = 0, entry.size
            elif isinstance(event, Done | Error):
                self._end(without_unknown_fields(event))
            elif not isinstance(event, Unknown):
                self._add(without_unknown_fields(event))
                self.shared_bytes += entry.size
        return self._flush()

    def would_copy(self, entries: Sequence[Entry]) -> bool:
        # Anything but a further delta makes the fold join the deltas that it has.
        return any(type(entry.event) is not self._open_run for entry in entries)

    def note_unshared(self) -> None:
        self._fold.compact()
        self.held_bytes, self.shared_bytes = self.held_bytes + self.shared_bytes, 0

    def _flush(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        unwanted = self._skip - self._flushed
        self._flushed += len(chunks)
        return b"".join(chunks[unwanted:] if unwanted > 0 else chunks)

    def _catch_up(self, parts: Iterable[Part]) -> None:
        held, wanted = self._fold.parts, tidy(parts)
        kept, steps = difference(held, wanted)
        if kept < len(held):
            self._retract(held[:kept])
            self._fold = Fold(held[:kept])
        else:
            self._renumber()
        for step in () if self.finished else steps:
            self._add(step)

    def _add(self, step: Step) -> None:
        if isinstance(step, Text | Thinking):
            if (kind := type(step)) is not self._open_run:
                self._close_run()
                self._open(kind)
                self._open_run, self._before_delta = kind, _BEFORE_DELTA[kind]
            self._delta(to_json(step)[self._before_delta :])
        else:
            # News of an earlier call adds no part, so the text on both sides of it is one run.
            if not isinstance(step, ToolPreview | Approval):
                self._close_run()
            self._show(step)
        self._fold.add(step)

    def _close_run(self, whole: bool = True) -> None:
        if self._open_run:
            self._open_run, run = None, self._fold.parts[-1]
            assert isinstance(run, TextPart | ThinkingPart)
            self._close(run, whole)

    @abstractmethod
    def _open(self, kind: Kind) -> None: ...

    @abstractmethod
    def _delta(self, json_tail: bytes) -> None:
        """This runs for each token. It is given the end of a JSON object: `"delta":"Hel"}`."""

    @abstractmethod
    def _close(self, run: TextPart | ThinkingPart, whole: bool) -> None: ...

    @abstractmethod
    def _show(self, step: Step) -> None:
        """Any step but a delta."""

    @abstractmethod
    def _retract(self, kept: list[Part]) -> None:
        """Take back all parts but these, or be `finished`. Either way, leave no run open."""

    @abstractmethod
    def _renumber(self) -> None:
        """A snapshot stands in for lost entries, so other viewers may have counted otherwise."""

    @abstractmethod
    def _end(self, outcome: Outcome) -> None: ...
