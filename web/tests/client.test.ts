import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import type { TurnEvent } from "../src/client/index.ts";
import {
  badGateway,
  DONE,
  elapse,
  frame,
  message,
  Server,
  status,
  Stream,
  text,
  TURN,
} from "./server.ts";

let server: Server;
beforeEach(() => {
  vi.useFakeTimers();
  server = new Server();
});
afterEach(() => {
  expect(vi.getTimerCount(), "timers left behind").toBe(0);
  vi.useRealTimers();
});

/** Runs the clock until the work is done. */
async function finish<Result>(work: Promise<Result>): Promise<Result> {
  await Promise.allSettled([work, vi.runAllTimersAsync()]);
  return work;
}

async function collect(events: AsyncIterable<TurnEvent>): Promise<TurnEvent[]> {
  const all = [];
  for await (const event of events) all.push(event);
  return all;
}

const header = (route: string, name: string) =>
  server.to(route).map(({ headers }) => headers.get(name));
const begun = () => new Stream().send("0", TURN).send("1", text("a"));
const ending = () => new Stream().send("1", TURN).send("2", text("b")).send("3", DONE);
const WHOLE = [TURN, text("a"), text("b"), DONE];

describe("the event stream", () => {
  test("cut at every byte, it resumes with each event once", async () => {
    const events = [TURN, text("é\u2028\r"), text("😀\n\ndata: x"), DONE];
    const frames = events.map((event, n) => frame(String(n), event));
    const bytes = new TextEncoder().encode(frames.join(""));
    for (let cut = 0; cut < bytes.length; cut++) {
      server = new Server();
      const resume = () => {
        const cursor = server.received.at(-1)?.headers.get("Last-Event-ID") ?? "0";
        return new Stream().send(cursor, TURN).write(frames.slice(Number(cursor) + 1).join(""))
          .response;
      };
      server.on("POST /turn", new Stream().write(bytes.slice(0, cut)).close(), resume);
      server.on("GET /turn/t1", resume);
      expect(await finish(collect(server.client().streamTurn({ prompt: "hi" })))).toEqual(events);
    }
  });

  test("a character split between reads stays whole", async () => {
    const stream = new Stream().send("0", TURN);
    for (const byte of new TextEncoder().encode(frame("1", text("😀"))))
      stream.write(Uint8Array.of(byte));
    server.on("GET /turn/t1", stream.send("2", DONE));
    expect(await finish(collect(server.client().followTurn("t1")))).toEqual([
      TURN,
      text("😀"),
      DONE,
    ]);
  });

  test("it outlasts a reset, 502s, a portal page and an empty answer, and says so once", async () => {
    const first = begun();
    server.on("POST /turn", first);
    const gateways = Array.from({ length: 30 }, badGateway);
    server.on(
      "GET /turn/t1",
      new TypeError("refused"),
      ...gateways,
      new Response("Log in to the Wi-Fi"),
      new Stream().write("retry: 1000\n\n").close(),
      ending(),
    );
    const onReconnecting = vi.fn();
    const events = collect(server.client().streamTurn({ prompt: "hi" }, { onReconnecting }));
    await elapse();
    first.reset();
    expect(await finish(events)).toEqual(WHOLE);
    expect(new Set(header("GET /turn/t1", "Last-Event-ID"))).toEqual(new Set(["1"]));
    expect(onReconnecting.mock.calls).toEqual([[true], [false]]);
  });

  test.each([
    [0, [125, 250, 500, 1000, 2000, 2500, 2500]],
    [1, [250, 500, 1000, 2000, 4000, 5000, 5000]],
  ])("its waits grow to a cap, with jitter %d", async (random, waits) => {
    vi.spyOn(Math, "random").mockReturnValue(random);
    server.on("GET /turn/t1", ...waits.map(badGateway), ending());
    await finish(collect(server.client().followTurn("t1")));
    const times = server.received.map(({ at }) => at);
    expect(times.slice(1).map((at, n) => at - (times[n] ?? 0))).toEqual(waits);
  });

  test("it waits as long as Retry-After asks", async () => {
    server.on("GET /turn/t1", status(429, { error: "busy" }, { "Retry-After": "9" }), ending());
    const events = collect(server.client().followTurn("t1"));
    await elapse(8999);
    expect(server.received).toHaveLength(1);
    expect(await finish(events)).toContainEqual(DONE);
  });

  test("a start that finds too many viewers is repeated under its key", async () => {
    const crowded = status(429, { error: "too_many_viewers" }, { "Retry-After": "3" });
    server.on("POST /turn", crowded, ending());
    const events = collect(server.client().streamTurn({ prompt: "hi" }));
    await elapse(2999);
    expect(server.received).toHaveLength(1);
    expect(await finish(events)).toContainEqual(DONE);
    expect(new Set(header("POST /turn", "Idempotency-Key")).size).toBe(1);
  });

  test("it drops a silent link, and not one with keep-alives", async () => {
    const first = begun();
    server.on("GET /turn/t1", first, ending());
    const events = collect(server.client().followTurn("t1"));
    for (let n = 0; n < 4; n++) {
      await elapse(15_000);
      first.write(": keepalive\n\n");
    }
    expect(first.dropped).toBe(false);
    await elapse(20_000);
    expect(first.dropped).toBe(true);
    expect(await finish(events)).toEqual(WHOLE);
  });

  test("a start whose answer never comes is repeated under one key, and the next has another", async () => {
    const api = server.client();
    server.on("POST /turn", () => new Promise(() => undefined));
    const events = collect(api.streamTurn({ prompt: "hi" }));
    await elapse();
    server.on("POST /turn", badGateway(), ending(), ending());
    await finish(events);
    await finish(collect(api.streamTurn({ prompt: "hi" })));
    const [first, ...others] = header("POST /turn", "Idempotency-Key");
    expect(others.map((key) => key === first)).toEqual([true, true, false]);
  });

  test("a start gives up when patience runs out", async () => {
    server.on("POST /turn", badGateway);
    const began = Date.now();
    await expect(
      finish(collect(server.client().streamTurn({ prompt: "hi" }))),
    ).rejects.toMatchObject({ status: 502 });
    expect(Date.now() - began).toBeGreaterThan(25_000);
    expect(Date.now() - began).toBeLessThanOrEqual(30_000);
  });

  test.each([400, 401, 404, 409, 413, 429])(
    "a start refused with %d is not repeated",
    async (code) => {
      server.on("POST /turn", () => status(code, { error: "no", message: "Because." }));
      const events = collect(server.client({ token: "key" }).streamTurn({ prompt: "hi" }));
      await expect(finish(events)).rejects.toMatchObject({
        status: code,
        code: "no",
        message: "Because.",
      });
      expect(server.received).toHaveLength(1);
    },
  );

  test("an expired token is replaced in mid-turn", async () => {
    server.on("GET /turn/t1", begun().close(), status(401, { error: "unauthorized" }), ending());
    const api = server.client({ token: ({ expired }) => Promise.resolve(expired ? "new" : "old") });
    expect(await finish(collect(api.followTurn("t1")))).toEqual(WHOLE);
    expect(header("GET /turn/t1", "Authorization")).toEqual([
      "Bearer old",
      "Bearer old",
      "Bearer new",
    ]);
  });

  test("a fresh token that is refused too ends it", async () => {
    server.on("GET /turn/t1", () => status(401, { error: "unauthorized" }));
    await expect(
      finish(collect(server.client({ token: () => "x" }).followTurn("t1"))),
    ).rejects.toMatchObject({ status: 401 });
    expect(server.received).toHaveLength(2);
  });

  test("leaving the loop closes the connection", async () => {
    const stream = begun();
    server.on("GET /turn/t1", stream);
    for await (const event of server.client().followTurn("t1")) if (event.type === "text") break;
    expect(stream.dropped).toBe(true);
  });

  test("an abort during a wait ends it at once", async () => {
    server.on("GET /turn/t1", badGateway);
    const abort = new AbortController();
    const events = collect(server.client().followTurn("t1", { signal: abort.signal }));
    await elapse();
    abort.abort();
    await expect(events).rejects.toMatchObject({ name: "AbortError" });
    expect(server.received).toHaveLength(1);
  });
});

