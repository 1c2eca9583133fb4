import type { FollowOptions } from "./follow.ts";
import { Http, type Call, type ClientOptions } from "./http.ts";
import { streamTokens, turnEvents, type TokenHandlers } from "./streams.ts";
import type {
  Agent,
  Attachment,
  Conversation,
  ConversationChanges,
  ConversationQuery,
  Message,
  Page,
  PageQuery,
  RegenerateRequest,
  RetryOptions,
  StartedTurn,
  StoredFile,
  TurnOptions,
  TurnRequest,
} from "./types.ts";

const STOPPED = " [stopped]";

const FILES = "/api/files";
const AT_ONCE = { Prefer: "respond-async" };

const conversation = (id: string) => `/api/conversations/${encodeURIComponent(id)}`;
const turn = (id: string) => `/turn/${encodeURIComponent(id)}`;

/** A POST that starts a turn. However often it is retried, its key makes it start only one. */
function starting(path: string, body: object, headers?: Record<string, string>): Call {
  // Not `randomUUID`, which a page served over plain HTTP does not have.
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  return { method: "POST", path, body, headers: { ...headers, "Idempotency-Key": key } };
}

export function createChatApi(options: ClientOptions = {}) {
  const http = new Http(options);

  const postMessage = (
    conversationId: string,
    body: { role: Message["role"]; content: string; agentId?: string },
  ) =>
    http.json<Message>({
      method: "POST",
      path: `${conversation(conversationId)}/messages`,
      body,
      once: true,
    });

  return {
    /** Whom the token or cookie names. */
    getMe: (signal?: AbortSignal) =>
      http.json<{ owner: string }>({ method: "GET", path: "/api/me", signal }),

    listAgents: async (signal?: AbortSignal) =>
      (await http.json<{ items: Agent[] }>({ method: "GET", path: "/api/agents", signal })).items,

    /** Latest activity first. */
    listConversations: (query?: ConversationQuery, signal?: AbortSignal) =>
      http.json<Page<Conversation>>({ method: "GET", path: "/api/conversations", query, signal }),

    createConversation: (body: { title?: string; agentId?: string } = {}) =>
      http.json<Conversation>({ method: "POST", path: "/api/conversations", body, once: true }),

    getConversation: (id: string, signal?: AbortSignal) =>
      http.json<Conversation>({ method: "GET", path: conversation(id), signal }),

    updateConversation: (id: string, body: ConversationChanges) =>
      http.json<Conversation>({ method: "PATCH", path: conversation(id), body }),

    deleteConversation: (id: string) =>
      http.json<undefined>({ method: "DELETE", path: conversation(id) }),

    /** The current branch, newest first. */
    listMessages: (conversationId: string, query?: PageQuery, signal?: AbortSignal) =>
      http.json<Page<Message>>({
        method: "GET",
        path: `${conversation(conversationId)}/messages`,
        query,
        signal,
      }),

    /** Stores a message and starts nothing. */
    postMessage,

    /** Overwrites a message's text. To keep the old version, start a turn with `replaces`. */
    editMessage: (conversationId: string, messageId: string, content: string) =>
      http.json<Message>({
        method: "PATCH",
        path: `${conversation(conversationId)}/messages/${encodeURIComponent(messageId)}`,
        body: { content },
      }),

    deleteMessagesAfter: (conversationId: string, messageId: string) =>
      http.json<undefined>({
        method: "DELETE",
        path: `${conversation(conversationId)}/messages/after/${encodeURIComponent(messageId)}`,
        once: true,
      }),

    /** Starts a turn and streams its text. Aborting disconnects; the turn goes on. */
    postMessageAndStream: (
      conversationId: string,
      body: { content: string } & TurnOptions,
      handlers: TokenHandlers,
      signal?: AbortSignal,
    ) =>
      streamTokens(
        http,
        starting(`${conversation(conversationId)}/stream`, body),
        handlers,
        signal,
      ),

    /** After an abort: stops the turn whose text starts with `content`, and returns its message. */
    savePartialMessage: (conversationId: string, content: string, agentId?: string) =>
      postMessage(conversationId, {
        role: "assistant",
        content: content.endsWith(STOPPED) ? content : content + STOPPED,
        agentId,
      }),

    /** Starts a turn without waiting for it. */
    startTurn: (request: TurnRequest | RegenerateRequest) =>
      http.json<StartedTurn>(starting("/turn", request, AT_ONCE)),

    /** Starts a turn, once iterated, and yields its events. */
    streamTurn: (request: TurnRequest | RegenerateRequest, options: FollowOptions = {}) =>
      turnEvents(http, starting("/turn", request), options),

    /** Starts a new version of a failed or interrupted reply, from its last finished step. */
    startRetry: (turnId: string, body: RetryOptions = {}) =>
      http.json<StartedTurn>(starting(`${turn(turnId)}/retry`, body, AT_ONCE)),

    /** Does what `startRetry` does, once iterated, and yields the new turn's events. */
    streamRetry: (turnId: string, body: RetryOptions = {}, options: FollowOptions = {}) =>
      turnEvents(http, starting(`${turn(turnId)}/retry`, body), options),

    /** Yields a turn's events from its start, whether it is running or finished. */
    followTurn: (turnId: string, options: FollowOptions = {}) =>
      turnEvents(http, { method: "GET", path: turn(turnId) }, options),

    getTurn: (turnId: string, signal?: AbortSignal) =>
      http.json<Message>({ method: "GET", path: turn(turnId), signal }),

    stopTurn: (turnId: string) =>
      http.json<Message>({ method: "POST", path: `${turn(turnId)}/stop` }),

    /** Stops whatever is unfinished there. A late retry could stop the next turn, so there is none. */
    stopConversation: async (conversationId: string) => {
      await http.json({ method: "POST", path: `${conversation(conversationId)}/stop`, once: true });
    },

    answerApproval: (turnId: string, callId: string, approved: boolean) =>
      http.json<Message>({
        method: "POST",
        path: `${turn(turnId)}/approvals/${encodeURIComponent(callId)}`,
        body: { approved },
      }),

    /** Stores a file for a turn's `files: [{id}]`. The name defaults to a File's own. */
    uploadFile: (
      file: Blob & { name?: string },
      { name = file.name, signal }: { name?: string; signal?: AbortSignal } = {},
    ) =>
      http.json<StoredFile>({ method: "POST", path: FILES, query: { name }, body: file, signal }),

    /** Drops an upload that no message has. */
    deleteFile: (id: string) =>
      http.json<undefined>({ method: "DELETE", path: `${FILES}/${encodeURIComponent(id)}` }),

    /** A file's link for `src` or `href`. A stored file's is put under `baseUrl`. */
    fileUrl: ({ id, url }: Attachment & { id?: string }) => {
      const path = id ? url.indexOf(`${FILES}/${id}`) : -1;
      return path < 0 ? url : http.baseUrl + url.slice(path);
    },
  };
}

export type ChatApi = ReturnType<typeof createChatApi>;

/** For an API at the root of the page's own host that needs no token, or reads one from a cookie. */
export const chatApi = createChatApi();
