// @vitest-environment happy-dom
import { act, cleanup, renderHook } from "@testing-library/react";
import { StrictMode, type ReactNode } from "react";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { TurnError, type Message } from "../src/client/index.ts";
import { ChatApiContext, useStreamingChat, type StreamingChatOptions } from "../src/react/index.ts";
import { badGateway, DONE, elapse, message, Server, status, Stream, text, TURN } from "./server.ts";

let server: Server;
let stream: Stream;

beforeEach(() => {
  vi.useFakeTimers();
  vi.stubGlobal("IS_REACT_ACT_ENVIRONMENT", true);
  server = new Server();
  stream = new Stream();
  server.on("POST /turn", stream);
  store("c1", []);
  store("c2", []);
});
afterEach(() => {
  cleanup();
  vi.useRealTimers();
});

/** Sets a conversation's messages, newest first. */
function store(id: string, items: Message[]) {
  const updatedAt = JSON.stringify(items);
  server.on(`GET /api/conversations/${id}`, () => status(200, { id, updatedAt }));
  server.on(`GET /api/conversations/${id}/messages`, () => status(200, { items, hasMore: false }));
}

/** Does something, then lets the client and React catch up. */
async function step(action?: () => unknown, ms = 0) {
  await act(async () => {
    action?.();
    await elapse(ms);
  });
}

async function mount(id: string | null = "c1", options: StreamingChatOptions = {}) {
  const api = server.client({ maxStreams: Infinity });
  const renders: { id: string | null; text: string }[] = [];
  const hook = renderHook(
    (id: string | null) => {
      const chat = useStreamingChat(id, options);
      renders.push({ id, text: chat.streamingContent });
      return chat;
    },
    {
      initialProps: id,
      wrapper: ({ children }: { children: ReactNode }) => (
        <StrictMode>
          <ChatApiContext value={api}>{children}</ChatApiContext>
        </StrictMode>
      ),
    },
  );
  await step();
  return { ...hook, renders };
}

/** Mounts, sends a prompt and receives "Hel". */
async function midReply(options?: StreamingChatOptions) {
  const hook = await mount("c1", options);
  await step(() => hook.result.current.startStream("hi", "echo"));
  await step(() => stream.send("0", TURN).send("1", text("Hel")));
  return hook;
}

test("tokens accumulate", async () => {
  const { result } = await midReply();
  expect(result.current.streamingContent).toBe("Hel");
  await step(() => stream.send("2", text("lo")).send("3", { type: "thinking", delta: "hm" }));
  expect(result.current.streamingContent).toBe("Hello");
  expect(result.current.parts).toEqual([
    { type: "text", text: "Hello" },
    { type: "thinking", text: "hm" },
  ]);
  expect(server.to("POST /turn").map(({ body }) => body)).toEqual([
    { prompt: "hi", sessionId: "c1", agentId: "echo", ifBusy: "interrupt" },
  ]);
});

test("isStreaming lasts from the send to the end", async () => {
  const { result } = await mount();
  expect(result.current.isStreaming).toBe(false);
  await step(() => result.current.startStream("hi"));
  expect(result.current.isStreaming).toBe(true);
  await step(() => stream.send("0", TURN).send("1", text("Hi")).send("2", DONE));
  expect(result.current).toMatchObject({ isStreaming: false, streamingContent: "", error: null });
});

test("a finished reply stays on show until the host has the stored one", async () => {
  let refreshed: (value: null) => void = () => undefined;
  const onSettled = vi.fn(() => new Promise((resolve) => (refreshed = resolve)));
  const { result } = await midReply({ onSettled });
  await step(() => stream.send("2", DONE), 1000);
  expect(onSettled).toHaveBeenCalledExactlyOnceWith(
    expect.objectContaining({ id: "t1", status: "complete" }),
  );
  expect(result.current).toMatchObject({ isStreaming: true, streamingContent: "Hel" });
  await step(() => refreshed(null));
  expect(result.current).toMatchObject({ isStreaming: false, streamingContent: "" });
});

