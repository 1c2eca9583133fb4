/** A stored file's link expires, and a page can stay open for longer. */
import type { Message, Part } from "../../client/index.ts";

/** For a link that seems to have expired as it came, which means that this device's clock is wrong. */
const BLIND_RENEWAL_MS = 600_000;

/** When to read the messages again: half-way from their last reading to the first link's expiry. */
export function renewalTime(messages: Message[], readAt: number): number {
  const first = messages
    .flatMap(({ parts }) => parts)
    .reduce((time, part) => Math.min(time, expiryOf(part)), Infinity);
  return first > readAt ? (readAt + first) / 2 : readAt + BLIND_RENEWAL_MS;
}

function expiryOf(part: Part): number {
  const seconds = part.type === "file" && part.id && /[?&]grant=(\d+)\./.exec(part.url)?.[1];
  return seconds ? Number(seconds) * 1000 : Infinity;
}

/** A stream gives each link once, so a long turn takes its files from its stored message. */
export function withLinksOf(stored: Part[], streamed: Part[]): Part[] {
  return streamed.map((part, n) => {
    const other = stored[n];
    return part.type === "file" && other?.type === "file" && part.id && part.id === other.id
      ? other
      : part;
  });
}
