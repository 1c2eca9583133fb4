"""The AI SDK's UI message stream, in the chunks that versions 6 and 7 both know."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from turnstream.protocol.difference import Step
from turnstream.protocol.events import Approval, Data, Done, Outcome, Text, ToolPreview, ToolUse
from turnstream.protocol.message import status_of
from turnstream.protocol.parts import (
    APPROVED,
    DataPart,
    FilePart,
    Part,
    TextPart,
    ThinkingPart,
    ToolPart,
    ended,
)
from turnstream.text import to_json
from turnstream_api.formats.ai_sdk import ui_messages
from turnstream_api.streaming.chunks import ChunkEncoder, Kind

HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
DONE = b"data: [DONE]\n\n"
RESUME_REQUIRED = "resume_required: This stream cannot go on from here. Resume it from the start."
_FINISH_REASONS = {"end_turn": "stop", "max_tokens": "length", "aborted": "other"}


def _chunk(kind: str, **fields: Any) -> bytes:
    return b"data: %b\n\n" % to_json({"type": kind, **fields})


# `WorkflowChatTransport` reconnects until it has seen `finish`, so every stream ends with one.
NOTHING = _chunk("finish") + DONE
START_AGAIN = (
    _chunk("error", errorText=RESUME_REQUIRED) + _chunk("finish", finishReason="error") + DONE
)


class AiSdkEncoder(ChunkEncoder):
    headers: ClassVar[Mapping[str, str]] = HEADERS
    ends_when_waiting = True

    def __init__(self, turn_id: str, *, held: Sequence[Part] = (), skip: int = 0) -> None:
        super().__init__(held, skip)
        self._turn_id = turn_id
        self._approvals = {
            p.id: APPROVED[p.approval] for p in held if isinstance(p, ToolPart) and p.approval
        }

    def begin(self) -> bytes:
        self._put("start", messageId=self._turn_id)
        return self._flush()

    def waiting(self) -> bytes:
        self._finish("tool-calls", ui_messages.metadata("waiting", None))
        return self._flush()

    def _put(self, kind: str, **fields: Any) -> None:
        self._chunks.append(_chunk(kind, **fields))

    def _open(self, kind: Kind) -> None:
        name, self._run_id = "text" if kind is Text else "reasoning", str(self._count)
        self._put(f"{name}-start", id=self._run_id)
        self._frame = f'data: {{"type":"{name}-delta","id":"{self._run_id}",%b\n\n'.encode()

    def _delta(self, json_tail: bytes) -> None:
        self._chunks.append(self._frame % json_tail)

    def _close(self, run: TextPart | ThinkingPart, whole: bool) -> None:
        self._put("text-end" if isinstance(run, TextPart) else "reasoning-end", id=self._run_id)

    def _show(self, step: Step) -> None:
        match step:
            case ToolUse():
                # Without this mark a front end would think the tool was its own to run.
                call = {"toolName": step.name, "input": step.args, "providerExecuted": True}
                self._put("tool-input-available", toolCallId=step.id, **call)
            case ToolPreview() if self._approvals.get(step.id) is not False:
                kind = "tool-output-error" if step.is_error else "tool-output-available"
                result = ui_messages.result(step.preview, step.is_error)
                self._put(kind, toolCallId=step.id, **result)
            case Approval():
                # Asking a second time would wipe out the answer that the client holds.
                if not step.approved and step.id not in self._approvals:
                    self._put("tool-approval-request", approvalId=step.id, toolCallId=step.id)
                if step.approved is False:
                    self._put("tool-output-denied", toolCallId=step.id)
                self._approvals[step.id] = step.approved
            case Data() | FilePart():
                part = (
                    DataPart(step.name, step.value) if isinstance(step, Data) else self.link(step)
                )
                fields = ui_messages.ui_part(part)
                self._put(fields.pop("type"), **fields)

    def _retract(self, kept: list[Part]) -> None:
        # `reset-step` is fatal on version 6, and a request does not say which version sent it.
        self._give_up()

    def _renumber(self) -> None:
        if self._count < self._skip:
            self._give_up()

    def _give_up(self) -> None:
        self._skip = min(self._skip, self._count)
        self._chunks.append(START_AGAIN)
        self._open_run, self.finished = None, True

    def _end(self, outcome: Outcome) -> None:
        self._close_run()
        for part in ended(self._fold.parts) if self._approvals else ():
            if isinstance(part, ToolPart) and part.approval == "lapsed" and part.preview is None:
                self._put("tool-output-error", toolCallId=part.id, errorText=ui_messages.LAPSED)
        about = ui_messages.metadata(status_of(outcome), outcome)
        if outcome.stop_reason == "aborted":
            self._put("abort")
        elif not isinstance(outcome, Done):
            # The client reads nothing after an error.
            self._put("message-metadata", messageMetadata=about)
            self._put("error", errorText=outcome.error_message or outcome.stop_reason)
        self._finish(_FINISH_REASONS.get(outcome.stop_reason, "error"), about)

    def _finish(self, reason: str, about: dict[str, Any]) -> None:
        self._close_run()
        self._put("finish", finishReason=reason, messageMetadata=about)
        if self._count < self._skip:
            self._give_up()
        else:
            self._chunks.append(DONE)
