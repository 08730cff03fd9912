import { ArrowLeft, ArrowUp, GitFork, Square } from "lucide";
import { useRef, useState } from "preact/hooks";

import { refreshCount, send } from "../api/client";
import { all, useRead, useRows } from "../api/hooks";
import type { Rows } from "../api/replica";
import type * as v1 from "../api/v1";
import { useAtom } from "../atom";
import { LiveCard, Card } from "../connections/card";
import { PromptForm } from "../inbox/prompt";
import { go, href, type Route } from "../route";
import { Fold, Form, Icon, Pending, Status, WithCode, useAction } from "../ui/basics";
import { counted, sentence } from "../ui/format";
import { Markdown } from "../ui/markdown";
import { TimeTravel } from "../ui/time-travel";
import { textOf } from "./message";
import { Transcript } from "./transcript";

export function titleOf(session: v1.Session): string {
  return session.title || session.preview || "New session";
}

function Todos({ rows }: { rows: Rows }) {
  const todos = rows.get("todos")?.todos?.ids.flatMap((id) => rows.get(`todo/${id}`)?.todo ?? []) ?? [];
  const [done, current] = [
    todos.filter((todo) => todo.status === "completed"),
    todos.find((todo) => todo.status === "in_progress"),
  ];
  const summary = (
    <>
      <b>
        Todos {done.length}/{todos.length}
      </b>
      <span class="clip">{current?.content}</span>
    </>
  );
  return todos.length ? (
    <Fold kind="boxed" summary={summary}>
      <ul class="todos">
        {todos.map((todo) => (
          <li class={`row ${todo.parent_id ? "nested" : ""}`}>
            <span class="grow">{todo.content}</span> <Status of={todo.status} />
          </li>
        ))}
      </ul>
    </Fold>
  ) : null;
}

/** What comes after the last message. */
function Present({ id, rows, isPast }: { id: string; rows: Rows; isPast: boolean }) {
  const [turn, call, progress] = [
    rows.get("turn")?.turn,
    rows.get("agent_call")?.agent_call,
    rows.get("tool_progress")?.tool_progress,
  ];
  const [draft, card, prompts] = [
    rows.get("reply/text")?.text,
    rows.get("connection")?.connection,
    all(rows, "prompt"),
  ];
  const activity =
    turn?.status !== "running"
      ? call?.wants_reply && "Waiting for an agent"
      : progress?.running
        ? `Running ${progress.tool_name}`
        : "Thinking";
  const isOutput = rows.get("session")?.session?.source === "task";
  return (
    <>
      {draft && (
        <article class="message assistant">
          {isOutput ? <pre class="whole">{draft}</pre> : <Markdown text={draft} />}
        </article>
      )}
      {activity && !draft && !card && !prompts.length && <p class="activity">{activity}</p>}
      {!activity && turn?.reason && (
        <p class={`note ${turn.status === "failed" ? "bad" : ""}`}>{sentence(turn.reason)}</p>
      )}
      {all(rows, "input").map(({ seq, message }) => (
        <article key={seq} class="message user queued">
          <p class="text">{message && textOf(message)}</p>
          <small>Queued</small>
        </article>
      ))}
      {prompts.map((prompt) => (
        <fieldset key={prompt.id} class="card attention" disabled={isPast}>
          <PromptForm item={{ stream: `session/${id}`, id: prompt.id }} prompt={prompt} />
        </fieldset>
      ))}
      {card && (
        <fieldset key={card.id} class="card attention" disabled={isPast}>
          {isPast ? <Card connection={card} /> : <LiveCard copy={card} />}
        </fieldset>
      )}
    </>
  );
}

