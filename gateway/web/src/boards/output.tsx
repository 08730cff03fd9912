import { useLayoutEffect, useRef } from "preact/hooks";

import { fetchBlob } from "../api/blobs";
import { read } from "../api/client";
import { LISTING_MS, useFollowed, useLoad } from "../api/hooks";
import { href } from "../route";

const SHOWN_CHARS = 20_000;

/** The end of what a run has printed, live. Its session exists only once there is some. */
export function RunOutput({ sessionId, isRunning }: { sessionId: string; isRunning: boolean }) {
  const [stream, box, isAtEnd] = [`session/${sessionId}`, useRef<HTMLPreElement>(null), useRef(true)];
  const load = async (signal: AbortSignal) => {
    const [last] = (await read("SessionService/ListMessages", { session_id: sessionId, last: 1 }, signal)).messages;
    const part = last?.role === "assistant" ? last.parts[0] : undefined;
    return part?.blob ? (await fetchBlob({ stream }, part.blob.sha256)).text() : (part?.text ?? "");
  };
  const exists = useLoad(stream, (signal) => read("SessionService/GetSession", { session_id: sessionId }, signal), {
    everyMs: isRunning ? LISTING_MS / 3 : undefined,
  });
  const rows = useFollowed(exists.data && stream)?.rows;
  const finished = useLoad(exists.data && stream, load, { version: rows?.get("totals")?.totals?.message_count }).data;
  const text = (rows?.get("reply/text")?.text ?? finished ?? "").slice(-SHOWN_CHARS);
  useLayoutEffect(() => (isAtEnd.current ? box.current?.scrollTo(0, box.current.scrollHeight) : undefined), [text]);
  const onScroll = ({ currentTarget: own }: { currentTarget: HTMLElement }) =>
    (isAtEnd.current = own.scrollHeight - own.scrollTop - own.clientHeight < 20);
  return (
    <>
      <pre ref={box} class="output" tabIndex={0} aria-label="Output" onScroll={onScroll}>
        {text || <span class="muted">It has printed nothing.</span>}
      </pre>
      {exists.data && (
        <small>
          <a href={href("sessions", sessionId)}>Open as a session</a>
        </small>
      )}
    </>
  );
}
