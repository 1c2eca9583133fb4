import { useCallback, useState } from "react";
import { isFinished, TurnError, type Message, type Turn } from "../../client/index.ts";
import { useStreamingChat } from "../../react/index.ts";
import { refreshConversations } from "../queries.ts";
import { withLinksOf } from "./links.ts";
import { useHistory } from "./useHistory.ts";

/** A line of the transcript: a stored message, or one that is still on its way to being stored. */
export type Row = Turn &
  Pick<Message, "role" | "parentId" | "siblingIds"> & { agentId?: string | null };

export const UNSENT_PROMPT = "unsent-prompt";
const UNSENT_REPLY: Turn = { id: "unsent-reply", status: "queued", parts: [] };

/** Joins the stored messages of the current branch and its running turn into one transcript. */
export function useChat(conversationId: string) {
  const history = useHistory(conversationId);
  const { refresh, keepingPlace } = history;
  const stream = useStreamingChat(conversationId, {
    onSettled: refresh,
    onChange() {
      void refreshConversations();
      return refresh();
    },
  });
  const { turn, switchBranch } = stream;
  const [sent, setSent] = useState<{ text?: string; agentId?: string }>();

  // Only the page that changes is copied, so a token costs nothing for the others.
  const pages: Row[][] = history.pages?.length ? [...history.pages] : [[]];
  const isLive = ({ id }: Row) => id === turn?.id;
  const livePage = turn ? pages.findLastIndex((rows) => rows.some(isLive)) : -1;
  if (sent && (livePage >= 0 || !stream.isStreaming)) setSent(undefined);
  if (turn && livePage >= 0) {
    pages[livePage] = (pages[livePage] ?? []).map((row) => (isLive(row) ? live(row, turn) : row));
  } else if (sent && stream.isStreaming) {
    pages.push(withUnsent(pages.pop() ?? [], sent, turn));
  }

  // A reply that began on another device a moment ago is not ours to cut short.
  const send = (text: string, agentId?: string) => {
    setSent({ text, agentId });
    return stream.startStream(text, { agentId, ifBusy: "queue" });
  };

  /** Has the branch's last message answered, when that is a prompt with no reply. */
  const answer = (text: string, agentId?: string) => {
    setSent({ agentId });
    return stream.startStream(text, { agentId, ifBusy: "queue", reusePrompt: true });
  };

  const showVersion = useCallback(
    (messageId: string) =>
      keepingPlace(async () => {
        const switched = await switchBranch(messageId);
        if (switched) setSent(undefined);
        return switched;
      }),
    [keepingPlace, switchBranch],
  );

  const running = stream.isStreaming && !(turn && isFinished(turn.status));
  // A failed turn is explained in its own row.
  const error = (stream.error instanceof TurnError ? null : stream.error) ?? history.error;
  return {
    ...stream,
    pages,
    loaded: history.pages !== undefined,
    loadEarlier: history.loadEarlier,
    refresh,
    running,
    error,
    send,
    answer,
    showVersion,
  };
}

function live(stored: Row, turn: Turn): Row {
  // Until its stream has said anything, a retry shows the kept steps that are stored with it.
  const isBlank = turn.parts.length === 0 && turn.status === "queued";
  if (isFinished(stored.status) || isBlank) return stored;
  return { ...stored, ...turn, parts: withLinksOf(stored.parts, turn.parts) };
}

function withUnsent(rows: Row[], sent: { text?: string; agentId?: string }, turn: Turn | null) {
  // A poll can find the stored prompt and its reply before the stream has named the turn.
  if (!turn && rows.some(({ status }) => !isFinished(status))) return rows;
  const reply: Row = { ...(turn ?? UNSENT_REPLY), role: "assistant", agentId: sent.agentId };
  if (sent.text === undefined) return [...rows, reply];
  const prompt: Row = {
    id: UNSENT_PROMPT,
    parentId: rows.at(-1)?.id,
    role: "user",
    status: "complete",
    parts: [{ type: "text", text: sent.text }],
  };
  return [...rows, prompt, reply];
}
