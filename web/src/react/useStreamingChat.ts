import {
  createContext,
  startTransition,
  useContext,
  useEffect,
  useInsertionEffect,
  useMemo,
  useRef,
  useState,
} from "react";
import { chatApi, type ChatApi } from "../client/api.ts";
import { textOf } from "../client/fold.ts";
import type { Part, RetryOptions, Turn } from "../client/types.ts";
import {
  ConversationWatcher,
  IDLE,
  type ChatState,
  type EditOptions,
  type RegenerateOptions,
  type SendOptions,
} from "../client/watcher.ts";

/** The client for every hook below the provider. Create it once, outside of rendering. */
export const ChatApiContext = createContext<ChatApi>(chatApi);

export interface StreamingChatOptions {
  /**
   * A turn has ended and is stored: refresh cached lists here. If this returns a promise, the
   * finished reply stays on show until that resolves, so that it never blinks out.
   */
  onSettled?: (turn: Turn) => unknown;
  /**
   * The conversation, its current branch or its messages may have changed, here or elsewhere. If
   * this returns a promise, `switchBranch` waits for it.
   */
  onChange?: () => unknown;
  /** How often a visible tab looks for turns started elsewhere. 0 looks on mount only. */
  pollMs?: number;
}

export interface StreamingChat extends ChatState, Actions {
  /** The text of the reply so far. */
  streamingContent: string;
  parts: Part[];
}

interface Actions {
  /**
   * Sends a prompt, with an agent's id or further options. Resolves with true once the server has
   * it, or with false and the cause in `error`. It interrupts a running turn unless told otherwise.
   */
  startStream: (content: string, options?: string | SendOptions) => Promise<boolean>;
  /** Like `startStream`, but the prompt is a new version of a user message, on a new branch. */
  edit: (messageId: string, content: string, options?: EditOptions) => Promise<boolean>;
  /** Like `startStream`, but for a new version of a reply, on a new branch. */
  regenerate: (replyId: string, options?: RegenerateOptions) => Promise<boolean>;
  /** Like `regenerate`, but a failed or interrupted reply's finished steps are kept. */
  retry: (replyId: string, options?: RetryOptions) => Promise<boolean>;
  /** Makes current the newest branch through a message, such as one of another's `siblingIds`. */
  switchBranch: (messageId: string) => Promise<boolean>;
  /** Stops the turn on the server. The partial message stays, with the status `stopped`. */
  stop: () => Promise<void>;
  answerApproval: (callId: string, approved: boolean) => Promise<void>;
}

const NO_PARTS: Part[] = [];

// An action may be called after an await, when the hook has moved on. It finds its own watcher here.
const watchers = new WeakMap<object, ConversationWatcher>();

/** Streams a conversation's running turn, whether it began here, before a reload or elsewhere. */
export function useStreamingChat(
  conversationId: string | null | undefined,
  options: StreamingChatOptions = {},
): StreamingChat {
  const api = useContext(ChatApiContext);
  const { pollMs = 2000 } = options;
  const latest = useRef(options);
  // Runs before any other effect, and unlike a layout effect is silent in server rendering.
  useInsertionEffect(() => {
    latest.current = options;
  });

  // State is tagged with whose it is, so that no render shows one conversation's text in another.
  const subject = useMemo(() => ({ api, conversationId, pollMs }), [api, conversationId, pollMs]);
  const [shown, setShown] = useState({ subject, state: IDLE });

  useEffect(() => {
    if (!subject.conversationId) return;
    const watcher = new ConversationWatcher(subject.api, subject.conversationId, {
      onState(state, urgent) {
        if (urgent) setShown({ subject, state });
        else startTransition(() => setShown({ subject, state }));
      },
      onSettled: (turn) => latest.current.onSettled?.(turn),
      onChange: () => latest.current.onChange?.(),
    });
    watchers.set(subject, watcher);
    void watcher.watch(subject.pollMs);
    return () => {
      watcher.close();
      setShown({ subject, state: IDLE });
    };
  }, [subject]);

  const actions = useMemo<Actions>(
    () => ({
      async startStream(content, how) {
        const sendOptions = typeof how === "string" ? { agentId: how } : how;
        return watchers.get(subject)?.send(content, sendOptions) ?? false;
      },
      edit: async (...args) => watchers.get(subject)?.edit(...args) ?? false,
      regenerate: async (...args) => watchers.get(subject)?.regenerate(...args) ?? false,
      retry: async (...args) => watchers.get(subject)?.retry(...args) ?? false,
      switchBranch: async (messageId) => watchers.get(subject)?.switchBranch(messageId) ?? false,
      stop: async () => watchers.get(subject)?.stop(),
      answerApproval: async (callId, approved) =>
        watchers.get(subject)?.answerApproval(callId, approved),
    }),
    [subject],
  );

  const state = shown.subject === subject ? shown.state : IDLE;
  const parts = state.turn?.parts ?? NO_PARTS;
  return { ...state, ...actions, parts, streamingContent: textOf(parts) };
}