test("stop stops the turn on the server and settles with what was stored", async () => {
  const stored = message({ status: "stopped", parts: [{ type: "text", text: "Hello" }] });
  server.on("POST /turn/t1/stop", status(200, stored));
  const onSettled = vi.fn();
  const { result } = await midReply({ onSettled });
  await step(() => [result.current.stop(), result.current.stop()]);
  expect(server.to("POST /turn/t1/stop")).toHaveLength(1);
  expect(onSettled).toHaveBeenCalledExactlyOnceWith(stored);
  expect(result.current).toMatchObject({ isStreaming: false, isStopping: false, error: null });
});

test("a stop from elsewhere is no error", async () => {
  const onSettled = vi.fn();
  const { result } = await midReply({ onSettled });
  await step(() => stream.send("2", { type: "error", sessionId: "c1", stopReason: "aborted" }));
  expect(onSettled.mock.lastCall).toMatchObject([{ status: "stopped", parts: [{ text: "Hel" }] }]);
  expect(result.current).toMatchObject({ isStreaming: false, error: null });
});

test("a stop before the turn has an id waits for the id", async () => {
  server.on("POST /turn/t1/stop", status(200, message({ status: "stopped" })));
  const { result } = await mount();
  await step(() => [result.current.startStream("hi"), result.current.stop()]);
  expect(result.current.isStopping).toBe(true);
  await step(() => stream.send("0", TURN));
  expect(server.to("POST /turn/t1/stop")).toHaveLength(1);
  expect(result.current.isStreaming).toBe(false);
});

test("a stop while the prompt cannot be sent ends the tries", async () => {
  server.on("POST /turn", badGateway);
  const { result } = await mount();
  let sent: Promise<boolean> | undefined;
  await step(() => (sent = result.current.startStream("hi")));
  await step(() => result.current.stop(), 10_000);
  expect(await sent).toBe(false);
  expect(server.to("POST /turn")).toHaveLength(1);
  expect(server.to("POST /api/conversations/c1/stop")).toHaveLength(1);
  expect(result.current).toMatchObject({ isStreaming: false, error: null });
});

test("a stop that fails is reported, and the reply goes on", async () => {
  server.on("POST /turn/t1/stop", status(500, { error: "broken" }));
  const { result } = await midReply();
  await step(() => result.current.stop());
  expect(result.current).toMatchObject({
    isStreaming: true,
    isStopping: false,
    error: { code: "broken" },
  });
});

test("a failed turn settles and sets error, until the next send", async () => {
  const onSettled = vi.fn();
  const { result } = await midReply({ onSettled });
  await step(() =>
    stream.send("2", {
      type: "error",
      sessionId: "c1",
      stopReason: "error",
      errorMessage: "model down",
    }),
  );
  expect(result.current.error).toBeInstanceOf(TurnError);
  expect(result.current).toMatchObject({ isStreaming: false, error: { message: "model down" } });
  expect(onSettled).toHaveBeenCalledOnce();
  server.on("POST /turn", new Stream());
  await step(() => result.current.startStream("again"));
  expect(result.current.error).toBeNull();
});

test("a refused prompt resolves with false and sets error", async () => {
  server.on("POST /turn", status(404, { error: "agent_not_found" }));
  const { result } = await mount();
  expect(await act(() => result.current.startStream("hi", "nobody"))).toBe(false);
  expect(result.current).toMatchObject({ isStreaming: false, error: { code: "agent_not_found" } });
});

test("a null id does nothing", async () => {
  const { result } = await mount(null);
  expect(await result.current.startStream("hi")).toBe(false);
  await step(() => result.current.stop(), 10_000);
  expect(server.received).toEqual([]);
  expect(result.current).toMatchObject({
    isStreaming: false,
    streamingContent: "",
    parts: [],
    error: null,
  });
});

