import fc from "fast-check";
import { describe, expect, test } from "vitest";
import vectors from "../../tests/unit/protocol/fold_vectors.json";
import {
  advance,
  fold,
  textOf,
  type Part,
  type Turn,
  type TurnEvent,
} from "../src/client/index.ts";

const foldAll = (events: TurnEvent[], from: Part[] = []) => events.reduce(fold, from);
const call = { id: "a", name: "weather", args: { city: "Oslo" } };

// tests/unit/protocol/test_fold.py holds the Python fold to the same file.
test.for(vectors)("$name", ({ events, parts }) => {
  expect(foldAll(events as TurnEvent[])).toStrictEqual(parts);
});

test("an event of a newer server changes nothing", () => {
  const parts: Part[] = [{ type: "text", text: "a" }];
  expect(fold(parts, { type: "novel" } as unknown as TurnEvent)).toBe(parts);
});

test("a turn waits while an approval is pending", () => {
  let turn: Turn = { id: "t", status: "queued", parts: [] };
  const events: TurnEvent[] = [
    { type: "tool_use", ...call },
    { type: "approval", ...call },
    { type: "approval", ...call },
    { type: "approval", ...call, approved: false },
    { type: "error", sessionId: "c", stopReason: "aborted" },
  ];
  expect(events.map((event) => (turn = advance(turn, event)).status)).toEqual([
    "streaming",
    "waiting",
    "waiting",
    "streaming",
    "stopped",
  ]);
  expect(turn.parts).toMatchObject([{ approval: "denied" }]);
});

describe("for any events", () => {
  const id = fc.constantFrom("a", "b", "c");
  const kind = <Type extends string>(type: Type) => fc.constant(type);
  const delta = fc.string({ unit: "binary", minLength: 1 });
  const tool = { id, name: fc.constant("tool"), args: fc.jsonValue({ maxDepth: 1 }) };
  const anyEvents: fc.Arbitrary<TurnEvent[]> = fc.array(
    fc.oneof(
      fc.record({ type: kind("text"), delta }),
      fc.record({ type: kind("thinking"), delta }),
      fc.record({ type: kind("tool_use"), ...tool }),
      fc.record({ type: kind("tool_result"), id, isError: fc.boolean(), preview: fc.string() }),
      fc.record({
        type: kind("approval"),
        ...tool,
        approved: fc.constantFrom(true, false, undefined),
      }),
      fc.record({ type: kind("data"), name: fc.string(), value: fc.integer() }),
    ),
    { maxLength: 30, size: "max" },
  );

  test("the text is the deltas, each once and in order", () => {
    fc.assert(
      fc.property(anyEvents, (events) => {
        const deltas = events.map((event) => (event.type === "text" ? event.delta : ""));
        expect(textOf(foldAll(events))).toBe(deltas.join(""));
      }),
    );
  });

  test("it does not matter where deltas are cut", () => {
    fc.assert(
      fc.property(anyEvents, (events) => {
        const cut = events.flatMap<TurnEvent>((event) =>
          "delta" in event ? event.delta.split("").map((delta) => ({ ...event, delta })) : event,
        );
        expect(foldAll(cut)).toEqual(foldAll(events));
      }),
    );
  });

  test("a snapshot at any point puts any viewer right", () => {
    fc.assert(
      fc.property(anyEvents, anyEvents, anyEvents, (seen, before, after) => {
        const snapshot: TurnEvent = { type: "snapshot", parts: foldAll(before) };
        expect(foldAll([...seen, snapshot, ...after])).toEqual(foldAll([...before, ...after]));
      }),
    );
  });

  test("an event replaces at most one part and alters none", () => {
    fc.assert(
      fc.property(anyEvents, (events) => {
        events.reduce<Part[]>((parts, event) => {
          Object.freeze(parts).forEach((part) => Object.freeze(part));
          const next = fold(parts, event);
          expect(next.filter((part, n) => part !== parts[n]).length).toBeLessThanOrEqual(1);
          expect(next.length).toBeGreaterThanOrEqual(parts.length);
          return next;
        }, []);
      }),
    );
  });
});
