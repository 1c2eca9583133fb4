// @vitest-environment happy-dom
import { act, cleanup, renderHook } from "@testing-library/react";
import { afterEach, expect, test, vi } from "vitest";
import { useHistory } from "../src/page/chat/useHistory.ts";
import { api } from "../src/page/login.ts";
import { elapse, message } from "./server.ts";

afterEach(() => {
  cleanup();
  vi.useRealTimers();
});

test("after a long sleep, the links of files on earlier pages are renewed", async () => {
  vi.useFakeTimers();
  const link = () => `/api/files/f?grant=${Math.floor(Date.now() / 1000) + 3600}.signature`;
  let url = link();
  const list = vi.spyOn(api, "listMessages").mockImplementation((_, query) => {
    const file = { type: "file", mediaType: "image/png", id: "f", url } as const;
    return Promise.resolve(
      query?.cursor
        ? { items: [message({ id: "a", parts: [file] })], hasMore: false }
        : { items: [message({ id: "b", parentId: "a" })], hasMore: true, nextCursor: "before b" },
    );
  });
  const { result } = renderHook(() => useHistory("c1"));
  await act(() => elapse());
  await act(async () => result.current.loadEarlier?.());
  await act(() => elapse(60_000));
  expect(list).toHaveBeenCalledTimes(2);

  vi.setSystemTime(Date.now() + 12 * 3600_000);
  url = link();
  await act(() => elapse(60_000));
  expect(result.current.pages).toMatchObject([[{ parts: [{ url }] }], [{ id: "b" }]]);
  expect(list).toHaveBeenCalledTimes(4);
});
