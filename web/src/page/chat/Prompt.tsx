import { Pencil } from "lucide-react";
import { memo, useRef, useState } from "react";
import { flushSync } from "react-dom";
import { textOf } from "../../client/index.ts";
import { CopyButton } from "../CopyButton.tsx";
import { IconButton } from "../IconButton.tsx";
import { isComposing, isSendKey } from "../keys.ts";
import { FileView } from "./FileView.tsx";
import type { Row } from "./useChat.ts";
import { Versions, type OnSwitch } from "./Versions.tsx";

/** Resolves with whether the edit was stored. */
export type OnEdit = (id: string, text: string) => Promise<boolean>;

interface Props {
  row: Row;
  onEdit?: OnEdit;
  onSwitch: OnSwitch;
}

function putCaretAtEnd(box: HTMLTextAreaElement | null) {
  box?.setSelectionRange(box.value.length, box.value.length);
}

export const Prompt = memo(function Prompt({ row, onEdit, onSwitch }: Props) {
  const text = textOf(row.parts);
  const [draft, setDraft] = useState<string>();
  const [saving, setSaving] = useState(false);
  const editButton = useRef<HTMLButtonElement>(null);

  function close() {
    flushSync(() => setDraft(undefined));
    editButton.current?.focus({ preventScroll: true });
  }

  async function save() {
    if (!draft?.trim() || saving) return;
    setSaving(true);
    if (await onEdit?.(row.id, draft.trim())) close();
    setSaving(false);
  }

  return (
    <article className="prompt" aria-label="You">
      {row.parts.map((part, n) => part.type === "file" && <FileView key={n} file={part} />)}
      {draft === undefined ? (
        <>
          {text && (
            <p className="bubble" dir="auto">
              {text}
            </p>
          )}
          <div className="prompt-foot">
            <div className="actions">
              {text && <CopyButton label="Copy message" text={text} />}
              {onEdit && (
                <IconButton
                  ref={editButton}
                  label="Edit"
                  icon={Pencil}
                  onClick={() => setDraft(text)}
                />
              )}
            </div>
            <Versions row={row} onSwitch={onSwitch} />
          </div>
        </>
      ) : (
        <div className="composer">
          <textarea
            aria-label="Edit message"
            autoComplete="off"
            dir="auto"
            autoFocus
            ref={putCaretAtEnd}
            value={draft}
            onChange={(event) => setDraft(event.target.value)}
            onKeyDown={(event) => {
              if (event.key === "Escape" && !isComposing(event)) close();
              if (!isSendKey(event)) return;
              event.preventDefault();
              void save();
            }}
          />
          <div className="buttons">
            <small>The earlier version and its replies are kept.</small>
            <button className="button small" onClick={close}>
              Cancel
            </button>
            <button
              className="button small primary"
              disabled={saving || !draft.trim()}
              onClick={() => void save()}
            >
              Save and send
            </button>
          </div>
        </div>
      )}
    </article>
  );
});
