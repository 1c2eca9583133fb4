import { ShieldQuestion } from "lucide-react";
import { useEffect, useState } from "react";
import { exactName, type Part, type ToolPart } from "../../client/index.ts";
import { Field, Json } from "./Field.tsx";

export type OnApproval = (callId: string, approved: boolean) => Promise<void>;

/** Longer than the gap in a double-click, and shorter than it takes to read a question. */
const SETTLE_MS = 700;

/**
 * Whether a reply's open questions have stood still long enough to be answered. When one comes or
 * goes, another's buttons can move under a click or a tap that was not meant for them.
 */
export function useSettled(turnId: string, questions: Part[]): boolean {
  const asked = questions.length > 0 ? JSON.stringify([turnId, questions]) : undefined;
  const [settled, setSettled] = useState<string>();
  useEffect(() => {
    if (!asked) return;
    const timer = setTimeout(setSettled, SETTLE_MS, asked);
    return () => {
      clearTimeout(timer);
      setSettled(undefined);
    };
  }, [asked]);
  return asked !== undefined && settled === asked;
}

export function Approval({ call, onApproval }: { call: ToolPart; onApproval?: OnApproval }) {
  const [answering, setAnswering] = useState(false);
  const answer = (approved: boolean) => () => {
    setAnswering(true);
    void onApproval?.(call.id, approved).finally(() => setAnswering(false));
  };
  const disabled = answering || !onApproval;
  const name = exactName(call.name);
  return (
    <div className="card approval" role="group" aria-label={`Approval for ${name}`}>
      <p>
        <ShieldQuestion />
        <span>
          Allow <b>{name}</b> to run?
        </span>
      </p>
      <Field name="Arguments">
        <Json value={call.args} />
      </Field>
      <div className="buttons">
        <button className="button small" disabled={disabled} onClick={answer(false)}>
          Deny
        </button>
        <button className="button small primary" disabled={disabled} onClick={answer(true)}>
          Approve
        </button>
      </div>
    </div>
  );
}
