// Shows a window on a transcript of any length, which moves by pages as the reader scrolls.
import { ArrowDown } from "lucide";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

import { read } from "../api/client";
import { useFollowed, useLoad } from "../api/hooks";
import type * as v1 from "../api/v1";
import { Icon, Pending } from "../ui/basics";
import { MessageView } from "./message";

const PAGE_SIZE = 50;
const WINDOW_SIZE = 200;
const NEAR_PX = 900;
const AT_END_PX = 40;

interface Props {
  session: v1.Session;
  count: number;
  pastSeq: number | undefined;
  /** It changes when messages are compacted or rewound. */
  view: string;
  focusId: number;
  /** When it rises, the reader goes to the end. */
  sentCount: number;
  onFork: (messageId: number) => void;
  children: ComponentChildren;
}

/** The messages from `first` to `last`, as far as they have come. Others are forgotten. */
function useMessages({ session, pastSeq, view }: Props, first: number, last: number) {
  const known = useMemo(() => new Map<number, v1.Message>(), [view, pastSeq]);
  const shown = useRef<v1.Message[]>([]);
  useFollowed(`session/${session.id}`, ({ event }) => {
    const message = event?.session?.message_added?.message;
    if (message && !pastSeq) {
      known.set(message.id, message);
    }
  });
  const ids = Array.from({ length: Math.max(last - first + 1, 0) }, (_, index) => first + index);
  const missing = () => ids.filter((id) => !known.has(id));
  const load = async (signal: AbortSignal) => {
    for (let lacking = missing(); lacking.length; lacking = missing()) {
      const request = {
        session_id: session.id,
        all: true,
        at_seq: pastSeq,
        after_message_id: lacking[0]! - 1,
        page_size: lacking.length,
      };
      const { messages } = await read("SessionService/ListMessages", request, signal);
      for (const message of messages) {
        known.set(message.id, message);
      }
      if (!known.has(lacking[0]!)) {
        break;
      }
    }
  };
  const { error } = useLoad(session.id, load, [first, last, view, pastSeq]);
  const isWhole = missing().length === 0;
  if (isWhole) {
    shown.current = ids.map((id) => known.get(id)!);
    for (const id of known.keys()) {
      if (id < first || id > last + PAGE_SIZE) {
        known.delete(id);
      }
    }
  }
  return { messages: shown.current, isWhole, error };
}

interface Range {
  first: number;
  last: number;
}

function around(id: number): Range {
  return { first: Math.max(id - PAGE_SIZE, 1), last: id + PAGE_SIZE };
}

/** The part of the range that exists in a transcript of `count` messages, or with no range its end. */
function windowOf(range: Range | undefined, count: number): Range {
  if (!range) {
    return { first: Math.max(count - 2 * PAGE_SIZE + 1, 1), last: count };
  }
  const first = Math.max(Math.min(range.first, count - PAGE_SIZE), 1);
  return { first, last: Math.min(range.last, count) };
}

export function Transcript(props: Props) {
  const { session, count, focusId, sentCount, onFork, children } = props;
  // With no range, the window is at the end and moves with it.
  const [range, setRange] = useState(focusId ? around(focusId) : undefined);
  const { first, last } = windowOf(range, count);
  const { messages, isWhole, error } = useMessages(props, first, last);
  const scroller = useRef<HTMLDivElement>(null);
  const anchor = useRef<{ node: Element; top: number }>(null);
  const unseenId = useRef(focusId);

  useLayoutEffect(() => {
    unseenId.current = focusId;
    setRange(focusId ? around(focusId) : undefined);
  }, [focusId]);
  useLayoutEffect(() => {
    if (sentCount > 0) {
      setRange(undefined);
    }
  }, [sentCount]);

  // It notes the reader's place, and moves the window when the reader nears one of its ends.
  const moveWindow = () => {
    const box = scroller.current!;
    const belowPx = box.scrollHeight - box.scrollTop - box.clientHeight;
    const edge = box.getBoundingClientRect().top;
    const node = [...box.querySelectorAll("[data-id]")].find(
      (element) => element.getBoundingClientRect().bottom > edge,
    );
    anchor.current = node ? { node, top: node.getBoundingClientRect().top } : null;
    if (!isWhole || unseenId.current) {
      return;
    } else if (last === count && belowPx < AT_END_PX && (first === 1 || box.scrollTop > 0)) {
      setRange(undefined);
    } else if (box.scrollTop < NEAR_PX && first > 1) {
      setRange({
        first: Math.max(first - PAGE_SIZE, 1),
        last: belowPx > 2 * NEAR_PX ? Math.min(last, first - PAGE_SIZE + WINDOW_SIZE) : last,
      });
    } else if (belowPx < NEAR_PX && last < count) {
      setRange({
        first: box.scrollTop > 2 * NEAR_PX ? Math.max(first, last + PAGE_SIZE - WINDOW_SIZE) : first,
        last: last + PAGE_SIZE,
      });
    } else if (!range) {
      setRange({ first, last });
    }
  };
  useLayoutEffect(() => {
    const box = scroller.current!;
    if (unseenId.current && isWhole) {
      box.querySelector(`[data-id="${unseenId.current}"]`)?.scrollIntoView({ block: "center" });
      unseenId.current = 0;
    } else if (!range) {
      box.scrollTop = box.scrollHeight;
    } else if (anchor.current?.node.isConnected) {
      box.scrollTop += anchor.current.node.getBoundingClientRect().top - anchor.current.top;
    }
    if (range) {
      moveWindow();
    }
  });

  const goToFirst = () => {
    unseenId.current = 1;
    setRange(around(1));
  };
  const results = new Map(
    messages.filter((message) => message.role === "tool").map((message) => [message.tool_call_id, message]),
  );
  const called = new Set(messages.flatMap((message) => message.tool_calls.map((call) => call.id)));
  // Ids of calls may repeat in a transcript, so a call's result is the next with its id.
  const resultOf = (message: v1.Message, { id }: v1.ToolCall) =>
    results.has(id)
      ? messages.find((later) => later.id > message.id && later.role === "tool" && later.tool_call_id === id)
      : undefined;
  return (
    <div class="transcript">
      <div class="scroll" ref={scroller} onScroll={moveWindow} tabIndex={0} aria-label="Transcript">
        <div class="narrow stack">
          {first > 1 && (
            <button class="plain" onClick={goToFirst}>
              Go to the first message
            </button>
          )}
          {error && <Pending error={error} />}
          {messages
            .filter((message) => message.role !== "tool" || !called.has(message.tool_call_id))
            .map((message) => (
              <MessageView
                key={message.id}
                session={session}
                message={message}
                results={message.tool_calls.map((call) => resultOf(message, call))}
                isFocused={message.id === focusId}
                onFork={onFork}
              />
            ))}
          <div key="present" class="stack" hidden={last < count}>
            {children}
          </div>
        </div>
      </div>
      {range && (
        <button class="latest" onClick={() => setRange(undefined)}>
          <Icon of={ArrowDown} /> Latest
        </button>
      )}
    </div>
  );
}
