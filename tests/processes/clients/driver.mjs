// Holds the JavaScript clients for the Python tests: POST /NAME/METHOD with a list of arguments.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { WorkflowChatTransport } from "@ai-sdk/workflow/client";
import * as ai7 from "ai";
import * as ai6 from "ai6";
import OpenAI from "openai";

/** A load balancer in small: the first replica that takes the connection gets the request. */
function balanced(urls, key, seen) {
  return async (url, init = {}) => {
    const headers = new Headers(init.headers);
    headers.set("authorization", `Bearer ${key}`);
    for (const base of urls) {
      try {
        const response = await fetch(String(url).replace(urls[0], base), { ...init, headers });
        seen(response);
        return response;
      } catch (error) {
        if (base === urls.at(-1)) throw error;
      }
    }
  };
}

class AiSdk {
  constructor(kind, urls, key, id) {
    this.ai = kind === "ai6" ? ai6 : ai7;
    this.api = `${urls[0]}/api/chat`;
    this.fetch = balanced(urls, key, (r) => (this.turnId = r.headers.get("x-turn-id") ?? this.turnId));
    const options = { api: this.api, fetch: this.fetch };
    this.transport =
      kind === "workflow"
        ? Object.assign(
            new WorkflowChatTransport({
              ...options,
              prepareSendMessagesRequest: ({ id, messages, trigger, messageId, body }) => ({
                body: { ...body, id, message: messages.at(-1), trigger, messageId },
              }),
            }),
            { resumeStreamIsReplay: true },
          )
        : new this.ai.DefaultChatTransport(options);
    this.open(id);
  }

  open(id, messages = []) {
    const state = {
      status: "ready",
      messages,
      pushMessage: (message) => (state.messages = [...state.messages, state.snapshot(message)]),
      popMessage: () => (state.messages = state.messages.slice(0, -1)),
      replaceMessage: (at, message) => (state.messages = state.messages.with(at, state.snapshot(message))),
      snapshot: (value) => structuredClone(value),
    };
    this.toolsToRun = [];
    this.chat = new (class extends this.ai.AbstractChat {})({
      id,
      state,
      transport: this.transport,
      sendAutomaticallyWhen: this.ai.lastAssistantMessageIsCompleteWithApprovalResponses,
      onToolCall: ({ toolCall }) => this.toolsToRun.push(toolCall),
    });
  }

  send(text, more = {}, options = {}) {
    this.running = this.chat.sendMessage({ text, ...more }, options);
  }
  regenerate(options = {}) {
    this.running = this.chat.regenerate(options);
  }
  resume() {
    this.running = this.chat.resumeStream();
  }
  follow(id) {
    this.open(id);
    this.resume();
  }
  approve(id, approved) {
    return this.chat.addToolApprovalResponse({ id, approved });
  }
  disconnect() {
    return this.chat.stop();
  }
  async stop() {
    await this.fetch(`${this.api}/${this.chat.id}/stop`, { method: "POST" });
  }
  async reload() {
    const { items } = await (await this.fetch(`${this.api}/${this.chat.id}/messages`)).json();
    this.open(this.chat.id, await this.ai.validateUIMessages({ messages: items }));
  }
  now() {
    const { messages, status, error } = this.chat;
    return { messages, status, error: error?.message, turnId: this.turnId, toolsToRun: this.toolsToRun };
  }
  async settled() {
    await this.running;
    return this.now();
  }
}

class Responses {
  constructor(_, urls, key) {
    this.client = new OpenAI({ baseURL: `${urls[0]}/v1`, apiKey: key, fetch: balanced(urls, key, () => {}) });
  }
  #read(params) {
    this.error = undefined;
    const stream = this.client.responses.stream(params);
    stream.on("event", (event) => this.events.push(event));
    this.running = stream.finalResponse().catch((error) => void (this.error = error.message));
  }
  send(input) {
    this.events = [];
    this.#read({ input });
  }
  follow(id) {
    this.events = [];
    this.#read({ response_id: id });
  }
  resume() {
    const starting_after = this.events.at(-1).sequence_number;
    this.#read({ response_id: this.events[0].response.id, starting_after });
  }
  stop() {
    return this.client.responses.cancel(this.events[0].response.id);
  }
  call(method, ...args) {
    return this.client.responses[method](...args).catch(({ status, code, param }) => ({ status, code, param }));
  }
  now() {
    return { events: this.events, error: this.error };
  }
  async settled() {
    return { response: await this.running, ...this.now() };
  }
}

const clients = new Map();
createServer(async (request, response) => {
  const [, name, method] = request.url.split("/");
  try {
    const args = await json(request);
    if (method === "new") clients.set(name, new (args[0] === "openai-js" ? Responses : AiSdk)(...args));
    response.end(JSON.stringify((method === "new" ? null : await clients.get(name)[method](...args)) ?? null));
  } catch (error) {
    response.writeHead(500).end(error.stack);
  }
}).listen(Number(process.argv[2]), "127.0.0.1");