describe("postMessageAndStream", () => {
  const POST = "POST /api/conversations/c1/stream";
  const GET = "GET /api/conversations/c1/stream";
  const done = (content: string) => ({ done: true, messageId: "t1", content });

  function run(signal?: AbortSignal) {
    const calls: unknown[][] = [];
    const handlers = {
      onToken: (token: string) => calls.push(["token", token]),
      onReplace: (text: string) => calls.push(["replace", text]),
      onDone: (id: string, content: string) => calls.push(["done", id, content]),
      onError: (error: Error) => calls.push(["error", error.message]),
    };
    return server
      .client()
      .postMessageAndStream("c1", { content: "hi", agentId: "echo" }, handlers, signal)
      .then(() => calls);
  }

  test("it repeats the POST until it has a cursor, then resumes with it", async () => {
    server.on(
      POST,
      new Stream().write(":ok\n\n").close(),
      new Stream().send("1", { token: "Hel" }).close(),
    );
    server.on(GET, new Stream().send("2", { token: "lo" }).send("3", done("Hello")));
    expect(await finish(run())).toEqual([
      ["token", "Hel"],
      ["token", "lo"],
      ["done", "t1", "Hello"],
    ]);
    expect(server.received[0]?.body).toEqual({ content: "hi", agentId: "echo" });
    expect(new Set(header(POST, "Idempotency-Key")).size).toBe(1);
    expect(header(GET, "Last-Event-ID")).toEqual(["1"]);
  });

  test("a snapshot that only adds is a token, and one that retracts is a replacement", async () => {
    server.on(
      POST,
      new Stream()
        .send("1", { token: "a" })
        .send("2", { replace: "abc" })
        .send("3", { replace: "abc" })
        .send("4", { replace: "x" })
        .send("5", done("x")),
    );
    expect(await finish(run())).toEqual([
      ["token", "a"],
      ["token", "bc"],
      ["replace", "x"],
      ["done", "t1", "x"],
    ]);
  });

  test("without onReplace, the tokens never add up to a text that was not said", async () => {
    const frames = [{ token: "ab" }, { replace: "" }, { token: "a" }, { token: "bc" }];
    const stream = new Stream();
    [...frames, { token: "d" }, { replace: "x" }, { token: "y" }, done("xy")].forEach((one, n) =>
      stream.send(String(n), one),
    );
    server.on(POST, stream);
    const handlers = { onToken: vi.fn(), onDone: vi.fn(), onError: vi.fn() };
    await finish(server.client().postMessageAndStream("c1", { content: "hi" }, handlers));
    expect(handlers.onToken.mock.calls).toEqual([["ab"], ["c"], ["d"]]);
    expect(handlers.onDone.mock.calls).toEqual([["t1", "xy"]]);
  });

  test("a failed turn and a refusal both reach onError", async () => {
    server.on(
      POST,
      new Stream().send("1", { error: "model down" }),
      status(400, { error: "content is required" }),
    );
    expect(await finish(run())).toEqual([["error", "model down"]]);
    expect(await finish(run())).toEqual([["error", "content is required"]]);
  });

  test("an abort disconnects and calls no handler", async () => {
    const stream = new Stream().send("1", { token: "a" });
    server.on(POST, stream);
    const abort = new AbortController();
    const calls = run(abort.signal);
    await elapse();
    abort.abort();
    expect(await calls).toEqual([["token", "a"]]);
    expect(stream.dropped).toBe(true);
  });
});

