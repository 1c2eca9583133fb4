import { ChevronLeft, ChevronRight } from "lucide-react";
import { useRef } from "react";
import { IconButton } from "../IconButton.tsx";
import type { Row } from "./useChat.ts";

/** Shows the branch through that message, and keeps the arrows where they are on the screen. */
export type OnSwitch = (messageId: string, arrows: HTMLElement) => Promise<unknown>;

/** The arrows between a message's versions. */
export function Versions({ row, onSwitch }: { row: Row; onSwitch: OnSwitch }) {
  const group = useRef<HTMLDivElement>(null);
  // A press counts from the version that is on its way, so two quick ones move by two.
  const wanted = useRef<{ id: string }>(undefined);
  const ids = row.siblingIds;
  if (!ids) return null;
  const number = ids.indexOf(row.id) + 1;

  async function move(by: number) {
    const id = ids?.[ids.indexOf(wanted.current?.id ?? row.id) + by];
    if (!id || !group.current) return;
    const press = (wanted.current = { id });
    await onSwitch(id, group.current);
    if (wanted.current === press) wanted.current = undefined;
  }

  // At either end an arrow is only marked as disabled, because `disabled` would drop the focus.
  return (
    <div
      ref={group}
      className="versions"
      role="group"
      aria-label={`Versions of this ${row.role === "user" ? "message" : "reply"}`}
    >
      <IconButton
        label="Previous version"
        icon={ChevronLeft}
        aria-disabled={number === 1}
        onClick={() => void move(-1)}
      />
      <span aria-hidden>{`${number} / ${ids.length}`}</span>
      <span className="visually-hidden" aria-live="polite">
        {`Version ${number} of ${ids.length}`}
      </span>
      <IconButton
        label="Next version"
        icon={ChevronRight}
        aria-disabled={number === ids.length}
        onClick={() => void move(1)}
      />
    </div>
  );
}
