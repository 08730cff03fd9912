// Says why a workflow run ended with work left undone, and offers to resume or dismiss it.
import type * as v1 from "../api/v1";
import { useAnswer, type ItemRef } from "../inbox/items";
import { sentence } from "../ui/format";

/** What resuming does to a run in the inbox. A stopped run is there only if a restore stopped it. */
const ADVICE: Partial<Record<v1.WorkflowStatus, string>> = {
  failed: "Resume tries what failed again.",
  partial: "Only part of its work is done. Resume tries the rest.",
  stopped: "A restore stopped it. Resume may do some of its work a second time.",
};

export function RunEnding({ workflow }: { workflow: v1.Workflow }) {
  return (
    <div class="stack tight">
      <p class={`note ${workflow.status === "partial" ? "warn" : "bad"}`}>{sentence(workflow.error)}</p>
      {workflow.in_inbox && <p class="muted">{ADVICE[workflow.status]} Dismiss only takes it out of the inbox.</p>}
    </div>
  );
}

export function EndedRunForm({ item, workflow }: { item: ItemRef; workflow: v1.Workflow }) {
  const [answer, isBusy] = useAnswer(item);
  // The key gives a run that has failed again new buttons, which a click that was meant for the old ones does not press.
  return (
    <fieldset key={workflow.finished_at} class="stack tight" disabled={isBusy}>
      <RunEnding workflow={workflow} />
      <div class="row wrap">
        <button class="primary" onClick={() => answer({ words: ["resume"] })}>
          Resume
        </button>
        <button onClick={() => answer({ words: ["dismiss"] })}>Dismiss</button>
      </div>
    </fieldset>
  );
}
