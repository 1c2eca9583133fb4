import type { ChatApi } from "./api.ts";
import { recentMessages } from "./branch.ts";
import { ApiError, asError, TurnError } from "./errors.ts";
import { advance, isFinished } from "./fold.ts";
import type { FollowOptions } from "./follow.ts";
import type { RegenerateRequest, RetryOptions, Turn, TurnEvent, TurnRequest } from "./types.ts";
import { isHidden, pause } from "./waiting.ts";

export interface ChatState {
  /** The turn being followed. It is null until the server has accepted a prompt. */
  turn: Turn | null;
  /** True from the moment a prompt is sent, or a running turn is found, until it has settled. */
  isStreaming: boolean;
  /** The server has confirmed that the turn is still waiting for a worker or an earlier turn. */
  isQueued: boolean;
  isReconnecting: boolean;
  isStopping: boolean;
  /** Cleared by the next turn, stop, switch of branch or answer to an approval. */
  error: Error | null;
}

export const IDLE: ChatState = {
  turn: null,
  isStreaming: false,
  isQueued: false,
  isReconnecting: false,
  isStopping: false,
  error: null,
};

export interface Listener {
  /** `urgent` is false when all that happened is that the reply grew. */
  onState(state: ChatState, urgent: boolean): void;
  /** The turn is stored. It stays in the state until the result has been awaited. */
  onSettled(turn: Turn): unknown;
  /** The conversation or its messages changed, here or elsewhere. A switch awaits the result. */
  onChange(): unknown;
}

export type SendOptions = Omit<TurnRequest, "prompt" | "sessionId">;
export type EditOptions = Omit<SendOptions, "replaces" | "reusePrompt">;
export type RegenerateOptions = Omit<RegenerateRequest, "replaces" | "sessionId">;

/** How long a finished reply stays on show while the turn behind it is looked for. */
const SEARCH_MS = 1000;

type OpenStream = (options: FollowOptions) => AsyncIterable<TurnEvent>;

/** What is known of a turn before its stream is opened. */
interface Outlook {
  /** It was sent to wait its turn, so an earlier reply may still be running. */
  mayBeBehind?: boolean;
  /** A first snapshot has the steps that a retry kept, and does not show that work has begun. */
  mayKeepSteps?: boolean;
}

/** The following of one turn. */
interface Run extends Outlook {
  readonly abort: AbortController;
  /** Resolves with the turn's id, or with null if the prompt was not accepted. */
  readonly turnId: Promise<string | null>;
  /** The answer to a stop, which makes the rest of the stream unnecessary. */
  committed?: Turn;
  /** The last head whose branch was searched for this turn. */
  checkedHead?: string;
}

/** One reading of the current branch. */
interface Search {
  /** Its first unfinished turn. */
  running?: Turn;
  /** The run that was under way, if its turn is not on this branch. */
  strayed?: Run;
}

/** Follows whichever turn is running on a conversation's current branch, wherever it was started. */
export class ConversationWatcher {
  private state = IDLE;
  private run: Run | undefined;
  /** A list that was read before one of these ended may still call it unfinished. */
  private readonly settled = new Set<string>();
  /** The latest search found turns behind the first unfinished one. */
  private hasQueue = false;
  /** The latest switch of branch. Each waits for the one before, so the last one asked for wins. */
  private switching: Promise<unknown> = Promise.resolve();
  /** Counts the switches that the server has made. A search from before one is out of date. */
  private switches = 0;
  private readonly closing = new AbortController();

  constructor(
    private readonly api: ChatApi,
    private readonly conversationId: string,
    private readonly listener: Listener,
  ) {}

  /** Looks for a running turn now, then every `pollMs` while the tab is visible. 0 looks once. */
  async watch(pollMs: number): Promise<void> {
    const { signal } = this.closing;
    let seen: string | undefined;
    let unsearched = true;
    let trouble: Error | undefined;
    for (let first = true; ; first = false) {
      try {
        if (!first) await pause(pollMs, signal);
        if (!first && isHidden()) continue;
        // Read first, so that whatever happens after the search moves it again.
        const conversation = await this.api.getConversation(this.conversationId, signal);
        const version = JSON.stringify(conversation);
        const changed = version !== seen;
        unsearched ||= changed;
        const { headId } = conversation;
        const doubted = this.inDoubt(headId);
        const search: boolean = this.run ? doubted !== undefined : unsearched;
        if (search) {
          const found = await this.search();
          this.follow(found);
          if (doubted) doubted.checkedHead = headId;
          // Another turn may be queued behind it.
          unsearched = found.running !== undefined;
        } else {
          await this.checkQueue(signal);
        }
        seen = version;
        // The end of a turn does not move the version. So the host reads after the search, and
        // cannot be left holding, as unfinished, a turn that ended before we could attach to it.
        if (changed || search) this.listener.onChange();
        if (trouble && this.state.error === trouble) this.update({ error: null });
      } catch (error) {
        if (signal.aborted) return;
        // An outage is not worth reporting while there is a next poll to get past it.
        const passing = error instanceof ApiError && (error.isPassing || error.status >= 429);
        if (!passing || pollMs === 0) this.update({ error: (trouble = asError(error)) });
      }
      if (pollMs === 0) return;
    }
  }