function Composer({
  id,
  isBusy,
  hasAgent,
  onSent,
}: {
  id: string;
  isBusy: boolean;
  hasAgent: boolean;
  onSent: () => void;
}) {
  const [[act], [stop], field] = [useAction(), useAction(), useRef<HTMLTextAreaElement>(null)];
  const submit = ({ text = "" }) =>
    text.trim() &&
    act(async () => {
      await send("SessionService/AppendMessage", {
        session_id: id,
        message: { role: "user", parts: [{ text }] },
        wants_reply: true,
      });
      // Whatever was typed meanwhile stays.
      field.current!.value = field.current!.value.replace(text, "");
      onSent();
    });
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      field.current?.form?.requestSubmit();
    }
  };
  return (
    <>
      {!hasAgent && (
        <small>
          <WithCode text="No agent is connected to answer. Start one with `runstead agent`." />
        </small>
      )}
      <Form layout="composer" onSubmit={submit}>
        <textarea
          ref={field}
          name="text"
          rows={1}
          aria-label="Message"
          placeholder={isBusy ? "Steer it while it works" : "Write a message"}
          onKeyDown={onKeyDown}
        />
        {isBusy && (
          <button
            type="button"
            class="square"
            aria-label="Interrupt"
            title="Interrupt"
            onClick={() => stop(() => send("SessionService/InterruptTurn", { session_id: id }))}
          >
            <Icon of={Square} />
          </button>
        )}
        <button class="primary square" aria-label="Send">
          <Icon of={ArrowUp} />
        </button>
      </Form>
    </>
  );
}

export function Session({ id, at, query }: Route) {
  const { rows, seq, head, error } = useRows(`session/${id}`, at);
  const [[act], [sentCount, setSentCount]] = [useAction(), useState(0)];
  const [session, totals] = [rows?.get("session")?.session, rows?.get("totals")?.totals];
  // Workers come and go without a record, but a change of turn shows that one has come or gone.
  const turnStatus = rows?.get("turn")?.turn?.status;
  const refreshes = useAtom(refreshCount);
  const workers = useRead("WorkerService/ListWorkers", {}, [turnStatus, refreshes]).data?.workers;
  if (!rows || !session || !totals) {
    return <Pending error={error} />;
  }
  const fork = (message_id?: number) =>
    act(async () =>
      go(href("sessions", (await send("SessionService/ForkSession", { session_id: id, message_id })).session?.id)),
    );
  const isBusy = turnStatus === "running" || !!rows.get("agent_call")?.agent_call?.wants_reply;
  const tokens = totals.usage
    ? totals.usage.input_tokens + totals.usage.cache_read_tokens + totals.usage.output_tokens
    : 0;
  const hasAgent =
    workers?.some(({ offer }) => offer?.kinds.includes("turn") && offer.profiles.includes(session.profile)) ?? true;
  return (
    <>
      <header class="bar">
        <a class="button plain square phone-only" href={href("sessions")} aria-label="All sessions">
          <Icon of={ArrowLeft} />
        </a>
        <div class="grow">
          <h2 class="clip">{titleOf(session)}</h2>
          <small class="clip">
            {session.profile} · {counted(totals.message_count, "message")}
            {tokens > 0 && ` · ${counted(tokens, "token")}`}
            {session.parent_id && (
              <>
                {" "}
                · <a href={href("sessions", session.parent_id)}>its parent</a>
              </>
            )}
            {session.task && session.source !== "chat" && (
              <>
                {" "}
                · <a href={href("boards", session.task.board, { task: session.task.id })}>its task</a>
              </>
            )}
          </small>
        </div>
        <button onClick={() => fork(at && totals.message_count)}>
          <Icon of={GitFork} /> Fork
        </button>
      </header>
      <Transcript
        session={session}
        count={totals.message_count}
        pastSeq={at && seq}
        view={JSON.stringify(rows.get("view"))}
        focusId={Number(query.get("message"))}
        sentCount={sentCount}
        onFork={fork}
      >
        <Present id={id} rows={rows} isPast={!!at} />
      </Transcript>
      <div class="narrow foot stack tight">
        <Todos rows={rows} />
        {session.status === "ended" ? (
          <small>This session has ended. Fork it to go on.</small>
        ) : (
          session.source !== "task" && (
            <fieldset class="stack tight" disabled={!!at}>
              <Composer id={id} isBusy={isBusy} hasAgent={hasAgent} onSent={() => setSentCount(sentCount + 1)} />
            </fieldset>
          )
        )}
      </div>
      <TimeTravel stream={`session/${id}`} head={head} />
    </>
  );
}
