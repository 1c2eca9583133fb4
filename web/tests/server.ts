import { vi } from "vitest";
import { createChatApi, type ClientOptions, type Message } from "../src/client/index.ts";

/** One SSE response, which a test writes to frame by frame. */
export class Stream {
  /** The client hung up. */
  dropped = false;
  private controller!: ReadableStreamDefaultController<Uint8Array>;
  readonly response = new Response(
    new ReadableStream<Uint8Array>({
      start: (controller) => void (this.controller = controller),
      cancel: () => void (this.dropped = true),
    }),
    { headers: { "Content-Type": "text/event-stream" } },
  );

  write(data: string | Uint8Array): this {
    this.controller.enqueue(typeof data === "string" ? new TextEncoder().encode(data) : data);
    return this;
  }

  send(id: string, json: object): this {
    return this.write(frame(id, json));
  }

  close(): this {
    this.controller.close();
    return this;
  }

  reset(): void {
    this.controller.error(new TypeError("network error"));
  }
}

export const frame = (id: string, json: object) => `id: ${id}\ndata: ${JSON.stringify(json)}\n\n`;

export const TURN = { type: "turn", turnId: "t1", sessionId: "c1" };
export const DONE = { type: "done", sessionId: "c1", stopReason: "end_turn" };
export const text = (delta: string) => ({ type: "text", delta });
export const status = (code: number, body: object, headers?: HeadersInit) =>
  Response.json(body, { status: code, headers });
export const badGateway = () => new Response("<h1>502 Bad Gateway</h1>", { status: 502 });

export function message(fields: Partial<Message>): Message {
  const time = "2026-01-01T00:00:00Z";
  return {
    id: "t1",
    conversationId: "c1",
    role: "assistant",
    content: "",
    agentId: null,
    parts: [],
    status: "complete",
    createdAt: time,
    updatedAt: time,
    ...fields,
  };
}

interface Received {
  route: string;
  query: string;
  headers: Headers;
  body: unknown;
  at: number;
}

type Answer = Stream | Response | Error | (() => Response | Promise<Response>);

/** A `fetch` that gives each route's scripted answers in order. A function answers for good. */
export class Server {
  readonly received: Received[] = [];
  private readonly answers = new Map<string, Answer[]>();

  on(route: string, ...answers: Answer[]): void {
    this.answers.set(route, answers);
  }

  to(route: string): Received[] {
    return this.received.filter((request) => request.route === route);
  }

  client(options: ClientOptions = {}) {
    return createChatApi({
      ...options,
      fetch: (url, init) => this.fetch(url as string, init as RequestInit),
    });
  }

  private async fetch(
    url: string,
    { method, headers, body, signal }: RequestInit,
  ): Promise<Response> {
    signal?.throwIfAborted();
    const [path = "", query = ""] = url.split("?");
    const route = `${method ?? "GET"} ${path}`;
    this.received.push({
      route,
      query,
      headers: new Headers(headers),
      body: typeof body === "string" ? JSON.parse(body) : body,
      at: Date.now(),
    });
    const answers = this.answers.get(route) ?? [];
    const answer = typeof answers[0] === "function" ? answers[0] : answers.shift();
    if (!answer) return status(400, { error: `nothing scripted for ${route}` });
    if (answer instanceof Error) throw answer;
    if (answer instanceof Stream) {
      signal?.addEventListener("abort", () => {
        answer.dropped = true;
        answer.reset();
      });
      return answer.response;
    }
    return typeof answer === "function" ? answer() : answer;
  }
}

/** Lets everything run that is due within `ms` of the fake clock. */
export async function elapse(ms = 0): Promise<void> {
  await vi.advanceTimersByTimeAsync(ms);
}
