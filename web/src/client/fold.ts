import type { Part, Status, ToolPart, Turn, TurnEvent } from "./types.ts";

/**
 * The parts after one more event. Parts that the event does not touch keep their identity, so a
 * view can skip them. Events that carry no content, known or not, change nothing.
 */
export function fold(parts: Part[], event: TurnEvent): Part[] {
  switch (event.type) {
    case "text":
    case "thinking": {
      const last = parts.at(-1);
      return last?.type === event.type
        ? parts.with(-1, { type: event.type, text: last.text + event.delta })
        : [...parts, { type: event.type, text: event.delta }];
    }
    case "tool_use":
      return [...parts, { type: "tool", id: event.id, name: event.name, args: event.args }];
    case "tool_result":
      return updateTool(parts, event.id, { isError: event.isError, preview: event.preview });
    case "approval": {
      const answer = event.approved ? "approved" : "denied";
      return updateTool(parts, event.id, {
        approval: event.approved === undefined ? "pending" : answer,
      });
    }
    case "data":
      return [...parts, { type: "data", name: event.name, value: event.value }];
    case "file":
      return [...parts, event];
    case "snapshot":
      return event.parts;
    default:
      return parts;
  }
}

function updateTool(parts: Part[], id: string, changes: Partial<ToolPart>): Part[] {
  // Some providers number their calls afresh in each step, so an id means its latest call.
  const call = parts.findLast((part): part is ToolPart => part.type === "tool" && part.id === id);
  return call ? parts.with(parts.lastIndexOf(call), { ...call, ...changes }) : parts;
}

const OUTCOMES = { aborted: "stopped", error: "failed", interrupted: "interrupted" } as const;

/** The turn after one more event: its parts, its status and, at the end, its outcome. */
export function advance(turn: Turn, event: TurnEvent): Turn {
  if (event.type === "done") {
    return { ...turn, status: "complete", stopReason: event.stopReason, usage: event.usage };
  }
  if (event.type === "error") {
    const { stopReason, errorMessage, usage } = event;
    return { ...turn, status: OUTCOMES[stopReason], stopReason, errorMessage, usage };
  }
  const parts = fold(turn.parts, event);
  if (parts === turn.parts) return turn;
  return { ...turn, parts, status: parts.some(awaitsApproval) ? "waiting" : "streaming" };
}

export function awaitsApproval(part: Part): boolean {
  return part.type === "tool" && part.approval === "pending" && part.preview === undefined;
}

export function isFinished(status: Status): boolean {
  return status !== "queued" && status !== "streaming" && status !== "waiting";
}

/** The text parts, end to end. */
export function textOf(parts: Part[]): string {
  return parts.reduce((text, part) => (part.type === "text" ? text + part.text : text), "");
}