describe("plain calls", () => {
  test.each(["Hel", "Hel [stopped]"])("savePartialMessage marks %j once", async (content) => {
    server.on("POST /api/conversations/c1/messages", status(201, message({ status: "stopped" })));
    expect(await server.client().savePartialMessage("c1", content, "echo")).toMatchObject({
      status: "stopped",
    });
    expect(server.received[0]?.body).toEqual({
      role: "assistant",
      content: "Hel [stopped]",
      agentId: "echo",
    });
  });

  test("a read is retried, and a write that could be stored twice is not", async () => {
    server.on("GET /api/agents", badGateway(), status(200, { items: [{ id: "echo" }] }));
    server.on("POST /api/conversations", badGateway);
    expect(await finish(server.client().listAgents())).toEqual([{ id: "echo" }]);
    await expect(finish(server.client().createConversation())).rejects.toMatchObject({
      status: 502,
    });
    expect(server.to("POST /api/conversations")).toHaveLength(1);
  });

  test("a portal page counts as no answer", async () => {
    const portal = () => new Response("Log in to the Wi-Fi");
    server.on("GET /api/agents", portal(), status(200, { items: [] }));
    server.on("POST /api/conversations", portal);
    expect(await finish(server.client().listAgents())).toEqual([]);
    await expect(finish(server.client().createConversation())).rejects.toMatchObject({
      status: 0,
      code: "not_json",
    });
  });

  test("the prefix is kept, and ids and queries are escaped", async () => {
    server.on("DELETE /chat/api/conversations/a%2Fb", new Response(null, { status: 204 }));
    server.on("GET /chat/api/conversations", status(200, { items: [], hasMore: false }));
    const api = server.client({ baseUrl: "/chat/" });
    await expect(api.deleteConversation("a/b")).resolves.toBeUndefined();
    await api.listConversations({ search: "a&b", archived: true, cursor: undefined });
    expect(server.received[1]?.query).toBe("search=a%26b&archived=true");
  });
});

