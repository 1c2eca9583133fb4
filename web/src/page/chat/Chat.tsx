import "./chat.css";
import { LoaderCircle, RefreshCw } from "lucide-react";
import { useCallback, useRef, useState, type ReactNode } from "react";
import { ApiError, textOf } from "../../client/index.ts";
import { useConversation } from "../queries.ts";
import { linkTo } from "../route.ts";
import { AgentSelect, useAgentChoice } from "./AgentSelect.tsx";
import { Announcer } from "./Announcer.tsx";
import { Composer } from "./Composer.tsx";
import { Header } from "./Header.tsx";
import { placeOf } from "./history.ts";
import type { OnEdit } from "./Prompt.tsx";
import type { Again } from "./Reply.tsx";
import { Rows } from "./Rows.tsx";
import { Transcript, type TranscriptHandle } from "./Transcript.tsx";
import { useChat, type Row } from "./useChat.ts";
import type { OnSwitch } from "./Versions.tsx";

const hasAgent = (row: Row) => Boolean(row.agentId);

export function Chat({ id, menu }: { id: string; menu: ReactNode }) {
  const conversation = useConversation(id).data;
  const chat = useChat(id);
  const { pages, turn, running, refresh, showVersion, edit: sendEdit } = chat;
  const transcript = useRef<TranscriptHandle>(null);
  const [chosen, setChosen] = useState<string>();
  const last = pages.at(-1)?.at(-1);
  const branched = chat.isQueued && pages.some((rows) => rows.some((row) => row.siblingIds));
  const agentId = useAgentChoice(
    chosen,
    pages.findLast((rows) => rows.some(hasAgent))?.findLast(hasAgent)?.agentId,
    conversation?.agentId,
  );

  const edit = useCallback<OnEdit>(
    async (promptId, text) => {
      // An edit stops the reply that is on the screen, but not one that this page has yet to see.
      const ifBusy = running ? "interrupt" : "queue";
      if (!(await sendEdit(promptId, text, { agentId, ifBusy }))) return false;
      await refresh();
      transcript.current?.toEnd();
      return true;
    },
    [sendEdit, refresh, agentId, running],
  );
  const onSwitch = useCallback<OnSwitch>(
    async (messageId, arrows) => transcript.current?.pin(arrows, showVersion(messageId)),
    [showVersion],
  );

  /** For a button that goes away when it is pressed, and would take the focus with it. */
  const asking = (ask: () => Promise<boolean>) => () => {
    document.getElementById("prompt")?.focus({ preventScroll: true });
    transcript.current?.toEnd();
    void ask();
  };
  const again: Again | undefined =
    last && !running
      ? {
          retry: asking(() => chat.retry(last.id, { ifBusy: "queue" })),
          regenerate: last.parentId
            ? asking(() => chat.regenerate(last.id, { agentId, ifBusy: "queue" }))
            : undefined,
        }
      : undefined;

  if (chat.error instanceof ApiError && chat.error.code === "session_not_found") {
    return (
      <main className="chat">
        <Header menu={menu} title="Not found" />
        <div className="welcome">
          <h2>This conversation is not here</h2>
          <p>It was deleted, or it belongs to someone else.</p>
          <a className="button primary" href={linkTo(null)}>
            Start a new chat
          </a>
        </div>
      </main>
    );
  }
  return (
    <main className="chat" data-busy={running}>
      <Header menu={menu} title={conversation ? conversation.title || "Untitled" : "Conversation"}>
        {conversation?.archivedAt && <span className="badge">Archived</span>}
      </Header>
      <Transcript
        ref={transcript}
        firstId={placeOf(pages[0]?.[0])}
        lastId={last?.id}
        loadEarlier={chat.loadEarlier}
      >
        {pages.map((rows, n) => (
          <Rows
            key={placeOf(rows[0])}
            rows={rows}
            isLast={n === pages.length - 1}
            liveId={turn?.id}
            liveIsQueued={chat.isQueued}
            branched={branched}
            again={n === pages.length - 1 ? again : undefined}
            onEdit={edit}
            onSwitch={onSwitch}
            onApproval={chat.answerApproval}
          />
        ))}
        {last?.role === "user" && !running && (
          <p className="outcome">
            This message has no reply.
            <button
              className="button small"
              onClick={asking(() => chat.answer(textOf(last.parts), agentId))}
            >
              <RefreshCw /> Get a reply
            </button>
          </p>
        )}
        {!chat.loaded && !chat.error && (
          <p className="outcome late">
            <LoaderCircle className="spin" /> Loading the conversation…
          </p>
        )}
      </Transcript>
      <Composer
        draftId={id}
        running={running}
        stopping={chat.isStopping}
        error={chat.error}
        reconnecting={chat.isReconnecting}
        onStop={() => void chat.stop()}
        onSend={(text) => {
          transcript.current?.toEnd();
          return chat.send(text, agentId);
        }}
      >
        <AgentSelect value={agentId} onChange={setChosen} />
      </Composer>
      <Announcer turn={turn} queued={chat.isQueued} />
    </main>
  );
}