test("a lost link resumes from the cursor", async () => {
  const { result } = await midReply();
  server.on("GET /turn/t1", new Stream().send("1", TURN).send("2", text("lo")));
  await step(() => stream.reset());
  expect(result.current).toMatchObject({ isReconnecting: true, streamingContent: "Hel" });
  await step(undefined, 250);
  expect(result.current).toMatchObject({ isReconnecting: false, streamingContent: "Hello" });
  expect(server.to("GET /turn/t1")[0]?.headers.get("Last-Event-ID")).toBe("1");
});

test("a snapshot replaces what was shown", async () => {
  const { result } = await midReply();
  await step(() =>
    stream
      .send("2", { type: "snapshot", parts: [{ type: "text", text: "Good" }] })
      .send("3", text("bye")),
  );
  expect(result.current.parts).toEqual([{ type: "text", text: "Goodbye" }]);
});

test("on mount it attaches to the earliest unfinished turn, without doubling stored text", async () => {
  store("c1", [
    message({ id: "t2", status: "queued" }),
    message({ status: "streaming", parts: [{ type: "text", text: "Hel" }] }),
  ]);
  server.on("GET /turn/t1", stream);
  server.on(
    "GET /turn/t2",
    new Stream().send("0", { ...TURN, turnId: "t2" }).send("1", text("Next")),
  );
  const { result } = await mount();
  expect(result.current).toMatchObject({ isStreaming: true, streamingContent: "Hel" });
  await step(() => stream.send("0", TURN).send("1", text("Hello")));
  expect(result.current.streamingContent).toBe("Hello");
  await step(() => stream.send("2", DONE), 2000);
  expect(result.current).toMatchObject({ turn: { id: "t2" }, streamingContent: "Next" });
});

test("it goes from one turn to the next in the queue with no poll and no idle moment", async () => {
  store("c1", [message({ id: "t2", status: "queued" }), message({ status: "streaming" })]);
  const second = new Stream().send("0", { ...TURN, turnId: "t2" }).send("1", text("Next"));
  server.on("GET /turn/t1", stream.send("0", TURN));
  server.on("GET /turn/t2", second);
  const { result } = await mount("c1", { pollMs: 0 });
  await step(() => stream.send("1", DONE));
  expect(result.current).toMatchObject({ isStreaming: true, streamingContent: "Next" });
  await step(() => second.send("2", DONE));
  expect(result.current.isStreaming).toBe(false);
  expect(server.to("GET /api/conversations/c1/messages")).toHaveLength(2);
});

test("an outage does not keep a finished turn on show for the sake of the next", async () => {
  store("c1", [message({ id: "t2", status: "queued" }), message({ status: "streaming" })]);
  server.on("GET /turn/t1", stream.send("0", TURN));
  const { result } = await mount();
  server.on("GET /api/conversations/c1/messages", badGateway);
  await step(() => stream.send("1", DONE), 1000);
  expect(result.current).toMatchObject({ isStreaming: false, error: null });
});

test("a failure is reported although another turn is queued", async () => {
  store("c1", [message({ id: "t2", status: "queued" }), message({ status: "streaming" })]);
  server.on("GET /turn/t1", stream.send("0", TURN));
  const { result } = await mount();
  await step(() => stream.send("1", { ...DONE, type: "error", stopReason: "error" }));
  expect(result.current.error).toBeInstanceOf(TurnError);
});

test("a turn started elsewhere appears, and an idle poll reads no messages", async () => {
  const onChange = vi.fn();
  const { result } = await mount("c1", { onChange });
  onChange.mockClear();
  await step(undefined, 10_000);
  expect(server.to("GET /api/conversations/c1/messages")).toHaveLength(1);
  expect(onChange).not.toHaveBeenCalled();
  store("c1", [message({ status: "streaming" })]);
  server.on("GET /turn/t1", stream.send("0", TURN).send("1", text("Hi")));
  await step(undefined, 2000);
  expect(result.current.streamingContent).toBe("Hi");
  expect(onChange).toHaveBeenCalledOnce();
});

