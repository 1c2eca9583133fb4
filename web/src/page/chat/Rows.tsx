import { memo } from "react";
import { isFinished } from "../../client/index.ts";
import { Section } from "../Section.tsx";
import type { OnApproval } from "./Approval.tsx";
import { placeOf } from "./history.ts";
import { Prompt, type OnEdit } from "./Prompt.tsx";
import { Reply, type Again } from "./Reply.tsx";
import { UNSENT_PROMPT, type Row } from "./useChat.ts";
import type { OnSwitch } from "./Versions.tsx";

interface Props {
  rows: Row[];
  isLast: boolean;
  /** The turn that is being followed, on whichever page. */
  liveId?: string;
  liveIsQueued: boolean;
  branched: boolean;
  /** For the branch's last message, while nothing is running. */
  again?: Again;
  onEdit: OnEdit;
  onSwitch: OnSwitch;
  onApproval: OnApproval;
}

/**
 * One page of the transcript. A row's key is its place and not its id, so another version of a
 * message takes over its elements, and the arrow that was pressed keeps the focus.
 */
export const Rows = memo(function Rows(props: Props) {
  const { rows, isLast, liveId, liveIsQueued, branched, again, onEdit, onSwitch, onApproval } =
    props;
  return (
    <Section skippable={!isLast}>
      {rows.map((row, n) =>
        row.role === "user" ? (
          <Prompt
            key={placeOf(row)}
            row={row}
            onEdit={row.id === UNSENT_PROMPT ? undefined : onEdit}
            onSwitch={onSwitch}
          />
        ) : (
          // Not `placeOf`: a reply is drawn before its prompt's id is known.
          <Reply
            key={n}
            row={row}
            queued={row.id === liveId ? liveIsQueued : !!liveId && row.status === "queued"}
            branched={branched}
            again={n === rows.length - 1 ? again : undefined}
            onApproval={row.id === liveId && !isFinished(row.status) ? onApproval : undefined}
            onSwitch={onSwitch}
          />
        ),
      )}
    </Section>
  );
});
