// Loads a board's columns in pages as they are scrolled to, and keeps them current from its records.
import { useMemo } from "preact/hooks";

import { read, type Refusal } from "../api/client";
import { all, useFollowed, useLoad, usePast, useRead } from "../api/hooks";
import type * as v1 from "../api/v1";
import { useRedraw } from "../atom";
import { ms } from "../ui/format";
import { usePushedAndPolledTasks } from "./limited";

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
const PAGE_SIZE = 100;

export interface Column {
  status: v1.TaskStatus;
  tasks: v1.Task[];
  count: number;
  /** It is absent once the whole column is loaded. */
  fetchMore?: () => void;
}

type Rank = [number, number, number];
const ranks = new WeakMap<v1.Task, Rank>();

/** The order of the gateway's own pages. */
function rank(task: v1.Task): Rank {
  const known = ranks.get(task);
  if (known) {
    return known;
  }
  const { finished = 0, created = 0 } = task.records ?? {};
  const computed: Rank = task.finished_at ? [-finished, 0, 0] : [-task.priority, ms(task.created_at), created];
  ranks.set(task, computed);
  return computed;
}

function compare(one: v1.Task, other: v1.Task): number {
  const first = rank(one);
  const second = rank(other);
  return first[0] - second[0] || first[1] - second[1] || first[2] - second[2];
}

/** The tasks of a board that have been loaded so far. */
class Pages {
  readonly tasks = new Map<string, v1.Task>();
  /** Where each column's next page begins, after which of its tasks. */
  readonly next = new Map<v1.TaskStatus, { token: string; lastTask?: v1.Task }>();
  readonly wanted = new Set<v1.TaskStatus>();
  version = 0;
  wantCount = 0;

  constructor(private board: string) {}

  static of(board: string, tasks: v1.Task[]): Pages {
    const pages = new Pages(board);
    for (const task of tasks) {
      pages.put(task);
    }
    return pages;
  }

  /** A page may be older than a frame that came meanwhile. */
  put(task: v1.Task): void {
    const knownSeq = this.tasks.get(task.id)?.records?.last ?? 0;
    const seq = task.records?.last ?? 0;
    if (seq >= knownSeq) {
      this.tasks.set(task.id, task);
      this.version++;
    }
  }

  async fetch(status: v1.TaskStatus, signal: AbortSignal): Promise<void> {
    const request = {
      board: this.board,
      statuses: [status],
      page_size: PAGE_SIZE,
      page_token: this.next.get(status)?.token,
    };
    const { tasks, next_page_token } = await read("TaskService/ListTasks", request, signal);
    for (const task of tasks) {
      this.put(task);
    }
    this.next.set(status, { token: next_page_token, lastTask: tasks.at(-1) });
    this.wanted.delete(status);
    this.version++;
  }

  /** It leaves out tasks beyond the last loaded page, which records have brought out of turn. */
  column(status: v1.TaskStatus): v1.Task[] {
    const { token, lastTask } = this.next.get(status) ?? {};
    const isBeyond = (task: v1.Task) => token && lastTask && compare(task, lastTask) > 0;
    return [...this.tasks.values()].filter((task) => task.status === status && !isBeyond(task)).sort(compare);
  }
}

interface LoadedBoard {
  columns?: Column[];
  /** The board's last record, or 0 if it cannot be followed. */
  head: number;
  /** The tasks that were last pushed, if the board cannot be followed. */
  pushedTasks?: v1.Task[];
  error?: Refusal;
  find: (id: string) => v1.Task | undefined;
}

export function useBoard(board: string, at: number | undefined): LoadedBoard {
  const pages = useMemo(() => new Pages(board), [board]);
  const redraw = useRedraw();
  // Frames begin where the board stood before its first page was read, so none is missed.
  const start = useRead("BoardService/GetBoard", { board });
  const take = ({ event, seq }: v1.Record) => {
    const task = event?.board?.task;
    if (!task) {
      return;
    }
    if (event.board?.deleted) {
      // A deleted task is kept in no column, so that an older page cannot bring it back.
      pages.put({ ...task, status: "unspecified", records: { ...task.records!, last: seq } });
    } else {
      pages.put(task);
    }
  };
  const live = useFollowed(start.data && `board/${board}`, take, start.data?.summary?.seq);
  const counts = useRead("BoardService/GetBoard", { board }, [live?.seq]).data?.summary?.counts;
  const load = async (signal: AbortSignal) => {
    const statuses = COLUMNS.filter((status) => !pages.next.has(status) || pages.wanted.has(status));
    await Promise.all(statuses.map((status) => pages.fetch(status, signal)));
    return pages;
  };
  const loaded = useLoad(start.data && board, load, [pages.wantCount]);
  // A token that is limited to profiles cannot follow a board, so the gateway pushes its tasks instead.
  const pushed = usePushedAndPolledTasks(board, COLUMNS, Boolean(live?.error));
  const pushedPages = useMemo(() => pushed.data && Pages.of(board, pushed.data), [board, pushed.data]);
  const current = pushedPages ?? loaded.data;
  const past = usePast(`board/${board}`, at);
  const want = (status: v1.TaskStatus) => {
    if (!pages.wanted.has(status)) {
      pages.wanted.add(status);
      pages.wantCount++;
      redraw();
    }
  };
  const columns = useMemo(() => {
    if (!current) {
      return undefined;
    }
    const pastTasks = past.rows && all(past.rows, "task").sort(compare);
    return COLUMNS.map((status): Column => {
      const currentTasks = current.column(status);
      const hasMore = Boolean(pages.next.get(status)?.token) && !live?.error;
      const fetchMore = hasMore ? () => want(status) : undefined;
      if (!pastTasks) {
        const total = hasMore ? counts?.[status] : undefined;
        return { status, tasks: currentTasks, count: total ?? currentTasks.length, fetchMore };
      }
      if (status === "done") {
        // A board's rows leave out finished tasks, so these come from the present pages.
        const tasks = currentTasks.filter((task) => (task.records?.finished ?? 0) <= past.seq);
        const count = past.rows?.get("totals")?.board_totals?.done_count ?? 0;
        return { status, tasks, count, fetchMore };
      }
      const tasks = pastTasks.filter((task) => task.status === status);
      return { status, tasks, count: tasks.length };
    });
  }, [current, pages.version, past.rows, counts]);
  return {
    columns,
    head: live?.error ? 0 : (live?.seq ?? 0),
    pushedTasks: pushed.data,
    error: start.error ?? loaded.error ?? pushed.error ?? past.error,
    find: (id) => current?.tasks.get(id),
  };
}