test("the host hears of a queued turn that ended before it could be followed", async () => {
  const items = [message({ id: "t2", status: "queued" }), message({ status: "streaming" })];
  store("c1", items);
  server.on("GET /turn/t1", stream.send("0", TURN));
  const onChange = vi.fn();
  await mount("c1", { onChange });
  onChange.mockClear();
  for (const item of items) item.status = "complete";
  await step(() => stream.send("1", DONE));
  await step(undefined, 10_000);
  expect(onChange).toHaveBeenCalledOnce();
});

test("a hidden tab does not poll", async () => {
  await mount();
  vi.spyOn(document, "visibilityState", "get").mockReturnValue("hidden");
  const before = server.received.length;
  await step(undefined, 60_000);
  expect(server.received).toHaveLength(before);
});

test("isQueued tells a queue from a slow model", async () => {
  const { result } = await mount();
  server.on(
    "GET /turn/t1",
    status(200, message({ status: "queued" })),
    status(200, message({ status: "streaming" })),
  );
  await step(() => [result.current.startStream("hi"), stream.send("0", TURN)]);
  expect(result.current.isQueued).toBe(false);
  await step(undefined, 2000);
  expect(result.current.isQueued).toBe(true);
  await step(undefined, 2000);
  expect(result.current).toMatchObject({ isQueued: false, isStreaming: true });
});

test("another conversation never shows this one's text, and the turn is not stopped", async () => {
  const { result, rerender, renders } = await midReply();
  rerender("c2");
  await step();
  expect(renders.filter(({ id, text }) => id === "c2" && text)).toEqual([]);
  expect(result.current.isStreaming).toBe(false);
  expect(stream.dropped).toBe(true);
  expect(server.received.filter(({ route }) => route.endsWith("/stop"))).toEqual([]);
});

test("a send that comes after a switch goes to the conversation that it was made for", async () => {
  const { result, rerender } = await mount();
  const { startStream } = result.current;
  rerender("c2");
  await step(() => [startStream("hi"), stream.send("0", TURN).send("1", text("Hel"))]);
  expect(server.to("POST /turn").map(({ body }) => body)).toMatchObject([{ sessionId: "c1" }]);
  expect(result.current).toMatchObject({ isStreaming: false, streamingContent: "" });
  expect(stream.dropped).toBe(true);
});

test("a prompt queued behind a running turn shows that turn first, and then its own", async () => {
  const onSettled = vi.fn();
  const { result } = await mount("c1", { onSettled });
  const ours = message({ id: "t2", status: "queued" });
  store("c1", [ours, message({ status: "streaming" })]);
  const named = () => new Stream().send("0", { ...TURN, turnId: "t2" });
  server.on("POST /turn", named());
  server.on("GET /turn/t2", status(200, ours), named().send("1", text("Next")));
  server.on("GET /turn/t1", stream.send("0", TURN).send("1", text("Hel")));
  await step(() => result.current.startStream("hi", { ifBusy: "queue" }), 2000);
  expect(result.current).toMatchObject({ turn: { id: "t1" }, streamingContent: "Hel" });
  await step(() => stream.send("2", DONE), 2000);
  expect(onSettled).toHaveBeenCalledExactlyOnceWith(expect.objectContaining({ id: "t1" }));
  expect(result.current).toMatchObject({ turn: { id: "t2" }, streamingContent: "Next" });
});

test("a second send takes over from the first", async () => {
  const { result } = await midReply();
  server.on("POST /turn", new Stream().send("0", { ...TURN, turnId: "t2" }).send("1", text("New")));
  await step(() => [result.current.startStream("again"), stream.send("2", text("lo"))]);
  expect(result.current).toMatchObject({ streamingContent: "New", error: null });
  expect(stream.dropped).toBe(true);
});

