// A board's columns: pages that are fetched as they are scrolled to, kept current by its frames.
import { useMemo } from "preact/hooks";

import { read, refreshCount, type Refusal } from "../api/client";
import { all, useFollowed, useLoad, usePast, useRead } from "../api/hooks";
import type * as v1 from "../api/v1";
import { useAtom, useRedraw } from "../atom";
import { useInbox } from "../inbox/items";
import { ms } from "../ui/format";

export const COLUMNS: v1.TaskStatus[] = [
  "triage",
  "todo",
  "scheduled",
  "ready",
  "running",
  "blocked",
  "review",
  "done",
];
const PAGE = 100;

export interface Column {
  status: v1.TaskStatus;
  tasks: v1.Task[];
  count: number;
  /** Absent once it is all there. */
  fetchMore?: () => void;
}

type Rank = [number, number, number];
const ranks = new WeakMap<v1.Task, Rank>();

/** The order of the gateway's own pages. */
function rank(task: v1.Task): Rank {
  const { finished = 0, created = 0 } = task.records ?? {};
  const own: Rank =
    ranks.get(task) ?? (task.finished_at ? [-finished, 0, 0] : [-task.priority, ms(task.created_at), created]);
  ranks.set(task, own);
  return own;
}

function compare(one: v1.Task, other: v1.Task): number {
  const [first, second] = [rank(one), rank(other)];
  return first[0] - second[0] || first[1] - second[1] || first[2] - second[2];
}

class Pages {
  readonly tasks = new Map<string, v1.Task>();
  /** Where each column's next page begins, after which of its tasks. */
  readonly next = new Map<v1.TaskStatus, { token: string; edge?: v1.Task }>();
  readonly wanted = new Set<v1.TaskStatus>();
  version = 0;
  askCount = 0;

  constructor(private board: string) {}

  /** A page may be older than a frame that came meanwhile. */
  put(task: v1.Task): void {
    if ((task.records?.last ?? 0) >= (this.tasks.get(task.id)?.records?.last ?? 0)) {
      this.tasks.set(task.id, task);
      this.version++;
    }
  }

  async fetch(status: v1.TaskStatus, signal: AbortSignal): Promise<void> {
    const request = {
      board: this.board,
      statuses: [status],
      page_size: PAGE,
      page_token: this.next.get(status)?.token,
    };
    const { tasks, next_page_token } = await read("TaskService/ListTasks", request, signal);
    tasks.forEach((task) => this.put(task));
    this.next.set(status, { token: next_page_token, edge: tasks.at(-1) });
    this.wanted.delete(status);
    this.version++;
  }

  /** Without those beyond its last page, which frames have brought out of turn. */
  column(status: v1.TaskStatus): v1.Task[] {
    const { token, edge } = this.next.get(status) ?? {};
    return [...this.tasks.values()]
      .filter((task) => task.status === status && !(token && edge && compare(task, edge) > 0))
      .sort(compare);
  }
}

export function useBoard(
  board: string,
  at: number | undefined,
): { columns?: Column[]; head: number; error?: Refusal; find: (id: string) => v1.Task | undefined } {
  const [pages, redraw] = [useMemo(() => new Pages(board), [board]), useRedraw()];
  // Frames begin where the board stood before its first page was read, so none is missed.
  const start = useRead("BoardService/GetBoard", { board });
  const take = ({ event, seq }: v1.Record) => {
    const task = event?.board?.task;
    if (task) {
      pages.put(
        event.board?.deleted ? { ...task, status: "unspecified", records: { ...task.records!, last: seq } } : task,
      );
    }
  };
  const live = useFollowed(start.data && `board/${board}`, take, start.data?.summary?.seq);
  const counts = useRead("BoardService/GetBoard", { board }, [live?.seq]).data?.summary?.counts;
  const load = async (signal: AbortSignal) => {
    // A token that is limited to profiles cannot follow a board, so it reads the first pages afresh.
    const own = live?.error ? new Pages(board) : pages;
    await Promise.all(
      COLUMNS.filter((status) => !own.next.has(status) || own.wanted.has(status)).map((status) =>
        own.fetch(status, signal),
      ),
    );
    return own;
  };
  const refreshes = useAtom(refreshCount);
  const inbox = useInbox().data;
  const loaded = useLoad(start.data && board, load, [pages.askCount, refreshes, inbox]);
  const past = usePast(`board/${board}`, at);
  const columns = useMemo(() => {
    const then = past.rows && all(past.rows, "task").sort(compare);
    return (
      loaded.data &&
      COLUMNS.map((status): Column => {
        const want = () => {
          if (!pages.wanted.has(status)) {
            pages.wanted.add(status);
            pages.askCount++;
            redraw();
          }
        };
        const [now, fetchMore] = [
          loaded.data!.column(status),
          pages.next.get(status)?.token && !live?.error ? want : undefined,
        ];
        if (!then) {
          return { status, tasks: now, count: fetchMore ? (counts?.[status] ?? now.length) : now.length, fetchMore };
        } else if (status === "done") {
          const tasks = now.filter((task) => (task.records?.finished ?? 0) <= past.seq);
          return { status, tasks, count: past.rows?.get("totals")?.board_totals?.done_count ?? 0, fetchMore };
        }
        const tasks = then.filter((task) => task.status === status);
        return { status, tasks, count: tasks.length };
      })
    );
  }, [loaded.data, pages.version, past.rows, counts]);
  return {
    columns,
    head: live?.error ? 0 : (live?.seq ?? 0),
    error: start.error ?? loaded.error ?? past.error,
    find: (id) => loaded.data?.tasks.get(id),
  };
}
