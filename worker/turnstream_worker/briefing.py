"""What an agent is told of its turn, and the memory that this takes."""

from dataclasses import replace

from turnstream.authoring.turn import Turn
from turnstream.backend import Backend
from turnstream.files import loading
from turnstream.protocol.history import HistoryMessage
from turnstream.protocol.parts import FilePart, Part
from turnstream.store import history, steps, turns
from turnstream.store.history import History
from turnstream.store.turns import Claim
from turnstream.text import MAX_VALUES

SMALL_BYTES = 64 * 1024
"""A turn with no more than this to load needs no room."""
FIRST_READ_BYTES = 2**20
"""A history up to this size is read as it is measured, which saves the first token a query."""
COPIES = 3
"""What is loaded is also held as a model's messages, and as the body of its request."""
VALUE_BYTES = 70
"""What a JSON value takes once it is parsed, though its text may be three bytes."""


class Briefing:
    def __init__(self, backend: Backend, claim: Claim, file_copies: int) -> None:
        self.trace: dict[str, str] = {}
        """The trace that the turn continues."""
        self._backend, self._claim = backend, claim
        self._count = backend.settings.history_messages + 1  # and the prompt
        self._past = History(None, 0, 0)
        self._file_copies = file_copies
        self._files_budget = loading.budget_for(backend.settings, file_copies)

    @property
    def bare(self) -> Turn:
        """Enough of the turn to end it without calling its agent."""
        claim, settings = self._claim, self._backend.settings
        ids = {"id": claim.id, "conversation_id": claim.conversation_id, "owner": claim.owner}
        return Turn("", settings=settings, **ids)  # type: ignore[arg-type]

    async def measure(self) -> int:
        """The bytes of room that `load` needs."""
        claim = self._claim
        self._past = past = await self._backend.db.run(
            history.read, claim.id, self._count, FIRST_READ_BYTES
        )
        own = claim.json_bytes + claim.events_bytes + claim.values_bytes
        text = own + past.text_bytes
        files = loading.most_bytes(self._files_budget, past.prompt_files_bytes, past.files_bytes)
        if text + files <= SMALL_BYTES and claim.request:
            return 0
        values = min(claim.json_bytes // 3, MAX_VALUES)
        return COPIES * text + self._file_copies * files + VALUE_BYTES * values

    def unload(self) -> None:
        """Drop what `measure` has read. A turn that waits for room must not take any meanwhile."""
        self._past = self._past._replace(messages=None)

    async def load(self, parts: list[Part]) -> Turn:
        """The history ends at the turn's own prompt. `parts` are what it has saved of its reply."""
        claim, run = self._claim, self._backend.db.run
        request, checkpoint, calls = claim.request, None, {}
        if request is None:
            request, checkpoint = await run(turns.request_and_checkpoint, claim.id)
        if claim.steps:
            calls = (await run(steps.tool_calls, {claim.id: parts})).get(claim.id, {})
        if self._past.messages is None:
            self._past = await run(history.read, claim.id, self._count)
        earlier = self._past.messages or []
        while earlier and earlier[-1].role != "user":
            earlier.pop()
        earlier = await loading.load(self._backend.files, claim.owner, earlier, self._files_budget)
        prompt = earlier[-1] if earlier else HistoryMessage("user", [])
        self.trace = request.get("trace", {})
        return replace(
            self.bare,
            prompt=prompt.content,
            files=[part for part in prompt.parts if isinstance(part, FilePart)],
            history=earlier[:-1],
            claims=request.get("claims", {}),
            context=request.get("context", {}),
            calls=calls,
            checkpoint=checkpoint,
        )