test("a prompt on its way is delivered after unmount, and then nothing is left running", async () => {
  server.on("POST /turn", badGateway(), stream.send("0", TURN));
  const { result, unmount } = await mount();
  let sent: Promise<boolean> | undefined;
  await step(() => (sent = result.current.startStream("hi")));
  unmount();
  await step(undefined, 250);
  expect(await sent).toBe(true);
  expect(stream.dropped).toBe(true);
  expect(vi.getTimerCount()).toBe(0);
});

test("an approval is answered for the running turn", async () => {
  server.on("POST /turn/t1/approvals/a", status(200, message({ status: "streaming" })));
  const { result } = await midReply();
  const call = { id: "a", name: "pay", args: {} };
  await step(() =>
    stream.send("2", { type: "tool_use", ...call }).send("3", { type: "approval", ...call }),
  );
  expect(result.current.turn?.status).toBe("waiting");
  await step(() => result.current.answerApproval("a", false));
  expect(server.to("POST /turn/t1/approvals/a")[0]?.body).toEqual({ approved: false });
});

test("the error of a failed answer goes when it is given again", async () => {
  server.on("POST /turn/t1/approvals/a", status(500, { error: "broken" }), status(200, {}));
  const { result } = await midReply();
  await step(() => result.current.answerApproval("a", true));
  expect(result.current.error).toMatchObject({ code: "broken" });
  await step(() => result.current.answerApproval("a", true));
  expect(result.current.error).toBeNull();
});

