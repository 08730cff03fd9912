// One open session: its transcript, what it is doing now, its todos and the field to write in.
import { ArrowLeft, ArrowUp, GitFork, Square } from "lucide";
import { useRef, useState } from "preact/hooks";

import { send } from "../api/client";
import { all, useRows } from "../api/hooks";
import { useListing } from "../api/listings";
import type { Rows } from "../api/replica";
import type * as v1 from "../api/v1";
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
  const done = todos.filter((todo) => todo.status === "completed");
  const current = todos.find((todo) => todo.status === "in_progress");
  const summary = (
    <>
      <b>
        Todos {done.length}/{todos.length}
      </b>
      <span class="clip">{current?.content}</span>
    </>
  );
  if (todos.length === 0) {
    return null;
  }
  return (
    <Fold kind="boxed" summary={summary}>
      <ul class="todos">
        {todos.map((todo) => (
          <li class={`row ${todo.parent_id ? "nested" : ""}`}>
            <span class="grow">{todo.content}</span> <Status of={todo.status} />
          </li>
        ))}
      </ul>
    </Fold>
  );
}

function activityOf(rows: Rows): string | undefined {
  if (rows.get("turn")?.turn?.status === "running") {
    const progress = rows.get("tool_progress")?.tool_progress;
    return progress?.running ? `Running ${progress.tool_name}` : "Thinking";
  }
  if (rows.get("agent_call")?.agent_call?.wants_reply) {
    return "Waiting for an agent";
  }
  return undefined;
}

/** What comes after the last message: the reply so far, queued input, and whatever waits for a person. */
function CurrentTurn({ id, rows, isPast }: { id: string; rows: Rows; isPast: boolean }) {
  const turn = rows.get("turn")?.turn;
  const draft = rows.get("reply/text")?.text;
  const card = rows.get("connection")?.connection;
  const prompts = all(rows, "prompt");
  const activity = activityOf(rows);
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
  const [act] = useAction();
  const [stop] = useAction();
  const field = useRef<HTMLTextAreaElement>(null);
  const submit = ({ text = "" }) => {
    if (!text.trim()) {
      return;
    }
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
  };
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
  const [act] = useAction();
  const [sentCount, setSentCount] = useState(0);
  const session = rows?.get("session")?.session;
  const totals = rows?.get("totals")?.totals;
  const workers = useListing("workers", {}).data?.workers;
  if (!rows || !session || !totals) {
    return <Pending error={error} />;
  }
  const fork = (message_id?: number) =>
    act(async () => {
      const forked = await send("SessionService/ForkSession", { session_id: id, message_id });
      go(href("sessions", forked.session?.id));
    });
  const turnStatus = rows.get("turn")?.turn?.status;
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
        <CurrentTurn id={id} rows={rows} isPast={!!at} />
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
