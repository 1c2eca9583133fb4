import { Braces, Check, ChevronRight, Lightbulb, LoaderCircle, Wrench, X } from "lucide-react";
import { memo, useState, type ReactNode } from "react";
import { awaitsApproval, type Part, type ToolPart } from "../../client/index.ts";
import { Markdown } from "../markdown/Markdown.tsx";
import { Approval, type OnApproval } from "./Approval.tsx";
import { Field, Json } from "./Field.tsx";
import { FileView } from "./FileView.tsx";

interface Props {
  part: Part;
  /** The turn has not ended. */
  running: boolean;
  /** More of this very part may arrive. */
  growing: boolean;
  onApproval?: OnApproval;
}

export const PartView = memo(function PartView({ part, running, growing, onApproval }: Props) {
  switch (part.type) {
    case "text":
      return <Markdown text={part.text} growing={growing} />;
    case "thinking":
      return (
        <Fold
          className="thinking"
          summary={
            <>
              <Lightbulb /> {growing ? "Thinking…" : "Thought process"}
            </>
          }
        >
          <Markdown text={part.text} growing={growing} />
        </Fold>
      );
    case "tool":
      if (running && awaitsApproval(part)) {
        return <Approval key={part.id} call={part} onApproval={onApproval} />;
      }
      return <ToolCard call={part} running={running} />;
    case "data":
      return (
        <Fold
          className="card"
          summary={
            <>
              <Braces /> <b>{part.name}</b> <span className="gist">{gist(part.value)}</span>
            </>
          }
        >
          <Field name="Value">
            {typeof part.value === "string" ? part.value : <Json value={part.value} />}
          </Field>
        </Fold>
      );
    case "file":
      return <FileView file={part} />;
    default:
      // A part of a type that only a newer server knows.
      return null;
  }
});

/** Draws its content only while open, so that long hidden thinking costs nothing. */
function Fold({
  className,
  summary,
  children,
}: {
  className: string;
  summary: ReactNode;
  children: ReactNode;
}) {
  const [open, setOpen] = useState(false);
  return (
    <details className={className} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        {summary} <ChevronRight className="chevron" />
      </summary>
      {open && children}
    </details>
  );
}

function ToolCard({ call, running }: { call: ToolPart; running: boolean }) {
  return (
    <Fold
      className="card"
      summary={
        <>
          <Wrench /> <b>{call.name}</b> <span className="gist">{gist(call.args)}</span>
          <ToolState call={call} running={running} />
        </>
      }
    >
      <Field name="Arguments">
        <Json value={call.args} />
      </Field>
      {call.preview !== undefined && (
        <Field name={call.isError ? "Error" : "Result"}>{call.preview}</Field>
      )}
    </Fold>
  );
}

function ToolState({ call, running }: { call: ToolPart; running: boolean }) {
  if (call.approval === "lapsed") return <span className="state">Approval lapsed</span>;
  if (call.approval === "denied" || call.isError) {
    return (
      <span className="state danger">
        <X /> {call.approval === "denied" ? "Denied" : "Failed"}
      </span>
    );
  }
  if (call.preview !== undefined) {
    return (
      <span className="state good">
        <Check /> Done
      </span>
    );
  }
  if (!running) return <span className="state">Not finished</span>;
  return (
    <span className="state">
      <LoaderCircle className="spin" /> Running
    </span>
  );
}

/** A value in one short line. */
function gist(value: unknown): string {
  const plain = (one: unknown) => (typeof one === "string" ? one : JSON.stringify(one ?? null));
  const isRecord = value instanceof Object && Object.getPrototypeOf(value) === Object.prototype;
  const line = isRecord
    ? Object.entries(value)
        .map(([name, one]) => `${name}: ${plain(one)}`)
        .join(", ")
    : plain(value);
  return line.slice(0, 120);
}
