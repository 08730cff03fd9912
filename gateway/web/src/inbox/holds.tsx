// The forms that answer a gate, a held task, a review, or the held slot of a schedule.
import { send } from "../api/client";
import type * as v1 from "../api/v1";
import { Ago, Form, useAction } from "../ui/basics";
import { dateAndTime, sentence } from "../ui/format";
import { Markdown } from "../ui/markdown";
import { useAnswer, type ItemRef } from "./items";

/** The holds whose task may be better dropped than run, each with what it means to run it. */
const UNBLOCK_WARNINGS: Partial<Record<v1.BlockKind, string>> = {
  abandoned_parent: "Unblock lets it start without that work.",
  restored: "Unblock runs it, perhaps for a second time.",
};
const HOLD_LABELS: Record<string, string> = { release: "Unblock", archive: "Archive" };

export function GateForm({ item, gate }: { item: ItemRef; gate: v1.Gate }) {
  const [answer, isBusy] = useAnswer(item);
  const hasOptions = gate.options.length > 0;
  const choose = (option: string) => answer({ words: [option] });
  const submit = ({ words = "", other }: Record<string, string>) => answer({ words: [words], other: Boolean(other) });
  return (
    <fieldset key={gate.hold_id} class="stack tight" disabled={isBusy}>
      <p class="text">{gate.question || `May ${gate.node_id} pass?`}</p>
      {gate.context && <Markdown text={gate.context} />}
      {gate.error && <p class="note bad">{gate.error}</p>}
      <Form layout="row wrap" onSubmit={submit}>
        {gate.options.map((option, index) => (
          <button type="button" class={index === 0 ? "primary" : ""} onClick={() => choose(option)}>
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

function HoldField({ hold }: { hold: v1.Hold }) {
  const placeholder = hold.kind === "needs_input" ? "Your answer" : "A note for its next run, if you like";
  return <input class="grow" name="text" aria-label="Answer" placeholder={placeholder} />;
}

/** A hold with choices takes one of them, with the text as a note. Any other takes the text as its answer. */
function HoldForm({ item, hold }: { item: v1.InboxItem; hold: v1.Hold }) {
  const [answer, isBusy] = useAnswer(item);
  const warning = UNBLOCK_WARNINGS[hold.kind];
  const submit = ({ choice, text = "" }: Record<string, string>) => {
    if (choice) {
      answer({ words: [choice], comment: text });
    } else {
      answer({ words: [text] });
    }
  };
  return (
    <fieldset class="stack tight" disabled={isBusy}>
      <p class="text">{sentence(hold.reason)}</p>
      {warning && <p class="muted">{warning}</p>}
      <Form layout="row wrap" onSubmit={submit}>
        <HoldField hold={hold} />
        {item.choices.length === 0 && <button class="primary">Unblock</button>}
        {item.choices.map((choice, index) => (
          <button name="choice" value={choice} class={index === 0 ? "primary" : ""}>
            {HOLD_LABELS[choice] ?? sentence(choice)}
          </button>
        ))}
      </Form>
    </fieldset>
  );
}

/** A hold in Todo or Scheduled is not in the inbox, so it is released with the board's own call. */
export function ParkedTaskForm({ board, taskId, hold }: { board: string; taskId: string; hold: v1.Hold }) {
  const [act, isBusy] = useAction();
  const submit = ({ text }: Record<string, string>) =>
    act(() => send("TaskService/UnblockTask", { board, task_id: taskId, hold_id: hold.id, answer: text }));
  return (
    <fieldset key={hold.id} class="stack tight" disabled={isBusy}>
      <p class="text">{sentence(hold.reason)}</p>
      <Form layout="row wrap" onSubmit={submit}>
        <HoldField hold={hold} />
        <button class="primary">Unblock</button>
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

function ReviewForm({ item, task }: { item: ItemRef; task: v1.Task }) {
  const [answer, isBusy] = useAnswer(item);
  const approve = () => answer({ words: ["approve"] });
  const requestChanges = (reason = "") => answer({ words: ["changes", reason] });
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

export function TaskForm({ item, task }: { item: v1.InboxItem; task: v1.Task }) {
  // The key gives the next hold or review new buttons, which a click that was meant for this one does not press.
  if (task.hold) {
    return <HoldForm key={item.id} item={item} hold={task.hold} />;
  }
  return <ReviewForm key={item.id} item={item} task={task} />;
}

export function SlotForm({ item, schedule, slot }: { item: ItemRef; schedule: v1.Schedule; slot: string }) {
  const [answer, isBusy] = useAnswer(item);
  return (
    <fieldset key={slot} class="stack tight" disabled={isBusy}>
      <p>It was due on {dateAndTime(slot)}, and may have run since the backup was taken.</p>
      <p class="muted">{sentence(schedule.summary)}</p>
      <div class="row wrap">
        <button class="primary" onClick={() => answer({ words: ["run"] })}>
          Run now
        </button>
        <button onClick={() => answer({ words: ["skip"] })}>Skip</button>
      </div>
    </fieldset>
  );
}
