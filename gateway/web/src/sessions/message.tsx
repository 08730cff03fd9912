// Draws one message of a transcript, with its tool calls and their results.
import { Download, GitFork, Wrench } from "lucide";
import { useMemo, useState } from "preact/hooks";

import { download, fetchBlob, fromBase64 } from "../api/blobs";
import type * as v1 from "../api/v1";
import { Fold, Icon, IconButton, Status, useAction } from "../ui/basics";
import { parsed, pretty, size, span, webLink } from "../ui/format";
import { Markdown } from "../ui/markdown";

type TextFormat = "markdown" | "plain" | "code";

const ARGUMENT_SUMMARY_CHARS = 200;
const LEAST_SHOWN_DURATION_MS = 100;

export function textOf(message: v1.Message): string {
  const textParts = message.parts.filter((part) => part.kind === "text");
  return textParts.map((part) => part.text || part.blob?.preview).join("\n");
}

function FormattedText({ text, format }: { text: string; format: TextFormat }) {
  switch (format) {
    case "markdown":
      return <Markdown text={text} />;
    case "code":
      return <pre>{pretty(text)}</pre>;
    case "plain":
      return <p class="text">{text}</p>;
  }
}

/** A text that may be a blob, of which only the start is at hand. */
function LongText({
  sessionId,
  text,
  blob,
  format,
}: {
  sessionId: string;
  text: string;
  blob: v1.BlobRef | null;
  format: TextFormat;
}) {
  const [whole, setWhole] = useState<string>();
  const [act] = useAction();
  const shown = whole ?? blob?.preview ?? text;
  const fetchWhole = (sha256: string) =>
    act(async () => {
      const content = await fetchBlob({ stream: `session/${sessionId}` }, sha256);
      setWhole(await content.text());
    });
  return (
    <>
      <FormattedText text={shown} format={format} />
      {blob && whole === undefined && (
        <button class="plain" onClick={() => fetchWhole(blob.sha256)}>
          Show all {size(blob.size_bytes)}
        </button>
      )}
    </>
  );
}

function File({ sessionId, part }: { sessionId: string; part: v1.Part }) {
  const [act] = useAction();
  const name = part.name || part.media_type || part.kind;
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

function Parts({ sessionId, message, format }: { sessionId: string; message: v1.Message; format: TextFormat }) {
  const draw = (part: v1.Part) => {
    const text = <LongText sessionId={sessionId} text={part.text} blob={part.blob} format={format} />;
    switch (part.kind) {
      case "text":
        return text;
      case "reasoning":
        return <Fold summary="Reasoning">{text}</Fold>;
      case "opaque":
        return null;
      default:
        return <File sessionId={sessionId} part={part} />;
    }
  };
  return <>{message.parts.map(draw)}</>;
}

function argumentSummary(call: v1.ToolCall | undefined): string {
  const given = parsed(call?.arguments ?? "");
  const values: unknown[] = given && typeof given === "object" ? Object.values(given) : [];
  return values
    .filter((value) => typeof value === "string")
    .join(" ")
    .slice(0, ARGUMENT_SUMMARY_CHARS);
}

function Call({ sessionId, call, result }: { sessionId: string; call?: v1.ToolCall; result?: v1.Message }) {
  const { outcome, duration_ms } = result?.attributes ?? {};
  const summary = (
    <>
      <Icon of={Wrench} /> <b>{result?.tool_name || call?.name || "tool"}</b>
      <span class="clip grow">{argumentSummary(call)}</span>
      {outcome && outcome !== "ok" ? (
        <Status of="failed" label={outcome.replaceAll("_", " ")} />
      ) : (
        Number(duration_ms) >= LEAST_SHOWN_DURATION_MS && span(Number(duration_ms))
      )}
    </>
  );
  return (
    <Fold kind="boxed" summary={summary}>
      {call && <LongText sessionId={sessionId} text={call.arguments} blob={call.arguments_blob} format="code" />}
      {result ? <Parts sessionId={sessionId} message={result} format="code" /> : <small>It has no result yet.</small>}
    </Fold>
  );
}

interface Props {
  session: v1.Session;
  message: v1.Message;
  /** The result of each of its calls, in their order. */
  results: (v1.Message | undefined)[];
  isFocused: boolean;
  onFork: (messageId: number) => void;
}

/** Summaries and Runstead's own remarks are drawn as notices, whatever role they were given. */
function shownRole(message: v1.Message): string {
  const isNotice = message.summary || textOf(message).startsWith("[Runstead]");
  if (isNotice || !["user", "assistant", "tool"].includes(message.role)) {
    return "notice";
  }
  return message.role;
}

/** What a person typed is shown as typed, and what a run printed is shown as code. */
function formatOf(role: string, source: string): TextFormat {
  if (role === "user" && source !== "task" && source !== "agent") {
    return "plain";
  }
  if (role === "assistant" && source === "task") {
    return "code";
  }
  return "markdown";
}

function draw({ session: { id, source }, message, results, isFocused, onFork }: Props) {
  const role = shownRole(message);
  const format = formatOf(role, source);
  const marks: string[] = [];
  if (message.status !== "active") {
    marks.push(message.status);
  }
  if (message.finish_reason === "interrupted") {
    marks.push("cut off");
  }
  return (
    <article
      class={`message ${role} ${message.status} ${isFocused ? "focused" : ""}`}
      data-id={message.id}
      aria-label={message.role}
    >
      {role === "tool" ? (
        <Call sessionId={id} result={message} />
      ) : (
        <Parts sessionId={id} message={message} format={format} />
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
  const resultIds = props.results.map((result) => result?.id).join();
  return useMemo(() => draw(props), [props.message, props.isFocused, resultIds]);
}
