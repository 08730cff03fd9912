// Tells when the tasks that do a workflow run's work have changed.
import { useListing } from "../api/listings";
import type * as v1 from "../api/v1";

/** The system board that holds the run's tasks. */
export function taskBoardOf(workflow: v1.Workflow): string {
  return `_${workflow.origin?.board ?? ""}`;
}

/**
 * The last record of that board, until the run has finished. The run's own records are not enough, because it records
 * an attempt before the board has created the task for it.
 */
export function useTaskBoardSeq(workflow: v1.Workflow | undefined): number | undefined {
  const isLive = workflow !== undefined && !workflow.finished_at;
  const { data } = useListing("boards", isLive ? { include_system: true } : undefined);
  if (!workflow) {
    return undefined;
  }
  return data?.boards.find(({ board }) => board?.id === taskBoardOf(workflow))?.seq;
}
