// What holds a workflow run, a task or a schedule's slot until a person answers.
import { send } from "../api/client";
import type * as v1 from "../api/v1";
import { Ago, Form, useAction } from "../ui/basics";
import { dateAndTime, sentence } from "../ui/format";
import { Markdown } from "../ui/markdown";

/** The holds whose task may be better dropped than run, each with what it means to run it. */
const UNBLOCK_WARNINGS: Partial<Record<v1.BlockKind, string>> = {
  abandoned_parent: "Unblock lets it start without that work.",
  restored: "Unblock runs it, perhaps for a second time.",
};

export function GateForm({ runId, gate }: { runId: string; gate: v1.Gate }) {
  const [act, isBusy] = useAction();
  const hasOptions = gate.options.length > 0;
  const release = (answer = "", other = false) =>
    act(() =>
      send("WorkflowService/ReleaseGate", {
        workflow_id: runId,
        node_id: gate.node_id,
        hold_id: gate.hold_id,
        answer,
        other,
      }),
    );
  return (
    <fieldset key={gate.hold_id} class="stack tight" disabled={isBusy}>
      <p class="text">{gate.question || `May ${gate.node_id} pass?`}</p>
      {gate.context && <Markdown text={gate.context} />}
      {gate.error && <p class="note bad">{gate.error}</p>}
      <Form layout="row wrap" onSubmit={({ words, other }) => release(words, !!other)}>
        {gate.options.map((option, index) => (
          <button type="button" class={index === 0 ? "primary" : ""} onClick={() => release(option)}>
            {sentence(option)}
          </button>
        ))}
        <input
          class="grow"
          name="words"
          aria-label="Answer"
          placeholder={hasOptions ? "Or in your own words" : "Your answer"}
          required
        />
        {hasOptions && (
          <label class="check" title="The answer is meant to be none of the options">
            <input type="checkbox" name="other" /> Other
          </label>
        )}
        <button>Answer</button>
      </Form>
      {gate.default_option && gate.expires_at && (
        <small>
          It takes “{gate.default_option}” <Ago time={gate.expires_at} />.
        </small>
      )}
    </fieldset>
  );
}

function UnblockForm({ board, taskId, hold }: { board: string; taskId: string; hold: v1.Hold }) {
  const [act, isBusy] = useAction();
  const request = { board, task_id: taskId };
  const warning = UNBLOCK_WARNINGS[hold.kind];
  const unblock = (answer = "") => act(() => send("TaskService/UnblockTask", { ...request, answer, hold_id: hold.id }));
  const archive = () => act(() => send("TaskService/UpdateTask", { ...request, changes: { status: "archived" } }));
  return (
    <fieldset class="stack tight" disabled={isBusy}>
      <p class="text">{sentence(hold.reason)}</p>
      {warning && <p class="muted">{warning}</p>}
      <Form layout="row wrap" onSubmit={({ answer }) => unblock(answer)}>
        <input
          class="grow"
          name="answer"
          aria-label="Answer"
          placeholder={hold.kind === "needs_input" ? "Your answer" : "A note for its next run, if you like"}
        />
        <button class="primary">Unblock</button>
        {warning && (
          <button type="button" onClick={archive}>
            Archive
          </button>
        )}
      </Form>
    </fieldset>
  );
}

function ReviewRequest({ review }: { review: v1.Review | null }) {
  if (!review?.needs_person) {
    return <p>It is ready for your review.</p>;
  }
  const remarks = review.remarks.trim();
  if (!remarks) {
    return <p>Its reviewer gave no verdict, and said nothing.</p>;
  }
  return (
    <>
      <p>Its reviewer gave no verdict, and said:</p>
      <pre class="whole">{remarks}</pre>
    </>
  );
}

function ReviewForm({ board, task }: { board: string; task: v1.Task }) {
  const [act, isBusy] = useAction();
  const request = { board, task_id: task.id, review_id: task.records?.run };
  const approve = () => act(() => send("TaskService/CompleteTask", request));
  const requestChanges = (reason = "") => act(() => send("TaskService/RequestChanges", { ...request, reason }));
  return (
    <fieldset class="stack tight" disabled={isBusy}>
      <ReviewRequest review={task.review} />
      <Form layout="row wrap" onSubmit={({ reason }) => requestChanges(reason)}>
        <button type="button" class="primary" onClick={approve}>
          Approve
        </button>
        <input class="grow" name="reason" aria-label="Changes" placeholder="Or say what must change" required />
        <button>Request changes</button>
      </Form>
    </fieldset>
  );
}

export function HoldForm({ board, task }: { board: string; task: v1.Task }) {
  // The key gives the next hold or review new buttons, which a click that was meant for this one does not press.
  if (task.hold) {
    return <UnblockForm key={task.hold.id} board={board} taskId={task.id} hold={task.hold} />;
  }
  return <ReviewForm key={task.records?.run} board={board} task={task} />;
}

export function SlotForm({ schedule, slot }: { schedule: v1.Schedule; slot: string }) {
  const [act, isBusy] = useAction();
  const release = (skip: boolean) => act(() => send("ScheduleService/ReleaseSlot", { schedule_id: schedule.id, skip }));
  return (
    <fieldset key={slot} class="stack tight" disabled={isBusy}>
      <p>It was due on {dateAndTime(slot)}, and may have run since the backup was taken.</p>
      <p class="muted">{sentence(schedule.summary)}</p>
      <div class="row wrap">
        <button class="primary" onClick={() => release(false)}>
          Run now
        </button>
        <button onClick={() => release(true)}>Skip</button>
      </div>
    </fieldset>
  );
}