describe("in a browser", () => {
  let tab: EventTarget & { visibilityState: string; hasFocus: () => boolean };
  const held = new Set<string>();
  beforeEach(() => {
    tab = Object.assign(new EventTarget(), { visibilityState: "visible", hasFocus: () => false });
    vi.stubGlobal("document", tab);
    vi.stubGlobal("isSecureContext", true);
    const request = async (
      name: string,
      _: unknown,
      hold: (lock: object | null) => Promise<void>,
    ) => {
      if (held.has(name)) return hold(null);
      held.add(name);
      await hold({});
      held.delete(name);
    };
    vi.stubGlobal("navigator", { locks: { request } });
  });
  afterEach(() => expect(held, "locks left behind").toEqual(new Set()));

  test("a stream beyond the limit lets go of its connection and loses nothing", async () => {
    const [kept, extra] = [begun(), begun()];
    server.on("GET /turn/t1", kept, extra, ending());
    const api = server.client({ maxStreams: 1 });
    const onReconnecting = vi.fn();
    const both = Promise.all([
      collect(api.followTurn("t1")),
      collect(api.followTurn("t1", { onReconnecting })),
    ]);
    await elapse(300);
    expect([kept.dropped, extra.dropped]).toEqual([false, true]);
    kept.send("2", text("b")).send("3", DONE);
    expect(await finish(both)).toEqual([WHOLE, WHOLE]);
    expect(onReconnecting).not.toHaveBeenCalled();
  });

  test("a hidden tab gives up its slot, and resumes as soon as it is shown", async () => {
    const first = begun();
    server.on("GET /turn/t1", first, ending());
    const events = collect(server.client().followTurn("t1"));
    await elapse();
    tab.visibilityState = "hidden";
    await elapse(1000);
    expect([first.dropped, held.size]).toEqual([true, 0]);
    tab.visibilityState = "visible";
    tab.dispatchEvent(new Event("visibilitychange"));
    expect(await events).toEqual(WHOLE);
  });

  test("over plain HTTP an unfocused tab lets go, but not inside a frame", async () => {
    vi.stubGlobal("isSecureContext", false);
    const large = frame("1", text("a"));
    const first = new Stream().send("0", TURN).write(large.slice(0, 9));
    server.on("GET /turn/t1", first, ending());
    const events = collect(server.client().followTurn("t1"));
    await elapse(3000);
    expect(first.dropped).toBe(false);
    first.write(large.slice(9));
    await elapse(300);
    expect(first.dropped).toBe(true);
    expect(await finish(events)).toEqual(WHOLE);
  });
});

test("a retry whose answer is lost is sent again under the same key", async () => {
  server.on("POST /turn/t0/retry", badGateway(), begun().close());
  server.on("GET /turn/t1", ending());
  expect(await finish(collect(server.client().streamRetry("t0")))).toEqual(WHOLE);
  const [first, second] = header("POST /turn/t0/retry", "Idempotency-Key");
  expect(first).toBeTruthy();
  expect(second).toBe(first);
});

describe("files", () => {
  test("an upload hands fetch the file itself, with its name and type", async () => {
    server.on("POST /api/files", () => status(201, { id: "f" }));
    const file = new File(["hello"], "a&b é.txt", { type: "text/plain" });
    expect(await finish(server.client().uploadFile(file))).toEqual({ id: "f" });
    await finish(server.client().uploadFile(new Blob([])));
    const [named, bare] = server.received;
    expect(named?.body).toBe(file);
    expect(new URLSearchParams(named?.query).get("name")).toBe(file.name);
    expect(bare?.query).toBe("");
    expect(header("POST /api/files", "Content-Type")).toEqual([
      "text/plain",
      "application/octet-stream",
    ]);
  });

  test("a large upload may take longer than a silent link is given", async () => {
    const late = () =>
      new Promise<Response>((resolve) => setTimeout(resolve, 60_000, status(201, {})));
    server.on("POST /api/files", late);
    await finish(server.client().uploadFile(new Blob([new Uint8Array(4e6)])));
    expect(server.received).toHaveLength(1);
  });

  test.each([
    "/api/files/f?grant=1",
    "/chat/api/files/f?grant=1",
    "http://inner/api/files/f?grant=1",
  ])("the link %s is put under the base URL", (url) => {
    const { fileUrl } = server.client({ baseUrl: "https://example.com/chat/" });
    const file = { mediaType: "image/png", url };
    expect(fileUrl({ ...file, id: "f" })).toBe("https://example.com/chat/api/files/f?grant=1");
    expect(fileUrl(file)).toBe(url);
  });
});
