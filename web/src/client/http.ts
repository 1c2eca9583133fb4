import { ApiError, refusal, unreachable } from "./errors.ts";
import { parseJson } from "./json.ts";
import { backoff, pause } from "./waiting.ts";

export interface ClientOptions {
  /** Where turnstream is mounted. The default is the root of the page's own host. */
  baseUrl?: string;
  /**
   * An API key or a JWT. A function is called before each request, and once more with `expired`
   * set when the server refuses what it returned.
   */
  token?:
    string | ((why: { expired: boolean }) => string | undefined | Promise<string | undefined>);
  /** Whom the requests are for. If the token or cookie is someone else's, they get a 401. */
  owner?: string | (() => string | undefined);
  headers?: Record<string, string>;
  credentials?: RequestCredentials;
  fetch?: typeof fetch;
  /** A link that is silent this long counts as lost. Keep it above the server's keep-alive. */
  silenceMs?: number;
  /** How long a request is retried. A stream that has begun is retried until it ends. */
  patienceMs?: number;
  /** Streams that stay open at once, over all tabs. `Infinity` suits HTTP/2. */
  maxStreams?: number;
}

export interface Call {
  method: "GET" | "POST" | "PATCH" | "DELETE";
  path: string;
  query?: object;
  /** A Blob is sent as it is, and anything else as JSON. */
  body?: object;
  headers?: Record<string, string>;
  /** A second delivery could do harm, so there is one try. */
  once?: boolean;
  signal?: AbortSignal;
}

/** Fetch does not report upload progress, so a large body gets the time a slow uplink needs. */
const UPLINK_BYTES_PER_MS = 20;

export class Http {
  /** With no slash at its end. */
  readonly baseUrl: string;
  readonly silenceMs: number;
  readonly patienceMs: number;
  readonly maxStreams: number;

  constructor(private readonly options: ClientOptions) {
    this.baseUrl = (options.baseUrl ?? "").replace(/\/$/, "");
    this.silenceMs = options.silenceMs ?? 20_000;
    this.patienceMs = options.patienceMs ?? 30_000;
    this.maxStreams = options.maxStreams ?? 4;
  }

  /** Makes the call, retrying through passing trouble, and returns its JSON answer. */
  async json<Answer>(call: Call): Promise<Answer> {
    const deadline = Date.now() + this.patienceMs;
    for (let failures = 0; ; failures++) {
      try {
        const response = await this.send(call);
        let text = "";
        for await (const chunk of this.read(response)) text += chunk;
        return (text ? parseAnswer(text) : undefined) as Answer;
      } catch (error) {
        call.signal?.throwIfAborted();
        if (!(error instanceof ApiError) || !error.isPassing || call.once) throw error;
        const wait = backoff(failures, error.retryAfterMs);
        if (Date.now() + wait > deadline) throw error;
        await pause(wait, call.signal);
      }
    }
  }

  /** One try, and another with a fresh token after a 401. Anything but a 2xx is thrown. */
  async send(call: Call): Promise<Response> {
    try {
      return await this.fetch(call, false);
    } catch (error) {
      const expired = error instanceof ApiError && error.status === 401;
      if (!expired || typeof this.options.token !== "function") throw error;
      return await this.fetch(call, true);
    }
  }

  /** A response's text as it arrives. Throws `unreachable` if the link breaks or goes silent. */
  async *read(response: Response): AsyncGenerator<string, void> {
    if (!response.body) return;
    const reader = response.body.getReader();
    const decoder = new TextDecoder();
    try {
      for (;;) {
        const { done, value } = await this.unlessSilent(reader.read(), this.silenceMs);
        if (done) return;
        yield decoder.decode(value, { stream: true });
      }
    } finally {
      // This closes the connection. It rejects if the connection is broken already.
      reader.cancel().catch(() => undefined);
    }
  }

  private async fetch(call: Call, expired: boolean): Promise<Response> {
    const { token, owner, credentials, fetch: fetcher = fetch } = this.options;
    const headers = new Headers({ ...this.options.headers, ...call.headers });
    const bearer = typeof token === "function" ? await token({ expired }) : token;
    if (bearer) headers.set("Authorization", `Bearer ${bearer}`);
    const expected = typeof owner === "function" ? owner() : owner;
    if (expected) headers.set("X-Turnstream-Expect-Owner", encodeURIComponent(expected));
    const { body, mediaType, size } = encode(call.body);
    if (mediaType) headers.set("Content-Type", mediaType);

    const url = this.baseUrl + call.path + queryString(call.query);
    const abandon = new AbortController();
    const signal = call.signal ? AbortSignal.any([call.signal, abandon.signal]) : abandon.signal;
    // With "no-store", Chromium does not queue a GET behind another tab's GET of the same URL.
    const answer = fetcher(url, {
      method: call.method,
      headers,
      body,
      credentials,
      signal,
      cache: "no-store",
    });
    try {
      const response = await this.unlessSilent(answer, this.silenceMs + size / UPLINK_BYTES_PER_MS);
      if (!response.ok) throw await this.unlessSilent(refusal(response), this.silenceMs);
      return response;
    } catch (error) {
      abandon.abort();
      throw error;
    }
  }

  private async unlessSilent<Result>(work: Promise<Result>, ms: number): Promise<Result> {
    let timer: ReturnType<typeof setTimeout> | undefined;
    try {
      return await new Promise((resolve, reject) => {
        timer = setTimeout(reject, ms, new Error(`Nothing arrived for ${Math.round(ms)} ms.`));
        work.then(resolve, reject);
      });
    } catch (cause) {
      throw unreachable(cause);
    } finally {
      clearTimeout(timer);
    }
  }
}

function encode(given?: object): { body?: Blob | string; mediaType?: string; size: number } {
  if (!given) return { size: 0 };
  if (given instanceof Blob) {
    // Fetch reads a Blob as it sends it, so a file on disk is never whole in memory.
    return { body: given, mediaType: given.type || "application/octet-stream", size: given.size };
  }
  const body = JSON.stringify(given);
  return { body, mediaType: "application/json", size: body.length };
}

function parseAnswer(text: string): unknown {
  try {
    return parseJson(text);
  } catch (cause) {
    // A network's login page answers any request with a 200.
    throw new ApiError(0, "not_json", "The answer was not the server's JSON.", { cause });
  }
}

function queryString(query: object = {}): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text && `?${text}`;
}
