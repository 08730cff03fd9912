import { Download, GitFork, Wrench } from "lucide";
import { useMemo, useState } from "preact/hooks";

import { download, fetchBlob, fromBase64 } from "../api/blobs";
import type * as v1 from "../api/v1";
import { Fold, Icon, IconButton, Status, useAction } from "../ui/basics";
import { parsed, pretty, size, span, webLink } from "../ui/format";
import { Markdown } from "../ui/markdown";

export function textOf(message: v1.Message): string {
  return message.parts.flatMap((part) => (part.kind === "text" ? [part.text || part.blob?.preview] : [])).join("\n");
}

/** A text that may be a blob, of which only the start is at hand. */
function Long({
  sessionId,
  text,
  blob,
  form,
}: {
  sessionId: string;
  text: string;
  blob: v1.BlobRef | null;
  form: "markdown" | "plain" | "code";
}) {
  const [[whole, setWhole], [act]] = [useState<string>(), useAction()];
  const shown = whole ?? blob?.preview ?? text;
  const fetchWhole = (sha256: string) =>
    act(async () => setWhole(await (await fetchBlob({ stream: `session/${sessionId}` }, sha256)).text()));
  return (
    <>
      {form === "markdown" ? (
        <Markdown text={shown} />
      ) : form === "code" ? (
        <pre>{pretty(shown)}</pre>
      ) : (
        <p class="text">{shown}</p>
      )}
      {blob && whole === undefined && (
        <button class="plain" onClick={() => fetchWhole(blob.sha256)}>
          Show all {size(blob.size_bytes)}
        </button>
      )}
    </>
  );
}

function File({ sessionId, part }: { sessionId: string; part: v1.Part }) {
  const [[act], name] = [useAction(), part.name || part.media_type || part.kind];
  const content = async () =>
    part.blob ? fetchBlob({ stream: `session/${sessionId}` }, part.blob.sha256) : fromBase64(part.data);
  return part.url ? (
    <a href={webLink(part.url)} target="_blank" rel="noopener noreferrer">
      {name}: {part.url}
    </a>
  ) : (
    <button onClick={() => act(async () => download(part.name, await content()))}>
      <Icon of={Download} /> {name}
    </button>
  );
}

function Parts({
  sessionId,
  message,
  form,
}: {
  sessionId: string;
  message: v1.Message;
  form: "markdown" | "plain" | "code";
}) {
  const draw = (part: v1.Part) => {
    const text = <Long sessionId={sessionId} text={part.text} blob={part.blob} form={form} />;
    return part.kind === "text" ? (
      text
    ) : part.kind === "reasoning" ? (
      <Fold summary="Reasoning">{text}</Fold>
    ) : (
      part.kind !== "opaque" && <File sessionId={sessionId} part={part} />
    );
  };
  return <>{message.parts.map(draw)}</>;
}

function gist(call: v1.ToolCall | undefined): string {
  const given = parsed(call?.arguments ?? "");
  const values: unknown[] = given && typeof given === "object" ? Object.values(given) : [];
  return values
    .filter((value) => typeof value === "string")
    .join(" ")
    .slice(0, 200);
}

function Call({ sessionId, call, result }: { sessionId: string; call?: v1.ToolCall; result?: v1.Message }) {
  const { outcome, duration_ms } = result?.attributes ?? {};
  const summary = (
    <>
      <Icon of={Wrench} /> <b>{result?.tool_name || call?.name || "tool"}</b>
      <span class="clip grow">{gist(call)}</span>
      {outcome && outcome !== "ok" ? (
        <Status of="failed" label={outcome.replaceAll("_", " ")} />
      ) : (
        Number(duration_ms) >= 100 && span(Number(duration_ms))
      )}
    </>
  );
  return (
    <Fold kind="boxed" summary={summary}>
      {call && <Long sessionId={sessionId} text={call.arguments} blob={call.arguments_blob} form="code" />}
      {result ? <Parts sessionId={sessionId} message={result} form="code" /> : <small>It has no result yet.</small>}
    </Fold>
  );
}

interface Props {
  session: v1.Session;
  message: v1.Message;
  /** For each of its calls. */
  results: (v1.Message | undefined)[];
  isFocused: boolean;
  onFork: (messageId: number) => void;
}

function draw({ session: { id, source }, message, results, isFocused, onFork }: Props) {
  const isNotice = message.summary || textOf(message).startsWith("[Runstead]");
  const role = isNotice || !["user", "assistant", "tool"].includes(message.role) ? "notice" : message.role;
  const marks = [
    message.status !== "active" && message.status,
    message.finish_reason === "interrupted" && "cut off",
  ].filter(Boolean);
  const form =
    role === "user" && !source.match(/^(task|agent)$/)
      ? "plain"
      : role === "assistant" && source === "task"
        ? "code"
        : "markdown";
  return (
    <article
      class={`message ${role} ${message.status} ${isFocused ? "focused" : ""}`}
      data-id={message.id}
      aria-label={message.role}
    >
      {role === "tool" ? (
        <Call sessionId={id} result={message} />
      ) : (
        <Parts sessionId={id} message={message} form={form} />
      )}
      {message.tool_calls.map((call, index) => (
        <Call sessionId={id} call={call} result={results[index]} />
      ))}
      {marks.length > 0 && <small>{marks.join(" · ")}</small>}
      <IconButton
        icon={GitFork}
        label={`Fork after message ${message.id}`}
        onClick={() => onFork(results.at(-1)?.id ?? message.id)}
      />
    </article>
  );
}

export function MessageView(props: Props) {
  return useMemo(() => draw(props), [props.message, props.isFocused, props.results.map((result) => result?.id).join()]);
}
