// Shows the end of what a task's run has printed, as it is printed.
import { useLayoutEffect, useRef } from "preact/hooks";

import { fetchBlob } from "../api/blobs";
import { read } from "../api/client";
import { useFollowed, useLoad, useRead } from "../api/hooks";
import { useListing } from "../api/listings";
import { href } from "../route";

const SHOWN_CHARS = 20_000;
const AT_END_PX = 20;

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
  const stream = `session/${sessionId}`;
  const box = useRef<HTMLPreElement>(null);
  const isAtEnd = useRef(true);
  const load = async (signal: AbortSignal) => {
    const { messages } = await read("SessionService/ListMessages", { session_id: sessionId, last: 1 }, signal);
    const [last] = messages;
    const part = last?.role === "assistant" ? last.parts[0] : undefined;
    if (!part?.blob) {
      return part?.text ?? "";
    }
    const blob = await fetchBlob({ stream }, part.blob.sha256);
    return blob.text();
  };
  const exists = useSessionExists(sessionId, isRunning);
  const existingStream = exists ? stream : undefined;
  const rows = useFollowed(existingStream)?.rows;
  const finished = useLoad(existingStream, load, [rows?.get("totals")?.totals?.message_count]).data;
  const text = (rows?.get("reply/text")?.text ?? finished ?? "").slice(-SHOWN_CHARS);
  useLayoutEffect(() => {
    if (isAtEnd.current) {
      box.current?.scrollTo(0, box.current.scrollHeight);
    }
  }, [text]);
  const onScroll = () => {
    const { scrollHeight, scrollTop, clientHeight } = box.current!;
    isAtEnd.current = scrollHeight - scrollTop - clientHeight < AT_END_PX;
  };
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
