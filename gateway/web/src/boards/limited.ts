// Keeps a board current for a token that is limited to profiles, which may not follow the board's stream.
import { useEffect, useMemo, useState } from "preact/hooks";

import { read } from "../api/client";
import { useLoad, type Loaded } from "../api/hooks";
import { useListing } from "../api/listings";
import type * as v1 from "../api/v1";

const PUSHED_TASKS = 500;
const REREAD_EVERY_MS = 2000;

async function readFirstPages(board: string, statuses: v1.TaskStatus[], signal: AbortSignal): Promise<v1.Task[]> {
  const reads = statuses.map((status) => read("TaskService/ListTasks", { board, statuses: [status] }, signal));
  const pages = await Promise.all(reads);
  return pages.flatMap((page) => page.tasks);
}

/**
 * Returns a counter that goes up every `REREAD_EVERY_MS` while `isWanted` and the tab is visible. A load that lists
 * it as a dependency therefore polls. The gateway pushes only one page of tasks to a limited token, so polling is the
 * only way to learn of a change outside that page.
 */
export function useRereadCount(isWanted: boolean): number {
  const [count, setCount] = useState(0);
  useEffect(() => {
    if (!isWanted) {
      return;
    }
    const timer = setInterval(() => {
      if (!document.hidden) {
        setCount((earlier) => earlier + 1);
      }
    }, REREAD_EVERY_MS);
    return () => clearInterval(timer);
  }, [isWanted]);
  return count;
}

/**
 * Returns a board's tasks, or no data unless `isWanted`. The gateway pushes the first `PUSHED_TASKS` of them, and the
 * first page of each later column is polled. `statuses` must be every status but `archived`, in the gateway's order.
 */
export function usePushedAndPolledTasks(
  board: string,
  statuses: v1.TaskStatus[],
  isWanted: boolean,
): Loaded<v1.Task[]> {
  const pushed = useListing("tasks", isWanted ? { board, page_size: PUSHED_TASKS } : undefined);
  const page = pushed.data;
  const lastTask = page?.tasks.at(-1);
  // The page goes column by column, so a long column would make those after it look empty.
  let unreached: v1.TaskStatus[] = [];
  if (page?.next_page_token && lastTask) {
    // The page holds no archived task, so `statuses` always includes the status of its last task.
    unreached = statuses.slice(statuses.indexOf(lastTask.status) + 1);
  }
  const rereadCount = useRereadCount(unreached.length > 0);
  const key = unreached.length > 0 ? board : undefined;
  const rest = useLoad(key, (signal) => readFirstPages(board, unreached, signal), [page, rereadCount]);
  const tasks = useMemo(() => page && [...page.tasks, ...(rest.data ?? [])], [page, rest.data]);
  return { data: tasks, error: pushed.error ?? rest.error };
}