  /** Resolves with true once the server has the prompt, or with false and the cause in `error`. */
  send(prompt: string, options: SendOptions = {}): Promise<boolean> {
    return this.post({ ...options, prompt });
  }

  /** Sends a new version of a user message, on a new branch. Resolves as `send` does. */
  edit(messageId: string, prompt: string, options: EditOptions = {}): Promise<boolean> {
    return this.post({ ...options, prompt, replaces: messageId });
  }

  /** Asks for a new version of a reply, on a new branch. Resolves as `send` does. */
  regenerate(replyId: string, options: RegenerateOptions = {}): Promise<boolean> {
    return this.post({ ...options, replaces: replyId });
  }

  /** Goes on from the last finished step of a failed or interrupted reply, as a new version. */
  async retry(replyId: string, { ifBusy = "interrupt" }: RetryOptions = {}): Promise<boolean> {
    const turnId = await this.start((follow) => this.api.streamRetry(replyId, { ifBusy }, follow), {
      mayBeBehind: ifBusy === "queue",
      mayKeepSteps: true,
    });
    if (turnId === null) return false;
    // If the reply was retried before, the server answers with that version, on its own branch.
    const conversation = await this.api.getConversation(this.conversationId).catch(() => null);
    if (conversation?.headId === replyId) await this.switchBranch(turnId);
    return true;
  }

  /**
   * Makes current the newest branch through this message, and follows what is running there. A turn
   * on the old branch goes on unwatched. Resolves with false if the server did not switch.
   */
  switchBranch(messageId: string): Promise<boolean> {
    const switched = this.switching.then(() => this.moveHead(messageId));
    this.switching = switched.catch(() => undefined);
    return switched;
  }

  /** Stops the turn on the server. It then settles like any other. */
  async stop(): Promise<void> {
    const { run } = this;
    const { turn, isStopping, isReconnecting } = this.state;
    if (!run || isStopping || (turn && isFinished(turn.status))) return;
    this.update({ isStopping: true, error: null });
    try {
      if (!turn && isReconnecting) {
        // The prompt is being sent again and again, and one of the tries may have landed.
        this.end(run, null);
        await this.api.stopConversation(this.conversationId);
      } else {
        const turnId = await run.turnId;
        const message = turnId === null ? null : await this.api.stopTurn(turnId);
        if (message && isFinished(message.status)) {
          run.committed = message;
          run.abort.abort();
        }
      }
    } catch (error) {
      if (this.run === run) this.update({ isStopping: false, error: asError(error) });
    }
  }

  async answerApproval(callId: string, approved: boolean): Promise<void> {
    const { turn } = this.state;
    if (!turn) return;
    this.update({ error: null });
    try {
      await this.api.answerApproval(turn.id, callId, approved);
    } catch (error) {
      this.update({ error: asError(error) });
    }
  }

  /** Lets go. The turn goes on, and a prompt is still delivered, even one that is sent later. */
  close(): void {
    this.closing.abort();
    this.letGo();
  }

  private letGo(): void {
    const { run } = this;
    this.run = undefined;
    void run?.turnId.then(() => run.abort.abort());
  }

  private async post(request: TurnRequest | RegenerateRequest): Promise<boolean> {
    const { ifBusy = "interrupt" } = request;
    const body = { ...request, ifBusy, sessionId: this.conversationId };
    const outlook = { mayBeBehind: ifBusy === "queue" };
    return (await this.start((follow) => this.api.streamTurn(body, follow), outlook)) !== null;
  }

  /** Resolves with the new turn's id, or with null if the server did not accept it. */
  private async start(open: OpenStream, outlook: Outlook): Promise<string | null> {
    const { turn: displaced } = this.state;
    const run = this.begin(null, open, outlook);
    if (this.closing.signal.aborted) this.letGo();
    const turnId = await run.turnId;
    if (turnId !== null) return turnId;
    // The refused request has not stopped the reply that was running, so go back to that.
    const { error } = this.state;
    if (displaced && !isFinished(displaced.status) && error && !this.run) {
      this.attach(displaced);
      this.update({ error });
    }
    return null;
  }

  private async moveHead(headId: string): Promise<boolean> {
    // A prompt that is on its way was written for the branch that is being left.
    await this.run?.turnId;
    this.update({ error: null });
    try {
      await this.api.updateConversation(this.conversationId, { headId });
    } catch (error) {
      this.update({ error: asError(error) });
      return false;
    }
    this.switches++;
    // If this search fails, the next poll sees the new head and makes another.
    const found = await this.search().catch(() => ({}));
    if (this.closing.signal.aborted) return true;
    // The old branch's reply stays on show until the host has the new branch's messages.
    await this.listener.onChange();
    this.follow(found);
    return true;
  }

  /** The run, if only a search can tell whether its turn is on the branch that ends at this head. */
  private inDoubt(headId: string | undefined): Run | undefined {
    const { turn } = this.state;
    return turn && headId !== turn.id && headId !== this.run?.checkedHead ? this.run : undefined;
  }

