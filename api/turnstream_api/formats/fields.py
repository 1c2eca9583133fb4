"""The fields that several bodies share."""

from typing import Annotated, Any, Literal

import msgspec

from turnstream.files import links
from turnstream.protocol.parts import FilePart, Part, TextPart, Wire
from turnstream.store.submission import Draft, IfBusy

Name = Annotated[str, msgspec.Meta(max_length=256)]
MAX_PARTS = 1000
"""In one posted message. Telling a repeated prompt compares each file with each stored one."""


class File(Wire, frozen=True):
    """An upload's `id`, or a `mediaType` with a `data:` or `http(s):` URL or one of our links."""

    id: Name | None = None
    media_type: Name | None = None
    url: str | None = None
    name: Name | None = None

    def __post_init__(self) -> None:
        if self.url is None:
            if not self.id:
                raise ValueError("A file needs an `id`, or a `url` and a `mediaType`")
        elif not links.id_in(self.url):
            if not self.url[:6].lower().startswith(("data:", "http:", "https:")):
                raise ValueError("A file's `url` must start with data:, http: or https:")
            if self.media_type is None:
                raise ValueError("A file with a `url` needs a `mediaType`")

    def part(self) -> FilePart:
        """As it was posted. `files.posted` checks its id, or stores its `data:` URL."""
        url = self.url or ""
        if url[:5].lower() == "data:" and not url.startswith("data:"):
            url = "data:" + url[5:]
        file_id = self.id if self.url is None else links.id_in(url)
        return FilePart(self.media_type or "", url, self.name, id=file_id)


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
