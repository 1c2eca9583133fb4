"""The fields that several bodies share."""

from typing import Annotated, Any, Literal

import msgspec

from turnstream.protocol.parts import FilePart, Part, TextPart, Wire
from turnstream.store.submission import Draft, IfBusy

Name = Annotated[str, msgspec.Meta(max_length=256)]
MAX_PARTS = 1000
"""In one posted message. Telling a repeated prompt compares each file with each stored one."""


class File(Wire, frozen=True):
    """An image or document for the model, as a `data:` or `http(s):` URL."""

    media_type: Name
    url: Annotated[str, msgspec.Meta(pattern=r"^(data|https?):")]
    name: Name | None = None

    def part(self) -> FilePart:
        return FilePart(self.media_type, self.url, self.name)


class TurnOptions(Wire, frozen=True, kw_only=True):
    agent_id: Name | None = None
    context: dict[str, Any] | None = None
    if_busy: IfBusy | None = None
    on_disconnect: Literal["continue", "stop"] | None = None

    def _fields(self, drafts: list[Draft], usual_if_busy: IfBusy) -> dict[str, Any]:
        return {
            "drafts": drafts,
            "agent_id": self.agent_id or None,
            "context": self.context or {},
            "if_busy": self.if_busy or usual_if_busy,
        }


class PromptOptions(TurnOptions, frozen=True, kw_only=True):
    """For a body whose prompt is a plain string."""

    files: Annotated[list[File], msgspec.Meta(max_length=MAX_PARTS)] | None = None

    def submission_fields(self, prompt: str, usual_if_busy: IfBusy) -> dict[str, Any]:
        parts: list[Part] = [TextPart(prompt)]
        parts += [file.part() for file in self.files or ()]
        return self._fields([Draft("user", parts)], usual_if_busy)
