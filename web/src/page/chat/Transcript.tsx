import { ArrowDown } from "lucide-react";
import {
  useEffect,
  useImperativeHandle,
  useLayoutEffect,
  useRef,
  useState,
  type ReactNode,
  type Ref,
} from "react";
import { IconButton } from "../IconButton.tsx";

export interface TranscriptHandle {
  toEnd(): void;
  /** Keeps an element where it is on the screen while the work changes the messages around it. */
  pin(element: HTMLElement, work: Promise<unknown>): Promise<void>;
}

interface Props {
  ref: Ref<TranscriptHandle>;
  /** Changes when earlier messages have been put in front. */
  firstId?: string;
  /** Changes when the branch gets another end. */
  lastId?: string;
  loadEarlier?: () => Promise<void>;
  children: ReactNode;
}

const AT_END_PX = 24;
const LOAD_AHEAD_PX = 2000;

/** Scrolls with a growing reply until the reader scrolls up, and then holds their place. */
export function Transcript({ ref, firstId, lastId, loadEarlier, children }: Props) {
  const viewport = useRef<HTMLDivElement>(null);
  const content = useRef<HTMLDivElement>(null);
  const following = useRef(true);
  const lastTop = useRef(0);
  const first = useRef<{ section: HTMLElement; top: number }>(undefined);
  const [away, setAway] = useState(false);

  const pinned = useRef<{ element: HTMLElement; top: number }>(undefined);
  const [pins, setPins] = useState(0);

  function toEnd() {
    pinned.current = undefined;
    content.current?.style.removeProperty("min-height");
    following.current = true;
    setAway(false);
    viewport.current?.scrollTo({ top: viewport.current.scrollHeight });
  }

  async function pin(element: HTMLElement, work: Promise<unknown>) {
    following.current = false;
    pinned.current = { element, top: element.getBoundingClientRect().top };
    setPins((count) => count + 1);
    await work.finally(() => setPins((count) => count - 1));
  }
  useImperativeHandle(ref, () => ({ toEnd, pin }));

  useEffect(() => {
    const view = viewport.current;
    if (!view || !content.current) return;
    const observer = new ResizeObserver(() => {
      if (!following.current) return;
      view.scrollTop = view.scrollHeight;
      lastTop.current = view.scrollTop;
    });
    observer.observe(view);
    observer.observe(content.current);
    return () => observer.disconnect();
  }, []);

  // The browser's scroll anchoring does nothing at the very top, and Safari has none. So it is
  // switched off for the frame in which earlier messages arrive, and the place is kept by hand.
  useLayoutEffect(() => {
    const view = viewport.current;
    if (!view) return;
    view.style.overflowAnchor = "none";
    const before = first.current;
    if (following.current) view.scrollTop = view.scrollHeight;
    else if (before?.section.isConnected) view.scrollTop += before.section.offsetTop - before.top;
    lastTop.current = view.scrollTop;
    const section = view.querySelector<HTMLElement>(".section");
    first.current = section ? { section, top: section.offsetTop } : undefined;
    const frame = requestAnimationFrame(() => (view.style.overflowAnchor = ""));
    return () => cancelAnimationFrame(frame);
  }, [firstId]);

  useLayoutEffect(() => {
    if (!pinned.current) content.current?.style.removeProperty("min-height");
  }, [lastId]);

  useLayoutEffect(() => {
    const view = viewport.current;
    if (!view || !content.current || !pinned.current) return;
    const { element, top } = pinned.current;
    if (element.isConnected) {
      const moved = element.getBoundingClientRect().top - top;
      const wanted = Math.max(0, view.scrollTop + moved);
      // A shorter branch gets blank space below it, or the view could not stay this far down. A
      // view at the very top gets none, so a chat that fits on the screen is never scrolled.
      const blankTo = view.scrollTop > 0 ? wanted + view.clientHeight : 0;
      content.current.style.minHeight = `${blankTo}px`;
      view.scrollTop = wanted;
      lastTop.current = view.scrollTop;
    }
    if (pins > 0) return;
    pinned.current = undefined;
    following.current = view.scrollHeight - view.scrollTop - view.clientHeight < AT_END_PX;
    setAway(!following.current);
  }, [pins, children]);

  function onScroll() {
    if (!viewport.current) return;
    const { scrollTop, scrollHeight, clientHeight } = viewport.current;
    const fromEnd = scrollHeight - scrollTop - clientHeight;
    // A reader who scrolls during a switch takes the pinned element along.
    if (pinned.current) pinned.current.top = pinned.current.element.getBoundingClientRect().top;
    // Content that shrinks also moves the view up, but leaves it at the very end.
    else if (scrollTop < lastTop.current && fromEnd > 1) following.current = false;
    else if (fromEnd < AT_END_PX) following.current = true;
    lastTop.current = scrollTop;
    if (pinned.current) return;
    setAway(!following.current);
    if (!following.current && scrollTop < LOAD_AHEAD_PX) void loadEarlier?.();
  }

  return (
    <div className="transcript-area">
      <div
        ref={viewport}
        className="transcript"
        role="region"
        aria-label="Messages"
        tabIndex={0}
        onScroll={onScroll}
        // The wheel says what the reader wants before the next token can pull the view back.
        onWheel={({ deltaY, currentTarget }) => {
          if (deltaY < 0 && currentTarget.scrollTop > 0) following.current = false;
        }}
      >
        <div ref={content} className="rows">
          {loadEarlier && (
            <button className="button quiet earlier" onClick={() => void loadEarlier()}>
              Show earlier messages
            </button>
          )}
          {children}
        </div>
      </div>
      {away && (
        <IconButton
          className="to-end"
          label="Jump to the latest"
          icon={ArrowDown}
          onClick={toEnd}
        />
      )}
    </div>
  );
}
