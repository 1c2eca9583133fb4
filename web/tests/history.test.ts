import fc from "fast-check";
import { expect, test } from "vitest";
import type { Message, Page } from "../src/client/index.ts";
import {
  joined,
  PAGE,
  reaches,
  withEarlier,
  withNewest,
  type History,
} from "../src/page/chat/history.ts";
import { message } from "./server.ts";

/** One letter a message, oldest first. The letter before a bar is the parent, which is left out. */
function page(letters: string, fields: Record<string, Partial<Message>> = {}): Page<Message> {
  const ids = letters.replace("|", "").split("");
  const chain = ids.map((id, n) => message({ id, parentId: ids[n - 1], ...fields[id] }));
  const hasMore = letters.includes("|");
  return {
    items: chain.slice(hasMore ? 1 : 0).toReversed(),
    hasMore,
    nextCursor: hasMore ? `before ${letters.charAt(2)}` : undefined,
  };
}
const summary = ({ pages, earlier }: History) => [
  pages.map((messages) => messages.map(({ id }) => id).join("")).join(" "),
  earlier,
];
const held = withNewest(undefined, page("b|cdef"));

test("new messages join the end, and the others keep their identity", () => {
  const next = withNewest(held, page("d|efgh"));
  expect(summary(next)).toEqual(["cdefgh", "before c"]);
  expect(next.pages[0]?.[3]).toBe(held.pages[0]?.[3]);
});

test("another branch replaces what follows the fork", () => {
  expect(summary(withNewest(held, page("d|xy")))).toEqual(["cdxy", "before c"]);
});

test("an end that does not meet the history replaces it, leaving no gap", () => {
  expect(reaches(held, page("v|wxyz"))).toBe(false);
  expect(summary(withNewest(held, page("v|wxyz")))).toEqual(["wxyz", "before w"]);
});

test("another version of the first loaded message is far enough to read", () => {
  expect(reaches(held, page("b|xy"))).toBe(true);
});

test("a short page is not enough while it leaves out a turn that was running", () => {
  const running = withNewest(undefined, page("abcd", { b: { status: "streaming" } }));
  expect(reaches(running, page("b|cd"))).toBe(false);
  expect(reaches(running, page("a|bcd"))).toBe(true);
  expect(reaches(undefined, page("c|d", { d: { status: "queued" } }))).toBe(false);
  expect(reaches(undefined, page("c|d"))).toBe(true);
});

test("an earlier page is added once, and only if it is of the same branch", () => {
  const once = withEarlier(held, page("ab"));
  expect(summary(once)).toEqual(["ab cdef", undefined]);
  expect(withEarlier(once, page("ab"))).toBe(once);
  expect(withEarlier(held, page("ax"))).toBe(held);
});

test("a switch leaves each place on its page, and untouched pages as they are", () => {
  const longer = withEarlier(held, page("z|ab"));
  expect(summary(withNewest(longer, page("a|xy")))).toEqual(["axy", "before a"]);
  expect(summary(withNewest(longer, page("z|abxy")))).toEqual(["ab xy", "before a"]);
  expect(withNewest(longer, page("e|fg")).pages[0]).toBe(longer.pages[0]);
});

test("a long branch is cut into pages", () => {
  const ids = Array.from({ length: 2 * PAGE + 1 }, (_, n) => String.fromCodePoint(0x4e00 + n));
  const { pages } = withNewest(undefined, page(ids.join("")));
  expect(pages.map(({ length }) => length)).toEqual([PAGE, PAGE, 1]);
});

test("whenever the branch changes, and however short the pages, the history is one branch", () => {
  const read = fc.record({ head: fc.nat(), size: fc.integer({ min: 1, max: 4 }) });
  const step = fc.record({
    earlier: fc.boolean(),
    reads: fc.array(read, { minLength: 1, maxLength: 3 }),
  });
  const property = fc.property(
    fc.array(fc.nat(2), { minLength: 1, maxLength: 20 }),
    fc.array(step),
    (skips, steps) => {
      // A message's id is its position. Its parent is one of the three before it.
      const list = ({ head, size }: { head: number; size: number }, cursor = "Infinity") => {
        const items: Message[] = [];
        for (let at = head % skips.length; at >= 0;) {
          const parent = at - 1 - (skips[at] ?? 0);
          const parentId = parent < 0 ? undefined : String(parent);
          if (at < Number(cursor)) items.push(message({ id: String(at), parentId }));
          at = parent;
        }
        const hasMore = items.length > size;
        const nextCursor = hasMore ? items[size - 1]?.id : undefined;
        return { items: items.slice(0, size), hasMore, nextCursor };
      };
      let history: History | undefined;
      for (const { earlier, reads } of steps) {
        const [first = { head: 0, size: 1 }, ...more] = reads;
        if (earlier && history?.earlier) {
          history = withEarlier(history, list(first, history.earlier));
        } else {
          let end: Page<Message> | undefined = list(first);
          for (const one of more) if (end?.nextCursor) end = joined(end, list(one, end.nextCursor));
          if (!end) continue;
          history = withNewest(history, end);
          expect(history.pages.flat().at(-1)?.id).toBe(String(first.head % skips.length));
        }
        const messages = history.pages.flat();
        const parents = messages.slice(1).map(({ parentId }) => parentId);
        expect(parents).toEqual(messages.slice(0, -1).map(({ id }) => id));
        expect(history.earlier).toBe(messages[0]?.parentId && messages[0].id);
      }
    },
  );
  fc.assert(property, { seed: 1, numRuns: 500 });
});
