// The bar under every stream's page, with a slider over its records and the causes of each.
import { ChevronDown, ChevronLeft, ChevronRight, History } from "lucide";

import { read } from "../api/client";
import { useLoad } from "../api/hooks";
import type * as v1 from "../api/v1";
import { useAtom } from "../atom";
import { here, hrefOfStream, replace, route } from "../route";
import { Icon, IconButton, Pending, Section, reveal } from "./basics";
import { counted } from "./format";

const SHOWN_EVENTS = 40;

function EventLink({
  event,
  isCurrent,
  namesStream,
}: {
  event: v1.EventLine;
  isCurrent?: boolean;
  namesStream?: boolean;
}) {
  const place = namesStream ? `${event.stream} ${event.seq}` : event.seq;
  return (
    <li>
      <a
        href={hrefOfStream(event.stream, { at: event.seq, history: 1 })}
        aria-current={isCurrent}
        ref={isCurrent ? reveal : undefined}
      >
        <span class="clip">{event.summary}</span>
        <small class="clip">
          {place} · {event.author?.name || "Runstead"} · {new Date(event.time ?? 0).toLocaleTimeString()}
        </small>
      </a>
    </li>
  );
}

function HistoryPanel({ stream, seq, head }: { stream: string; seq: number; head: number }) {
  // The list moves a page at a time, so that stepping through it does not shift it.
  const last_seq = Math.min(head, seq + SHOWN_EVENTS / 2 - (seq % (SHOWN_EVENTS / 4)));
  const listed = useLoad(
    stream,
    (signal) => read("StreamService/ListEvents", { stream, last_seq, limit: SHOWN_EVENTS }, signal),
    [last_seq],
  );
  const trace = useLoad(stream, (signal) => read("StreamService/Trace", { stream, seq }, signal), [seq]);
  return (
    <div class="history">
      <Section title="Events">
        <ol class="events">
          {listed.data?.events.toReversed().map((event) => (
            <EventLink key={event.seq} event={event} isCurrent={event.seq === seq} />
          ))}
        </ol>
      </Section>
      <Section title="Why this happened">
        {trace.data ? (
          <ol class="events causes" aria-label="Causes">
            {trace.data.events.map((event, index) => (
              <EventLink event={event} isCurrent={index === 0} namesStream />
            ))}
            {trace.data.cut_short && <li class="muted">The chain is cut short: {trace.data.cut_short}</li>}
          </ol>
        ) : (
          <Pending error={trace.error} />
        )}
      </Section>
    </div>
  );
}

export function useEvent(stream: string, seq: number | undefined): v1.EventLine | undefined {
  const load = (signal: AbortSignal) => read("StreamService/ListEvents", { stream, last_seq: seq, limit: 1 }, signal);
  return useLoad(seq ? stream : undefined, load, [seq]).data?.events[0];
}

export function TimeTravel({ stream, head }: { stream: string; head: number }) {
  const { at, query } = useAtom(route);
  const seq = Math.min(at ?? head, head);
  const isOpen = query.has("history");
  const travel = (to: number) => replace(here({ at: to < head ? Math.max(to, 1) : undefined }));
  const event = useEvent(stream, at);
  if (head === 0) {
    return null;
  }
  return (
    <footer class={`travel ${at ? "past" : ""}`}>
      {isOpen && <HistoryPanel stream={stream} seq={seq} head={head} />}
      <div class="row">
        <button
          class="plain"
          aria-expanded={isOpen}
          data-repeats
          onClick={() => replace(here({ history: isOpen ? undefined : 1 }))}
        >
          <Icon of={isOpen ? ChevronDown : History} /> History
        </button>
        <IconButton icon={ChevronLeft} label="Previous event" repeats onClick={() => travel(seq - 1)} />
        <input
          type="range"
          min={1}
          max={head}
          value={seq}
          aria-label="Event"
          onInput={(input) => travel(input.currentTarget.valueAsNumber)}
        />
        <IconButton icon={ChevronRight} label="Next event" repeats onClick={() => travel(seq + 1)} />
        <span class="clip grow muted wide-only">
          {at ? `${seq} of ${head} · ${event?.summary ?? ""}` : counted(head, "event")}
        </span>
        {at ? <button onClick={() => travel(head)}>Back to now</button> : <span class="status good">live</span>}
      </div>
    </footer>
  );
}
