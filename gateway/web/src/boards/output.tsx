import { useLayoutEffect, useRef } from "preact/hooks";

import { fetchBlob } from "../api/blobs";
import { read } from "../api/client";
import { useFollowed, useLoad, useRead } from "../api/hooks";
import { useListing } from "../api/listings";
import { href } from "../route";

const SHOWN_CHARS = 20_000;

/** A run's session exists only once it has printed something, and a stream cannot be followed before it exists. */
function useSessionExists(sessionId: string, isRunning: boolean): boolean {
  const foundId = useRef("");
  // A new session changes the head of the listing, which every output on the page can watch together.
  const isAwaited = isRunning && foundId.current !== sessionId;
  const newest = useListing("sessions", isAwaited ? { page_size: 1 } : undefined).data;
  const { data } = useRead("SessionService/GetSession", { session_id: sessionId }, [newest, isRunning]);
  if (data) {
    foundId.current = sessionId;
  }
  return data !== undefined;
}

export function RunOutput({ sessionId, isRunning }: { sessionId: string; isRunning: boolean }) {
  const [stream, box, isAtEnd] = [`session/${sessionId}`, useRef<HTMLPreElement>(null), useRef(true)];
  const load = async (signal: AbortSignal) => {
    const [last] = (await read("SessionService/ListMessages", { session_id: sessionId, last: 1 }, signal)).messages;
    const part = last?.role === "assistant" ? last.parts[0] : undefined;
    return part?.blob ? (await fetchBlob({ stream }, part.blob.sha256)).text() : (part?.text ?? "");
  };
  const exists = useSessionExists(sessionId, isRunning);
  const existingStream = exists ? stream : undefined;
  const rows = useFollowed(existingStream)?.rows;
  const finished = useLoad(existingStream, load, [rows?.get("totals")?.totals?.message_count]).data;
  const text = (rows?.get("reply/text")?.text ?? finished ?? "").slice(-SHOWN_CHARS);
  useLayoutEffect(() => (isAtEnd.current ? box.current?.scrollTo(0, box.current.scrollHeight) : undefined), [text]);
  const onScroll = ({ currentTarget: own }: { currentTarget: HTMLElement }) =>
    (isAtEnd.current = own.scrollHeight - own.scrollTop - own.clientHeight < 20);
  return (
    <>
      <pre ref={box} class="output" tabIndex={0} aria-label="Output" onScroll={onScroll}>
        {text || <span class="muted">It has printed nothing.</span>}
      </pre>
      {exists && (
        <small>
          <a href={href("sessions", sessionId)}>Open as a session</a>
        </small>
      )}
    </>
  );
}
