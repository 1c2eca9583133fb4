/**
 * The page's copy of a conversation's current branch. Messages join it only where one's `parentId`
 * is the other's id, so it never mixes two branches, however the branch changes between reads.
 */
import { startsInQueue } from "../../client/branch.ts";
import { isFinished, type Message, type Page } from "../../client/index.ts";

/** The loaded end of a branch, oldest first, in pages that are drawn one by one. */
export interface History {
  pages: Message[][];
  /** The cursor of the messages before them, if there are any. */
  earlier?: string;
}

export const PAGE = 40;

/** A branch from its end backwards, as far as it was read. */
export type End = Page<Message>;

/** Both as one, or undefined if the branch changed between the two reads. */
export function joined(end: End, before: Page<Message>): End | undefined {
  if (end.items.at(-1)?.parentId !== before.items[0]?.id) return undefined;
  return { ...before, items: [...end.items, ...before.items] };
}

/** Whether `withNewest` would keep every place of the history and leave no running turn stale. */
export function reaches(history: History | undefined, end: End): boolean {
  if (!end.hasMore) return true;
  const held = history?.pages.flat() ?? [];
  if (held.length === 0) return !startsInQueue(end.items);
  const kept = keptOf(held, end);
  return kept.length > 0 ? kept.every(({ status }) => isFinished(status)) : covers(history, end);
}

/** Whether the end goes back as far as the history does, so that none of that would be kept. */
export function covers(history: History | undefined, { items }: End): boolean {
  const first = placeOf(history?.pages[0]?.[0]);
  return items.some((message) => placeOf(message) === first);
}

/** The held messages that come before the end. There are none if the two do not meet. */
function keptOf(held: Message[], { items }: End): Message[] {
  const parentId = items.at(-1)?.parentId;
  return held.slice(0, held.findIndex(({ id }) => id === parentId) + 1);
}

/**
 * Replaces the end of the history, whatever was added, edited, removed or switched. Unchanged pages
 * and messages keep their identity, so that they are not drawn again.
 */
export function withNewest(history: History | undefined, end: End): History {
  const pages = history?.pages ?? [];
  const held = pages.flat();
  const byId = new Map(held.map((message) => [message.id, message]));
  const newest = end.items.toReversed().map((message) => {
    const old = byId.get(message.id);
    return old && JSON.stringify(old) === JSON.stringify(message) ? old : message;
  });
  const kept = keptOf(held, end);
  return {
    pages: paged([...kept, ...newest], pages),
    earlier: kept.length > 0 ? history?.earlier : end.nextCursor,
  };
}

/** Adds the page that was read before the history, unless the history has moved on since. */
export function withEarlier(history: History, page: Page<Message>): History {
  const parentId = history.pages[0]?.[0]?.parentId;
  if (!parentId || parentId !== page.items[0]?.id) return history;
  return { pages: [page.items.toReversed(), ...history.pages], earlier: page.nextCursor };
}

/** A message's place on a branch. All its versions have the same one. */
export function placeOf(message: Pick<Message, "parentId"> | undefined): string {
  return message?.parentId ?? "first";
}

/**
 * Cuts where the old pages were cut, because a message that moves to another page loses its
 * elements, and the focus with them. A long run of new messages is cut too.
 */
function paged(messages: Message[], old: Message[][]): Message[][] {
  const oldPages = new Map(old.map((page) => [placeOf(page[0]), page]));
  const oldPlaces = new Set(old.flat().map(placeOf));
  const pages: Message[][] = [];
  let added = 0;
  for (const message of messages) {
    const isNew = !oldPlaces.has(placeOf(message));
    if (pages.length === 0 || oldPages.has(placeOf(message)) || (isNew && added === PAGE)) {
      pages.push([]);
      added = 0;
    }
    pages.at(-1)?.push(message);
    if (isNew) added++;
  }
  return pages.map((page) => {
    const before = oldPages.get(placeOf(page[0]));
    const same = before?.length === page.length && page.every((one, n) => one === before[n]);
    return same ? before : page;
  });
}