  private async search(): Promise<Search> {
    // Only a turn that the server had named before the read began is sure to be in the list.
    const { run, switches } = this;
    const followed = this.state.turn?.id;
    const messages = await recentMessages(this.api, this.conversationId, this.closing.signal);
    if (switches !== this.switches) return this.search();
    const left = messages.filter(({ id, status }) => !isFinished(status) && !this.settled.has(id));
    this.hasQueue = left.length > 1;
    const isElsewhere = followed !== undefined && !messages.some(({ id }) => id === followed);
    return { running: left.at(-1), strayed: isElsewhere ? run : undefined };
  }

  /** Leaves a turn that is on another branch, and takes up the one that is running on this one. */
  private follow({ running, strayed }: Search): void {
    if (this.run && this.run !== strayed) return;
    if (running && !this.settled.has(running.id)) this.attach(running);
    else if (strayed) this.end(strayed, null);
  }

  private attach({ id, status, parts }: Turn): void {
    if (this.closing.signal.aborted) return;
    this.begin({ id, status, parts }, (follow) => this.api.followTurn(id, follow), {
      mayKeepSteps: status === "queued",
    });
  }

  /** No event marks the start of work, so only the stored status tells a queue from a slow model. */
  private async checkQueue(signal: AbortSignal): Promise<void> {
    const { turn, isQueued } = this.state;
    if (turn?.status !== "queued") return;
    // If the turn is gone or out of reach, its stream will say so.
    const stored = await this.api.getTurn(turn.id, signal).catch(() => null);
    const lookAhead = stored?.status === "queued" && !isQueued && this.run?.mayBeBehind;
    const first = lookAhead ? (await this.search()).running : undefined;
    if (!stored || this.state.turn !== turn || this.state.isStopping) return;
    // The turn ahead may be waiting for an approval. A later search comes back to ours.
    if (first && first.id !== turn.id) this.attach(first);
    else if (stored.status === "queued") this.update({ isQueued: true });
    else this.update({ isQueued: false, turn: { ...turn, status: "streaming" } });
  }

  private begin(stored: Turn | null, open: OpenStream, outlook: Outlook): Run {
    this.letGo();
    let identify: (turnId: string | null) => void = () => undefined;
    const run: Run = {
      ...outlook,
      abort: new AbortController(),
      turnId: new Promise((resolve) => (identify = resolve)),
    };
    if (stored) identify(stored.id);
    this.run = run;
    this.update({ ...IDLE, turn: stored, isStreaming: true });

    const events = open({
      signal: run.abort.signal,
      onReconnecting: (isReconnecting) => {
        if (this.run === run) this.update({ isReconnecting });
      },
    });
    void this.consume(run, events, identify)
      .then((turn) => this.settle(run, turn))
      .catch((error: unknown) => this.end(run, asError(error)))
      .finally(() => identify(null));
    return run;
  }

  /** Returns the finished turn. */
  private async consume(
    run: Run,
    events: AsyncIterable<TurnEvent>,
    identify: (turnId: string) => void,
  ): Promise<Turn> {
    // The replay folds from nothing, while the stored parts stay on show until it has content.
    let turn: Turn = { id: "", status: "queued", parts: [] };
    try {
      for await (const event of events) {
        if (event.type === "turn") {
          turn = { ...turn, id: event.turnId };
          identify(turn.id);
          if (this.run === run && !this.state.turn) {
            this.update({ turn });
            this.listener.onChange();
          }
        }
        let next = advance(turn, event);
        const isKept = run.mayKeepSteps && event.type === "snapshot" && turn.parts.length === 0;
        if (isKept && next.status === "streaming") next = { ...next, status: "queued" };
        if (next !== turn && this.run === run) this.update({ turn: next, isQueued: false }, false);
        turn = next;
      }
      return turn;
    } catch (error) {
      if (run.committed) return run.committed;
      throw error;
    }
  }

  private async settle(run: Run, turn: Turn): Promise<void> {
    this.settled.add(turn.id);
    if (this.run !== run) return;
    this.update({ ...IDLE, turn, isStreaming: true });
    const failed = turn.status === "failed" || turn.status === "interrupted";
    // A failure stays on show until a poll finds the next turn.
    const search = this.hasQueue && !failed ? this.nextInQueue() : undefined;
    const [next] = await Promise.all([search, this.listener.onSettled(turn)]);
    if (next && this.run === run) this.attach(next);
    else this.end(run, failed ? new TurnError(turn) : null);
  }

  /** In any trouble it leaves the search to the polls. */
  private nextInQueue(): Promise<Turn | undefined> {
    const patience = pause(SEARCH_MS, this.closing.signal).then(() => undefined);
    const found = this.search().then(({ running }) => running);
    return Promise.race([found, patience]).catch(() => undefined);
  }

  private end(run: Run, error: Error | null): void {
    run.abort.abort();
    if (this.run !== run) return;
    this.run = undefined;
    this.update({ ...IDLE, error });
  }

  private update(changes: Partial<ChatState>, urgent = true): void {
    if (this.closing.signal.aborted) return;
    this.state = { ...this.state, ...changes };
    this.listener.onState(this.state, urgent);
  }
}
