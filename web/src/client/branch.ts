import type { ChatApi } from "./api.ts";
import type { Message } from "./types.ts";

/** How many messages are searched for a running turn, if nothing ends the search sooner. */
const RECENT = 20;

/**
 * The end of a conversation's current branch, newest first, back to its first unfinished turn.
 * That is one page, unless the queue is long or large messages made the page short.
 */
export async function recentMessages(
  api: ChatApi,
  conversationId: string,
  signal: AbortSignal,
): Promise<Message[]> {
  const messages: Message[] = [];
  let cursor: string | undefined;
  for (;;) {
    const page = await api.listMessages(conversationId, { limit: RECENT, cursor }, signal);
    signal.throwIfAborted();
    messages.push(...page.items);
    cursor = page.nextCursor;
    const enough = messages.length >= RECENT && !startsInQueue(messages);
    if (!cursor || enough || messages.some(hasRun)) return messages;
  }
}

/** Whether the oldest reply of these, which come newest first, may wait behind an earlier one. */
export function startsInQueue(messages: Message[]): boolean {
  return messages.findLast(({ role }) => role === "assistant")?.status === "queued";
}

/** Turns run in order, so none before such a one is unfinished. A stopped one may never have run. */
function hasRun({ status, stopReason }: Message): boolean {
  if (status === "streaming" || status === "waiting") return true;
  return stopReason !== undefined && status !== "stopped";
}
