import { ArrowUp, CircleAlert, LoaderCircle, Square } from "lucide-react";
import { useRef, type ReactNode } from "react";
import { IconButton } from "../IconButton.tsx";
import { hasKeyboard, isComposing, isSendKey } from "../keys.ts";
import { getDraft, setDraft, useDraft } from "./drafts.ts";

interface Props {
  draftId: string;
  running?: boolean;
  stopping?: boolean;
  disabled?: boolean;
  reconnecting: boolean;
  error?: Error | null;
  /** Resolves with whether the server took the text. */
  onSend: (text: string) => Promise<boolean>;
  onStop?: () => void;
  children: ReactNode;
}

export function Composer({
  draftId,
  running,
  stopping,
  disabled,
  reconnecting,
  error,
  onSend,
  onStop,
  children,
}: Props) {
  const text = useDraft(draftId);
  const box = useRef<HTMLTextAreaElement>(null);
  const canSend = !running && !disabled && text.trim() !== "";

  async function send() {
    if (!canSend) return;
    setDraft(draftId, "");
    if (hasKeyboard()) box.current?.focus();
    if (await onSend(text.trim())) return;
    const since = getDraft(draftId);
    setDraft(draftId, since ? `${text}\n\n${since}` : text);
  }

  return (
    <div className="composer-area">
      <div className="notices" role="status">
        {reconnecting && (
          <p className="notice late">
            <LoaderCircle className="spin" />
            {running
              ? "Reconnecting… The reply will pick up where it left off."
              : "Trying to reach the server…"}
          </p>
        )}
      </div>
      {error && (
        <p className="notice danger" role="alert">
          <CircleAlert /> {error.message}
        </p>
      )}
      <div className="composer">
        <textarea
          ref={box}
          id="prompt"
          aria-label="Message"
          placeholder="Write a message"
          // Or the browser keeps the text in its history, and may put it back for the next user.
          autoComplete="off"
          rows={1}
          dir="auto"
          autoFocus={hasKeyboard()}
          value={text}
          onChange={(event) => setDraft(draftId, event.target.value)}
          onKeyDown={(event) => {
            if (event.key === "Escape" && !isComposing(event)) onStop?.();
            if (!isSendKey(event)) return;
            event.preventDefault();
            void send();
          }}
        />
        <div className="composer-bar">
          {children}
          {/* One button in two roles keeps the focus. A double click must not send and then stop. */}
          <IconButton
            className={stopping ? "send stopping" : running ? "send stop" : "send"}
            label={running ? "Stop" : "Send"}
            icon={stopping ? LoaderCircle : running ? Square : ArrowUp}
            aria-disabled={running ? stopping : !canSend}
            onClick={({ detail: clicks }) => {
              if (clicks > 1) return;
              if (running) onStop?.();
              else void send();
            }}
          />
        </div>
      </div>
    </div>
  );
}
