// One column of a board, which draws only the cards that are in sight.
import { GitMerge, MessageSquare, Paperclip, type IconNode } from "lucide";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import type * as v1 from "../api/v1";
import { here } from "../route";
import { Icon, reveal, tone } from "../ui/basics";
import { sentence } from "../ui/format";
import type { Column } from "./tasks";

/** Every card has the same height, so that its place is known without drawing those above it. */
const CARD_PX = 96;
const SPARE_CARDS = 6;
const FETCH_AHEAD_CARDS = 60;

/** A card on its way to another column, by mouse or by keyboard. */
export interface Carried {
  task: v1.Task;
  to: v1.TaskStatus;
}

interface Props {
  column: Column;
  openId: string | null;
  carried: Carried | undefined;
  /** It is absent when nothing can be moved. */
  carry: ((carried: Carried | undefined) => void) | undefined;
  drop: () => void;
  onKeyDown: (event: KeyboardEvent, task: v1.Task) => void;
}

function Count({ icon, count, label }: { icon: IconNode; count: number; label: string }) {
  if (count === 0) {
    return null;
  }
  return (
    <span title={label}>
      <Icon of={icon} /> {count}
    </span>
  );
}

export function ColumnView({
  column: { status, tasks, count, fetchMore },
  openId,
  carried,
  carry,
  drop,
  onKeyDown,
}: Props) {
  const [topIndex, setTopIndex] = useState(0);
  const list = useRef<HTMLDivElement>(null);
  const first = Math.max(Math.min(topIndex, tasks.length) - SPARE_CARDS, 0);
  const end = topIndex + Math.ceil(innerHeight / CARD_PX) + SPARE_CARDS;
  useLayoutEffect(() => {
    if (end + FETCH_AHEAD_CARDS > tasks.length) {
      fetchMore?.();
    }
  });
  const onDragOver = (event: DragEvent) => {
    if (carried) {
      event.preventDefault();
      carry?.(carried.to === status ? carried : { ...carried, to: status });
    }
  };
  const onDrop = (event: DragEvent) => {
    event.preventDefault();
    drop();
  };
  const isFolded = count === 0 && tasks.length === 0;
  const isTarget = carried?.to === status && carried.task.status !== status;
  const card = (task: v1.Task, index: number) => (
    <li key={task.id} style={{ top: `${(first + index) * CARD_PX}px` }}>
      <a
        class={`task ${carried?.task.id === task.id ? "carried" : ""}`}
        href={here({ task: task.id })}
        data-task={task.id}
        aria-current={task.id === openId}
        aria-describedby="how-to-move"
        draggable={!!carry}
        onDragStart={() => carry?.({ task, to: status })}
        onDragEnd={() => carry?.(undefined)}
        onKeyDown={(event) => onKeyDown(event, task)}
      >
        <span class="name">{task.title}</span>
        <small class="row">
          <span class="tag clip">{task.assignee || "unassigned"}</span>
          {task.failure_count > 0 && <span class="status bad">{task.failure_count} failed</span>}
          <span class="grow" />
          {task.priority !== 0 && <span title="Priority">P{task.priority}</span>}
          <Count icon={GitMerge} count={task.parent_ids.length} label="Parents" />
          <Count icon={Paperclip} count={task.attachment_count} label="Attachments" />
          <Count icon={MessageSquare} count={task.comment_count} label="Comments" />
        </small>
      </a>
    </li>
  );
  return (
    <section
      class={`column ${isFolded ? "folded" : ""} ${isTarget ? "target" : ""}`}
      aria-label={sentence(status)}
      ref={tasks.some((task) => task.id === openId) ? reveal : undefined}
      onDragEnter={onDragOver}
      onDragOver={onDragOver}
      onDrop={onDrop}
    >
      <h2 class="row">
        <span class={`dot ${tone(status)}`} /> {sentence(status)}{" "}
        <span class="muted">{count.toLocaleString("en")}</span>
      </h2>
      <div class="cards" ref={list} onScroll={() => setTopIndex(Math.floor(list.current!.scrollTop / CARD_PX))}>
        <ul style={{ height: `${tasks.length * CARD_PX}px` }}>{tasks.slice(first, end).map(card)}</ul>
      </div>
    </section>
  );
}
