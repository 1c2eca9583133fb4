/** What travels on the wire. Times are ISO 8601. Only a message's `agentId` is ever null. */

export interface Attachment {
  mediaType: string;
  /** A `data:`, `http:` or `https:` URL. */
  url: string;
  name?: string;
}

/** An upload. Its `url` is a link that needs no header, and expires: see `fileUrl`. */
export interface StoredFile extends Attachment {
  id: string;
  /** In bytes. */
  size: number;
}

/** It has an `id` and a `size` if the server stores the file. */
export interface FilePart extends Attachment, Partial<Pick<StoredFile, "id" | "size">> {
  type: "file";
}

export interface ToolPart {
  type: "tool";
  id: string;
  name: string;
  /** JSON, in which an integer beyond 2^53 is an `ExactInteger`. So is a data part's `value`. */
  args: unknown;
  /** `lapsed`: the turn ended before anyone answered, so the call did not run. */
  approval?: "pending" | "approved" | "denied" | "lapsed";
  /** Present, like `preview`, once the call has a result. */
  isError?: boolean;
  preview?: string;
}

/** A newer server may send other types of part and of event. Skip the ones that you do not know. */
export type Part =
  | { type: "text"; text: string }
  | { type: "thinking"; text: string }
  | ToolPart
  | { type: "data"; name: string; value: unknown }
  | FilePart;

export interface Usage {
  input: number;
  output: number;
  cacheRead: number;
  cacheWrite: number;
  total: number;
}

export type StopReason = "end_turn" | "max_tokens" | "aborted" | "error" | "interrupted";

export type TurnEvent =
  | { type: "turn"; turnId: string; sessionId: string }
  | { type: "text"; delta: string }
  | { type: "thinking"; delta: string }
  | { type: "tool_use"; id: string; name: string; args: unknown }
  | { type: "tool_result"; id: string; isError: boolean; preview: string }
  | { type: "approval"; id: string; name: string; args: unknown; approved?: boolean }
  | { type: "data"; name: string; value: unknown }
  | FilePart
  | { type: "snapshot"; parts: Part[] }
  | { type: "done"; sessionId: string; stopReason: "end_turn" | "max_tokens"; usage?: Usage }
  | {
      type: "error";
      sessionId: string;
      stopReason: "aborted" | "error" | "interrupted";
      errorMessage?: string;
      usage?: Usage;
    };

export type Status =
  "queued" | "streaming" | "waiting" | "complete" | "stopped" | "failed" | "interrupted";

/** What a turn in progress and its stored message have in common. */
export interface Turn {
  id: string;
  status: Status;
  parts: Part[];
  stopReason?: StopReason;
  errorMessage?: string;
  usage?: Usage;
}

export interface Message extends Turn {
  conversationId: string;
  /** The message before it on its branch. A first message has none. */
  parentId?: string;
  /** All its versions, itself included, oldest first. Present only where there are several. */
  siblingIds?: string[];
  role: "user" | "assistant";
  content: string;
  agentId: string | null;
  createdAt: string;
  updatedAt: string;
}

export interface Conversation {
  id: string;
  /** The last message of the current branch. */
  headId?: string;
  title?: string;
  agentId?: string;
  pinnedAt?: string;
  archivedAt?: string;
  createdAt: string;
  updatedAt: string;
}

/** `null` clears a field. */
export type ConversationChanges = Partial<
  Record<"title" | "agentId" | "pinnedAt" | "archivedAt", string | null>
> & {
  /** Makes current the newest branch through this message. */
  headId?: string;
};

export interface Agent {
  id: string;
  description?: string;
  default: boolean;
}

/** A page of large messages is shorter than its `limit`, so only `hasMore` tells the end. */
export interface Page<Item> {
  items: Item[];
  hasMore: boolean;
  nextCursor?: string;
}

export interface PageQuery {
  cursor?: string;
  limit?: number;
}

export interface ConversationQuery extends PageQuery {
  search?: string;
  agentId?: string;
  archived?: boolean;
  pinned?: boolean;
}

export interface TurnOptions {
  agentId?: string;
  /** Reaches the agent as `turn.context`. */
  context?: Record<string, unknown>;
  files?: (Attachment | Pick<StoredFile, "id">)[];
  ifBusy?: "reject" | "queue" | "interrupt";
}

export interface TurnRequest extends TurnOptions {
  prompt: string;
  /** The conversation. Without it, the turn starts a new one. */
  sessionId?: string;
  /** Do not store the prompt again if the conversation already ends with it. */
  reusePrompt?: boolean;
  /** A user message's id. The prompt becomes a new version of that message, on a new branch. */
  replaces?: string;
}

/** Asks for a new version of a reply, on a new branch. */
export interface RegenerateRequest extends Omit<TurnOptions, "files"> {
  /** The reply's id. */
  replaces: string;
  sessionId?: string;
}

export interface StartedTurn {
  turnId: string;
  sessionId: string;
}

export type RetryOptions = Pick<TurnOptions, "ifBusy">;
