// Resumable chat routes on the AI SDK: one process, no queue and no login. Each stores the prompt
// before it starts and the reply when it ends, and resumable-stream keeps the stream for Redis.
import { randomUUID } from "node:crypto";
import http from "node:http";
import { json } from "node:stream/consumers";
import { parseArgs } from "node:util";

import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { convertToModelMessages, jsonSchema, stepCountIs, streamText, tool } from "ai";
import pg from "pg";
import { createResumableStreamContext } from "resumable-stream";

const { port } = parseArgs({ options: { port: { type: "string" } } }).values;
const provider = createOpenAICompatible({ name: "bench", baseURL: process.env.OPENAI_BASE_URL });
const model = provider.chatModel("scripted");
const resumable = createResumableStreamContext({ waitUntil: null }); // reads REDIS_URL
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });

function store(chatId, role, content) {
  return pool.query("INSERT INTO messages VALUES ($1, $2, $3)", [chatId, role, content]);
}

async function startChat({ prompt }) {
  const chatId = randomUUID();
  await store(chatId, "user", prompt);
  return [chatId, streamText({ model, prompt })];
}

// The same instructions and tool as in agents/working_day.py.
const SENTENCE = "Text that a search has found. ";
const system = "Be brief, and cite a source. ".repeat(62);
const lookup = tool({
  description: "Text of the given length.",
  inputSchema: jsonSchema({ type: "object", properties: { size: { type: "integer" } } }),
  execute: async ({ size }) => SENTENCE.repeat(size / SENTENCE.length),
});

async function continueChat({ id, message }) {
  await store(id, "user", JSON.stringify(message));
  const stored = await pool.query("SELECT content FROM messages WHERE chat_id = $1 ORDER BY n", [id]);
  const messages = await convertToModelMessages(stored.rows.map((row) => JSON.parse(row.content)));
  return [id, streamText({ model, system, messages, tools: { lookup }, stopWhen: stepCountIs(10) })];
}

async function answer(request, response) {
  const route = request.url === "/api/chat" ? continueChat : startChat;
  const [chatId, result] = await route(await json(request));
  result.pipeUIMessageStreamToResponse(response, {
    consumeSseStream: (sse) => resumable.createNewResumableStream(randomUUID(), () => sse.stream),
    onFinish: (end) => store(chatId, "assistant", JSON.stringify(end.responseMessage)),
  });
}

await pool.query(`CREATE TABLE IF NOT EXISTS messages
  (chat_id uuid, role text, content text, n bigserial, PRIMARY KEY (chat_id, n))`);
http.createServer(answer).listen({ port: Number(port), host: "127.0.0.1", backlog: 4096 });
