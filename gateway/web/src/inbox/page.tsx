import { CircleCheckBig, CircleHelp, Eye, OctagonPause, Plug, ShieldQuestion, Signpost, type IconNode } from "lucide";
import { useRef } from "preact/hooks";

import type { Loaded } from "../api/hooks";
import type * as v1 from "../api/v1";
import { LiveCard } from "../connections/card";
import { hrefOfStream, idOf } from "../route";
import { Ago, Empty, Icon, Pending } from "../ui/basics";
import { ms } from "../ui/format";
import { GateForm, HoldForm } from "./holds";
import { PromptForm } from "./prompt";

/** One subscription follows at most 64 streams, and each card is one. */
export const INBOX_ITEMS = 50;
const SETTLED_CARDS = 10;

function kindOf({ prompt, gate, task }: v1.InboxItem): [string, IconNode] {
  if (prompt) {
    return prompt.approval ? ["Approval", ShieldQuestion] : ["Question", CircleHelp];
  } else if (task) {
    return task.hold ? ["Blocked task", OctagonPause] : ["Review", Eye];
  }
  return gate ? ["Gate", Signpost] : ["Connection", Plug];
}

function since({ prompt, gate, task, connection }: v1.InboxItem): string | null | undefined {
  return prompt?.asked_at ?? gate?.since ?? connection?.created_at ?? task?.hold?.since ?? task?.review?.requested_at;
}

function Item({ item }: { item: v1.InboxItem }) {
  const [[kind, icon], id] = [kindOf(item), idOf(item.stream)];
  return (
    <article class="card stack" aria-label={`${kind}: ${item.title || id}`}>
      <header class="row">
        <span class="tile">
          <Icon of={icon} />
        </span>
        <div class="grow">
          <a class="title clip" href={hrefOfStream(item.stream, { task: item.task?.id })}>
            {item.title || `Session ${id}`}
          </a>
          <small>
            {kind} · {item.profile || "unassigned"} · <Ago time={since(item)} />
          </small>
        </div>
      </header>
      {item.prompt && <PromptForm sessionId={id} prompt={item.prompt} />}
      {item.gate && <GateForm runId={id} gate={item.gate} />}
      {item.task && <HoldForm board={id} task={item.task} />}
      {item.connection && <LiveCard copy={item.connection} />}
    </article>
  );
}

export function InboxPage({ data, error }: Loaded<v1.ListInboxResponse>) {
  // A card stays after it has settled, so that whoever comes back from a login sees how it ended.
  const cards = useRef(new Map<string, v1.InboxItem>()).current;
  data?.items.forEach((item) => item.connection && cards.set(item.id, item));
  const settled = [...cards.values()].filter((card) => !data?.items.some((item) => item.id === card.id));
  const items = [...(data?.items ?? []), ...settled.slice(-SETTLED_CARDS)].sort(
    (one, other) => ms(since(one)) - ms(since(other)),
  );
  return (
    <>
      <header class="bar">
        <h1>Inbox</h1>
        <span class="muted">Everything that waits for a person</span>
      </header>
      <div class="scroll">
        <div class="narrow stack">
          {!data && <Pending error={error} />}
          {items.map((item) => (
            <Item key={item.stream + item.id} item={item} />
          ))}
          {data?.next_page_token && <p class="muted">More are waiting, and come up as you answer these.</p>}
          {data?.items.length === 0 && (
            <Empty icon={CircleCheckBig} title="Nothing waits for you">
              Questions, approvals, gates, blocked tasks and logins show up here, and can be answered in place.
            </Empty>
          )}
        </div>
      </div>
    </>
  );
}
