"""The event stream of the OpenAI Responses API."""

import itertools
from typing import Any

from msgspec.structs import replace

from turnstream.protocol.difference import Run, Step
from turnstream.protocol.events import Outcome, Text, ToolPreview, ToolUse
from turnstream.protocol.parts import Part, TextPart, ThinkingPart, ended
from turnstream.store.rows import Row
from turnstream.text import to_json
from turnstream_api.formats.openai import objects
from turnstream_api.formats.openai.objects import Json
from turnstream_api.streaming.chunks import ChunkEncoder, Kind

LAST_NUMBER = 2**31 - 1
"""The terminal event's number where counting might not put it above what a client has had."""

_NAMES = {
    TextPart: ("content_part", "output_text", "content_index"),
    ThinkingPart: ("reasoning_summary_part", "reasoning_summary_text", "summary_index"),
}
# There is no `response.cancelled` that the SDKs know.
_TERMINAL = {"completed": "completed", "failed": "failed"}


def _event(name: str, number: int, /, **fields: Any) -> bytes:
    kind = f"response.{name}"
    data = to_json({"type": kind, "sequence_number": number, **fields})
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), data)


class ResponsesEncoder(ChunkEncoder):
    def __init__(self, turn: Row, notes: Json, starting_after: int = -1) -> None:
        super().__init__(skip=starting_after + 1)
        self._turn = replace(turn, parts=[])  # which come as entries
        self._notes, self._starting_after = notes, starting_after
        self._renumbered = False
        # The SDKs refuse an index or an id twice, so a redone step gets new ones.
        self._indexes, self._new_serials = itertools.count(), itertools.count()
        self._serials: list[int] = []
        self._tool_items: set[str] = set()

    def begin(self) -> bytes:
        response = objects.response(self._turn, self._notes, [], None)
        self._put("created", response=response)
        self._put("in_progress", response=response)
        return self._flush()

    def _put(self, name: str, /, **fields: Any) -> None:
        self._chunks.append(_event(name, self._count, **fields))

    def _open(self, kind: Kind) -> None:
        run = TextPart("") if kind is Text else ThinkingPart("")
        part, text, part_index = _NAMES[type(run)]
        self._serials.append(next(self._new_serials))
        item = objects.run_item(self._turn.id, self._serials[-1], run, "in_progress")
        self._index = next(self._indexes)
        self._where = {"item_id": item["id"], "output_index": self._index, part_index: 0}
        self._logprobs: Json = {"logprobs": []} if kind is Text else {}
        self._put("output_item.added", output_index=self._index, item=item)
        self._put(f"{part}.added", **self._where, part=objects.piece(run))
        sample = _event(f"{text}.delta", -1, **self._where, **self._logprobs)
        self._frame = sample.replace(b":-1,", b":%d,").replace(b"}\n\n", b",%b\n\n")

    def _delta(self, json_tail: bytes) -> None:
        chunks = self._chunks
        chunks.append(self._frame % (self._flushed + len(chunks), json_tail))

    def _close(self, run: TextPart | ThinkingPart, whole: bool) -> None:
        part, text, _ = _NAMES[type(run)]
        status = "completed" if whole else "incomplete"
        item = objects.run_item(self._turn.id, self._serials[-1], run, status)
        self._put(f"{text}.done", **self._where, **self._logprobs, text=run.text)
        self._put(f"{part}.done", **self._where, part=objects.piece(run))
        self._put("output_item.done", output_index=self._index, item=item)

    def _show(self, step: Step) -> None:
        if isinstance(step, ToolUse):
            item = objects.call_item(step)
        elif isinstance(step, ToolPreview):
            item = objects.result_item(step)
        else:
            return
        if item["id"] in self._tool_items:
            return
        self._tool_items.add(item["id"])
        index = next(self._indexes)
        if isinstance(step, ToolUse):
            begun = item | {"arguments": "", "status": "in_progress"}
            where = {"item_id": item["id"], "output_index": index}
            self._put("output_item.added", output_index=index, item=begun)
            self._put("function_call_arguments.delta", **where, delta=item["arguments"])
            whole = {"name": step.name, "arguments": item["arguments"]}
            self._put("function_call_arguments.done", **where, **whole)
        else:
            self._put("output_item.added", output_index=index, item=item)
        self._put("output_item.done", output_index=index, item=item)

    def _retract(self, kept: list[Part]) -> None:
        self._close_run(whole=False)
        del self._serials[sum(isinstance(part, Run) for part in kept) :]

    def _renumber(self) -> None:
        self._renumbered = True
        if self._count < self._skip:
            # There is no telling which deltas the client has. The terminal event has them all.
            self._skip = LAST_NUMBER

    def _end(self, outcome: Outcome) -> None:
        self._close_run(whole=objects.last_status(outcome) == "completed")
        items = objects.output(self._turn.id, ended(self._fold.parts), outcome, self._serials)
        response = objects.response(self._turn, self._notes, items, outcome)
        uncounted = self._renumbered or self._starting_after > self._count
        number = LAST_NUMBER if uncounted else self._count
        if number > self._starting_after:
            self._skip = min(self._skip, self._count)
            name = _TERMINAL.get(response["status"], "incomplete")
            self._chunks.append(_event(name, number, response=response))
