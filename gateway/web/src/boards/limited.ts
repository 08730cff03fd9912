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

/** Rises on a timer while `isWanted`, because nothing tells such a token of a change outside the pushed page. */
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

/** The tasks of the columns, or nothing unless `isWanted`. */
export function usePushedTasks(board: string, statuses: v1.TaskStatus[], isWanted: boolean): Loaded<v1.Task[]> {
  const pushed = useListing("tasks", isWanted ? { board, page_size: PUSHED_TASKS } : undefined);
  const page = pushed.data;
  const lastTask = page?.tasks.at(-1);
  // The page goes column by column, so a long column would make those after it look empty.
  let unreached: v1.TaskStatus[] = [];
  if (page?.next_page_token && lastTask) {
    unreached = statuses.slice(statuses.indexOf(lastTask.status) + 1);
  }
  const rereadCount = useRereadCount(unreached.length > 0);
  const key = unreached.length > 0 ? board : undefined;
  const rest = useLoad(key, (signal) => readFirstPages(board, unreached, signal), [page, rereadCount]);
  const tasks = useMemo(() => page && [...page.tasks, ...(rest.data ?? [])], [page, rest.data]);
  return { data: tasks, error: pushed.error ?? rest.error };
}
