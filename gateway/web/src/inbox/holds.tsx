// What holds a workflow run or a task until a person answers.
import { send } from "../api/client";
import type * as v1 from "../api/v1";
import { Ago, Form, useAction } from "../ui/basics";
import { sentence } from "../ui/format";
import { Markdown } from "../ui/markdown";

export function GateForm({ runId, gate }: { runId: string; gate: v1.Gate }) {
  const [act, isBusy] = useAction();
  const release = (answer = "") =>
    act(() =>
      send("WorkflowService/ReleaseGate", { workflow_id: runId, node_id: gate.node_id, hold_id: gate.hold_id, answer }),
    );
  return (
    <fieldset key={gate.hold_id} class="stack tight" disabled={isBusy}>
      <p class="text">{gate.question || `May ${gate.node_id} pass?`}</p>
      {gate.context && <Markdown text={gate.context} />}
      {gate.error && <p class="note bad">{gate.error}</p>}
      <Form layout="row wrap" onSubmit={({ words }) => release(words)}>
        {gate.options.map((option, index) => (
          <button type="button" class={index === 0 ? "primary" : ""} onClick={() => release(option)}>
            {sentence(option)}
          </button>
        ))}
        <input
          class="grow"
          name="words"
          aria-label="Answer"
          placeholder={gate.options.length ? "Or in your own words" : "Your answer"}
          required
        />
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

export function HoldForm({ board, task }: { board: string; task: v1.Task }) {
  const [task_id, hold, review_id] = [task.id, task.hold, task.records?.run];
  const [act, isBusy] = useAction();
  // The key gives the next hold or review new buttons, which a click that was meant for this one does not press.
  return (
    <fieldset key={hold ? `hold ${hold.id}` : `review ${review_id}`} class="stack tight" disabled={isBusy}>
      <p class="text">{hold ? sentence(hold.reason) : "It is ready for your review."}</p>
      {hold ? (
        <Form
          layout="row wrap"
          onSubmit={({ answer }) =>
            act(() => send("TaskService/UnblockTask", { board, task_id, answer, hold_id: hold.id }))
          }
        >
          <input
            class="grow"
            name="answer"
            aria-label="Answer"
            placeholder={hold.kind === "needs_input" ? "Your answer" : "A note for its next run, if you like"}
          />
          <button class="primary">Unblock</button>
        </Form>
      ) : (
        <Form
          layout="row wrap"
          onSubmit={({ reason }) =>
            act(() => send("TaskService/RequestChanges", { board, task_id, reason, review_id }))
          }
        >
          <button
            type="button"
            class="primary"
            onClick={() => act(() => send("TaskService/CompleteTask", { board, task_id, review_id }))}
          >
            Approve
          </button>
          <input class="grow" name="reason" aria-label="Changes" placeholder="Or say what must change" required />
          <button>Request changes</button>
        </Form>
      )}
    </fieldset>
  );
}
