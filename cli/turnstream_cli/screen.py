"""A reply as terminal text. Nothing that a server sends can act as a control code."""

import re
from typing import TextIO

from msgspec.structs import replace

from turnstream.protocol.difference import Step, difference, tidy
from turnstream.protocol.events import (
    Approval,
    Data,
    Done,
    Error,
    Event,
    Snapshot,
    Text,
    Thinking,
    ToolPreview,
    ToolUse,
)
from turnstream.protocol.fold import Fold
from turnstream.protocol.parts import FilePart, Part, ToolPart
from turnstream.text import cut
from turnstream_cli.exact import exact_call

ASIDE_BYTES = 300

# C0 and C1 controls bar tab and line feed, and the marks that reorder what follows them.
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DIM, _PLAIN = "\x1b[2m", "\x1b[0m"


def inert(text: str) -> str:
    """The text with each control character spelled out, and no carriage return."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r", ""))


def one_line(text: str) -> str:
    """The text with every invisible character spelled out, line feeds among them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def describe(file: FilePart) -> str:
    """A file's name, kind and size, and its link in full, so that it can be opened."""
    size = "" if file.size is None else f", {file.size:,} bytes"
    words = cut(f"file {file.name or 'with no name'} ({file.media_type}{size})", ASIDE_BYTES)
    return words if file.url.startswith("data:") else f"{words}: {file.url}"


def _with_links_of(shown: list[Part], parts: list[Part]) -> list[Part]:
    """A stored file's link is signed afresh now and then, which does not make it another file."""
    links = {part.id: part.url for part in shown if isinstance(part, FilePart) and part.id}
    return [
        replace(part, url=links[part.id])
        if isinstance(part, FilePart) and part.id in links
        else part
        for part in parts
    ]


class Screen:
    """Prints one turn. `parts` is what it has been told so far."""

    def __init__(self, out: TextIO, *, colour: bool) -> None:
        self._out = out
        self._colour = colour
        self._fold = Fold()
        self._kind: type | None = None
        self._mid_line = False

    @property
    def parts(self) -> list[Part]:
        return self._fold.parts

    def show(self, event: Event) -> None:
        if isinstance(event, Snapshot):
            shown = tidy(self.parts)
            kept, steps = difference(shown, _with_links_of(shown, tidy(event.parts)))
            if kept < len(shown):
                self.aside("the end of the reply was taken back; it goes on from here")
            self._fold.add(event)
            for step in steps:
                self._print(step)
            for part in event.parts:
                if isinstance(part, ToolPart) and part.approval == "lapsed" and part not in shown:
                    self.aside(f"the approval for {part.name} lapsed")
        else:
            self._fold.add(event)
            self._print(event)

    def aside(self, text: str) -> None:
        self.end_line()
        self._write(f"[{one_line(text)}]\n", dim=True)

    def trouble(self, cause: str) -> None:
        """Say that the server is being tried again, unless that would split a line of the reply."""
        if not self._mid_line:
            self.aside(f"trying again: {cause}")

    def end_line(self) -> None:
        self._kind = None
        if self._mid_line:
            self._write("\n")

    def _print(self, event: Event | Step) -> None:
        match event:
            case Text() | Thinking():
                thinks = isinstance(event, Thinking)
                if self._kind is not type(event):
                    self.end_line()
                    self._kind = type(event)
                    self._write("[thinking] " if thinks else "", dim=True)
                self._write(inert(event.delta), dim=thinks)
            case ToolUse():
                self.aside(cut(f"tool {exact_call(event.name, event.args)}", ASIDE_BYTES))
            case ToolPreview():
                names = {p.id: p.name for p in self.parts if isinstance(p, ToolPart)}
                verb = "failed" if event.is_error else "gave"
                self.aside(cut(f"{names.get(event.id)} {verb}: {event.preview}", ASIDE_BYTES))
            case Data():
                self.aside(cut(exact_call(event.name, event.value), ASIDE_BYTES))
            case FilePart():
                self.aside(describe(event))
            case Approval(approved=bool(approved)):
                self.aside(f"{event.name} {'approved' if approved else 'denied'}")
            case Done(stop_reason="max_tokens"):
                self.aside("cut short by the length limit")
            case Done():
                self.end_line()
            case Error(stop_reason="aborted"):
                self.aside("stopped")
            case Error():
                self.aside(f"{event.stop_reason}: {event.error_message}")

    def _write(self, text: str, *, dim: bool = False) -> None:
        if text:
            self._mid_line = not text.endswith("\n")
            self._out.write(f"{_DIM}{text}{_PLAIN}" if dim and self._colour else text)
            self._out.flush()
