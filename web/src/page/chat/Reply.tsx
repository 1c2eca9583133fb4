import { CircleAlert, CircleStop, Clock, RefreshCw, Scissors, StepForward } from "lucide-react";
import { memo } from "react";
import { awaitsApproval, isFinished, textOf } from "../../client/index.ts";
import { CopyButton } from "../CopyButton.tsx";
import { IconButton } from "../IconButton.tsx";
import { useSettled, type OnApproval } from "./Approval.tsx";
import { PartView } from "./parts.tsx";
import type { Row } from "./useChat.ts";
import { Versions, type OnSwitch } from "./Versions.tsx";

/** The two ways to a new version of a reply. */
export interface Again {
  /** From the start. A reply with no message before it has nothing to start from. */
  regenerate?: () => void;
  /** From its last finished step. */
  retry: () => void;
}

interface Props {
  row: Row;
  queued: boolean;
  /** The conversation has other branches. Its turns run one at a time, whichever they are on. */
  branched: boolean;
  again?: Again;
  onApproval?: OnApproval;
  onSwitch: OnSwitch;
}

export const Reply = memo(function Reply({
  row,
  queued,
  branched,
  again,
  onApproval,
  onSwitch,
}: Props) {
  const { parts, status, agentId, usage } = row;
  const finished = isFinished(status);
  const broken = status === "failed" || status === "interrupted";
  const text = finished ? textOf(parts) : "";
  const answerable = useSettled(row.id, onApproval ? parts.filter(awaitsApproval) : []);

  return (
    <article
      className="reply"
      aria-label={`Reply from ${agentId ?? "the assistant"}`}
      aria-busy={!finished}
      data-status={status}
    >
      {parts.map((part, n) => (
        <PartView
          key={n}
          part={part}
          running={!finished}
          growing={!finished && n === parts.length - 1}
          onApproval={answerable ? onApproval : undefined}
        />
      ))}
      {broken && (
        <div className="notice danger">
          <CircleAlert />
          <p>
            <strong>
              {status === "failed" ? "This reply failed." : "This reply was interrupted."}
            </strong>{" "}
            {row.errorMessage ??
              (status === "interrupted" && "The server stopped before it was done.")}
          </p>
          {again && (
            <button
              className="button small"
              title="Go on from the last finished step"
              onClick={again.retry}
            >
              <StepForward /> Retry
            </button>
          )}
        </div>
      )}
      {/* Progress and actions share one line of one height, so nothing moves when a reply ends. */}
      <div className="reply-foot">
        <Versions row={row} onSwitch={onSwitch} />
        <State row={row} queued={queued} branched={branched} />
        {finished && (
          <div className="actions">
            {text && <CopyButton label="Copy reply" text={text} />}
            {again?.regenerate && (
              <IconButton label="Regenerate" icon={RefreshCw} onClick={again.regenerate} />
            )}
            <small>
              {[agentId, usage?.total && `${usage.total.toLocaleString()} tokens`]
                .filter(Boolean)
                .join(" · ")}
            </small>
          </div>
        )}
      </div>
    </article>
  );
});

function State({
  row: { status, stopReason, parts },
  queued,
  branched,
}: Pick<Props, "row" | "queued" | "branched">) {
  if (queued) {
    return (
      <p className="outcome">
        <Clock /> Queued. It will start as soon as a worker is free
        {branched && " and the replies on other branches have ended"}.
      </p>
    );
  }
  if (status === "waiting") return <p className="outcome">Waiting for your approval</p>;
  if (!isFinished(status)) {
    return (
      <p className="dots" role="img" aria-label="Writing">
        <i />
        <i />
        <i />
      </p>
    );
  }
  if (status === "stopped") {
    return (
      <p className="outcome">
        <CircleStop /> Stopped
      </p>
    );
  }
  if (stopReason === "max_tokens") {
    return (
      <p className="outcome">
        <Scissors /> Cut off at the length limit
      </p>
    );
  }
  return (
    status === "complete" && parts.length === 0 && <p className="outcome">The reply was empty.</p>
  );
}
