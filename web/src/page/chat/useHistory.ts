import { startTransition, useCallback, useEffect, useRef, useState } from "react";
import { asError } from "../../client/errors.ts";
import { isHidden } from "../../client/waiting.ts";
import { api } from "../login.ts";
import {
  covers,
  joined,
  PAGE,
  reaches,
  withEarlier,
  withNewest,
  type End,
  type History,
} from "./history.ts";
import { renewalTime } from "./links.ts";

const RETRY_MS = 3000;
/** How far back a change from elsewhere is traced, before the history starts afresh at the end. */
const TRACED_MESSAGES = 3 * PAGE;
const READ_TRIES = 3;
/** The clock is looked at this often, because a long timer stands still while a device sleeps. */
const CHECK_LINKS_MS = 10_000;

/** The stored messages of a conversation's current branch. */
export function useHistory(conversationId: string) {
  const [history, setHistory] = useState<History>();
  const [error, setError] = useState<Error>();
  // Reads decide by the latest history, which React may not have drawn yet.
  const latest = useRef<History>(undefined);
  const reads = useRef({ begun: 0, shown: 0, keepingPlace: 0 });

  /** Reads the branch from its end until that is enough. Resolves with whether it was shown. */
  const read = useCallback(
    async (isEnough: (end: End) => boolean) => {
      const number = ++reads.current.begun;
      // An answer that was overtaken would turn a finished reply back into a running one.
      const isOvertaken = () => number < reads.current.shown;
      try {
        const end = await readEnd(conversationId, (end) => isOvertaken() || isEnough(end));
        if (isOvertaken()) return false;
        reads.current.shown = number;
        setHistory((latest.current = withNewest(latest.current, end)));
        setError(undefined);
        return true;
      } catch (cause) {
        if (!isOvertaken()) setError(asError(cause));
        return false;
      }
    },
    [conversationId],
  );

  const refresh = useCallback(async () => {
    await read((end) => {
      const isFar = end.items.length >= TRACED_MESSAGES && reads.current.keepingPlace === 0;
      return isFar || reaches(latest.current, end);
    });
  }, [read]);

  /** While the work runs, a new branch is read all the way back to where it leaves the old one. */
  const keepingPlace = useCallback(async <Result>(work: () => Promise<Result>) => {
    reads.current.keepingPlace++;
    try {
      return await work();
    } finally {
      reads.current.keepingPlace--;
    }
  }, []);

  useEffect(() => void refresh(), [refresh]);
  useEffect(() => {
    if (!error) return;
    const timer = setTimeout(() => void refresh(), RETRY_MS);
    return () => clearTimeout(timer);
  }, [error, refresh]);

  useEffect(() => {
    let renewedAt = Date.now();
    async function renewLinks() {
      const held = latest.current?.pages.flat() ?? [];
      if (isHidden() || Date.now() < renewalTime(held, renewedAt)) return;
      const before = renewedAt;
      renewedAt = Date.now();
      const most = held.length + TRACED_MESSAGES;
      const renewed = await read((end) => covers(latest.current, end) || end.items.length >= most);
      if (!renewed) renewedAt = before;
    }
    const timer = setInterval(() => void renewLinks(), CHECK_LINKS_MS);
    return () => clearInterval(timer);
  }, [read]);

  const requested = useRef<string>(undefined);
  const loadEarlier = useCallback(async () => {
    const cursor = latest.current?.earlier;
    if (!cursor || requested.current === cursor) return;
    requested.current = cursor;
    try {
      const page = await api.listMessages(conversationId, { cursor, limit: PAGE });
      const longer = latest.current && withEarlier(latest.current, page);
      // The page does not fit if the branch has changed since the cursor was given.
      if (longer === latest.current) await refresh();
      else startTransition(() => setHistory((latest.current = longer)));
    } catch (cause) {
      setError(asError(cause));
    } finally {
      requested.current = undefined;
    }
  }, [conversationId, refresh]);

  return {
    pages: history?.pages,
    error,
    refresh,
    keepingPlace,
    loadEarlier: history?.earlier ? loadEarlier : undefined,
  };
}

/** Reads the current branch backwards, and starts again if another becomes current meanwhile. */
async function readEnd(conversationId: string, isEnough: (end: End) => boolean): Promise<End> {
  const list = (cursor?: string) => api.listMessages(conversationId, { cursor, limit: PAGE });
  for (let tries = 0; tries < READ_TRIES; tries++) {
    let end: End | undefined = await list();
    while (end?.nextCursor && !isEnough(end)) end = joined(end, await list(end.nextCursor));
    if (end) return end;
  }
  throw new Error("The conversation kept changing while it was being read.");
}
