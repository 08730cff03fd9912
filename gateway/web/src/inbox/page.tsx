// The page that lists everything that waits for a person, each with the form that answers it.
import {
  CalendarClock,
  CircleCheckBig,
  CircleHelp,
  Eye,
  OctagonPause,
  Plug,
  ShieldQuestion,
  Signpost,
  Workflow,
  type IconNode,
} from "lucide";
import { useRef } from "preact/hooks";

import type { Loaded } from "../api/hooks";
import type * as v1 from "../api/v1";
import { LiveCard } from "../connections/card";
import { hrefOfStream, idOf } from "../route";
import { Ago, Empty, Icon, Pending } from "../ui/basics";
import { ms } from "../ui/format";
import { EndedRunForm } from "../workflows/ending";
import { GateForm, SlotForm, TaskForm } from "./holds";
import { PromptForm } from "./prompt";

const SETTLED_CARDS = 10;
const HOLD_NAMES: Partial<Record<v1.BlockKind, string>> = {
  abandoned_parent: "Task that lacks a parent",
  restored: "Restored task",
};
/** A stopped run is in the inbox only if a restore stopped it. */
const RUN_NAMES: Partial<Record<v1.WorkflowStatus, string>> = {
  failed: "Failed run",
  partial: "Partial run",
  stopped: "Restored run",
};

function kindOf({ prompt, gate, task, workflow, schedule }: v1.InboxItem): [string, IconNode] {
  if (prompt) {
    return prompt.approval ? ["Approval", ShieldQuestion] : ["Question", CircleHelp];
  } else if (task) {
    return task.hold ? [HOLD_NAMES[task.hold.kind] ?? "Blocked task", OctagonPause] : ["Review", Eye];
  } else if (workflow) {
    return [RUN_NAMES[workflow.status] ?? "Run", Workflow];
  } else if (schedule) {
    return ["Held schedule", CalendarClock];
  }
  return gate ? ["Gate", Signpost] : ["Connection", Plug];
}

function since({ prompt, gate, task, connection, workflow, schedule }: v1.InboxItem): string | null | undefined {
  return (
    prompt?.asked_at ??
    gate?.since ??
    connection?.created_at ??
    task?.hold?.since ??
    task?.review?.requested_at ??
    workflow?.finished_at ??
    schedule?.held_slot
  );
}

function Item({ item }: { item: v1.InboxItem }) {
  const [kind, icon] = kindOf(item);
  const id = idOf(item.stream);
  return (
    <article class="card stack" aria-label={`${kind}: ${item.title || id}`}>
      <header class="row">
        <span class="tile">
          <Icon of={icon} />
        </span>
        <div class="grow">
          <a class="title clip" href={hrefOfStream(item.stream, { task: item.task?.id })}>
            {item.title || (item.prompt ? `Session ${id}` : id)}
          </a>
          <small>
            {kind} · {item.profile || "unassigned"} · <Ago time={since(item)} />
          </small>
        </div>
      </header>
      {item.prompt && <PromptForm item={item} prompt={item.prompt} />}
      {item.gate && <GateForm item={item} gate={item.gate} />}
      {item.task && <TaskForm item={item} task={item.task} />}
      {item.connection && <LiveCard copy={item.connection} />}
      {item.workflow && <EndedRunForm item={item} workflow={item.workflow} />}
      {item.schedule?.held_slot && <SlotForm item={item} schedule={item.schedule} slot={item.schedule.held_slot} />}
    </article>
  );
}

export function InboxPage({ data, error }: Loaded<v1.ListInboxResponse>) {
  // A card stays after it has settled, so that whoever comes back from a login sees how it ended.
  const cards = useRef(new Map<string, v1.InboxItem>()).current;
  const waiting = data?.items ?? [];
  for (const item of waiting) {
    if (item.connection) {
      cards.set(item.id, item);
    }
  }
  const settled = [...cards.values()].filter((card) => !waiting.some((item) => item.id === card.id));
  const items = [...waiting, ...settled.slice(-SETTLED_CARDS)];
  items.sort((one, other) => ms(since(one)) - ms(since(other)));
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
              Questions, approvals, gates, blocked tasks, failed runs and logins show up here, and can be answered in
              place.
            </Empty>
          )}
        </div>
      </div>
    </>
  );
}