describe("branches", () => {
  const PATCH = "PATCH /api/conversations/c1";
  const running = message({ status: "streaming" });
  const other = message({ id: "t0" });

  /** Makes these the current branch, newest first. A switch moves the head and not `updatedAt`. */
  function branch(...items: Message[]) {
    store("c1", items);
    server.on("GET /api/conversations/c1", () => status(200, { id: "c1", headId: items[0]?.id }));
    return status(200, {});
  }

  test("an edit and a regenerate are each one request with a key", async () => {
    server.on("POST /turn", stream.send("0", TURN), new Stream().send("0", TURN));
    const { result } = await mount();
    expect(await act(() => result.current.edit("p1", "better"))).toBe(true);
    expect(await act(() => result.current.regenerate("t0", { ifBusy: "queue" }))).toBe(true);
    const writes = server.received.filter(({ route }) => !route.startsWith("GET"));
    expect(writes.map(({ body }) => body)).toEqual([
      { prompt: "better", replaces: "p1", sessionId: "c1", ifBusy: "interrupt" },
      { replaces: "t0", sessionId: "c1", ifBusy: "queue" },
    ]);
    expect(new Set(writes.map(({ headers }) => headers.get("Idempotency-Key"))).size).toBe(2);
  });

  test("a refused edit goes back to the reply that was running, and says why", async () => {
    const { result } = await midReply();
    server.on("POST /turn", status(413, { error: "prompt_too_large" }));
    server.on("GET /turn/t1", new Stream().send("0", TURN).send("1", text("Hello")));
    await step(() => result.current.edit("p1", "long"), 5000);
    expect(result.current).toMatchObject({
      streamingContent: "Hello",
      error: { code: "prompt_too_large" },
    });
  });

  test("a retry shows its kept steps, and is still known to be queued", async () => {
    const parts = [{ type: "tool", id: "a", name: "pay", args: {}, preview: "ok" }];
    server.on("POST /turn/t0/retry", stream.send("0", TURN).send("1", { type: "snapshot", parts }));
    server.on("GET /turn/t1", status(200, message({ status: "queued" })));
    const { result } = await mount();
    await step(() => result.current.retry("t0"), 2000);
    expect(result.current).toMatchObject({ parts, isQueued: true });
    await step(() => stream.send("2", text("Paid")));
    expect(result.current).toMatchObject({ turn: { status: "streaming" }, isQueued: false });
  });

  test("a switch leaves a running turn without stopping it, and a switch back takes it up", async () => {
    const onSettled = vi.fn();
    const { result } = await midReply({ pollMs: 0, onSettled });
    server.on(PATCH, () => branch(other));
    expect(await act(() => result.current.switchBranch("t0"))).toBe(true);
    expect(result.current).toMatchObject({ isStreaming: false, turn: null, error: null });
    expect(stream.dropped).toBe(true);

    server.on(PATCH, () => branch(running));
    server.on("GET /turn/t1", new Stream().send("0", TURN).send("1", text("Hello")));
    await step(() => result.current.switchBranch("t1"));
    expect(result.current).toMatchObject({ isStreaming: true, streamingContent: "Hello" });
    expect(server.to(PATCH).map(({ body }) => body)).toEqual([{ headId: "t0" }, { headId: "t1" }]);
    expect(server.to("POST /turn/t1/stop")).toEqual([]);
    expect(onSettled).not.toHaveBeenCalled();
  });

  test("a switch elsewhere is followed, even to the head from before our own turn", async () => {
    branch(other);
    const onChange = vi.fn();
    const { result } = await midReply({ onChange });
    onChange.mockClear();
    await step(undefined, 2000);
    expect(result.current).toMatchObject({ isStreaming: false, turn: null });
    expect(onChange).toHaveBeenCalledOnce();
  });

  test("a turn that is queued behind ours is no switch, and is searched for once", async () => {
    const { result } = await midReply();
    branch(message({ id: "t2", status: "queued" }), running);
    await step(undefined, 10_000);
    expect(result.current.streamingContent).toBe("Hel");
    expect(stream.dropped).toBe(false);
    expect(server.to("GET /api/conversations/c1/messages")).toHaveLength(2);
  });

  test("switches reach the server in order", async () => {
    server.on(PATCH, badGateway(), () => status(200, {}));
    const { result } = await mount();
    await step(() => ["a", "b"].map((id) => result.current.switchBranch(id)), 1000);
    expect(server.to(PATCH).map(({ body }) => body)).toEqual(
      ["a", "a", "b"].map((headId) => ({ headId })),
    );
  });

  test("a refused switch is reported, and the reply goes on", async () => {
    server.on(PATCH, status(404, { error: "message_not_found" }));
    const { result } = await midReply();
    expect(await act(() => result.current.switchBranch("gone"))).toBe(false);
    expect(result.current).toMatchObject({ isStreaming: true, error: { status: 404 } });
  });

  test("the running turn is found behind pages that large messages made short", async () => {
    const pages = [
      message({ id: "t2", status: "queued" }),
      message({ id: "p", role: "user" }),
      running,
    ];
    server.on("GET /api/conversations/c1/messages", () => {
      const at = Number(new URLSearchParams(server.received.at(-1)?.query).get("cursor"));
      return status(200, { items: [pages[at]], hasMore: true, nextCursor: String(at + 1) });
    });
    server.on("GET /turn/t1", stream.send("0", TURN).send("1", text("Hel")));
    const { result } = await mount();
    expect(result.current).toMatchObject({ turn: { id: "t1" }, streamingContent: "Hel" });
    expect(server.to("GET /api/conversations/c1/messages")).toHaveLength(3);
  });
});

test("a file event adds a part, and events and parts of unknown types do no harm", async () => {
  const file = { type: "file", mediaType: "image/png", url: "/api/files/f", id: "f", size: 3 };
  const { result } = await midReply();
  await step(() => stream.send("2", { type: "novel", delta: "x" }).send("3", file));
  expect(result.current.parts).toEqual([{ type: "text", text: "Hel" }, file]);
  const parts = [{ type: "novel", text: "x" }];
  await step(() => stream.send("4", { type: "snapshot", parts }).send("5", text("lo")));
  expect(result.current).toMatchObject({ parts: [...parts, {}], streamingContent: "lo" });
});
