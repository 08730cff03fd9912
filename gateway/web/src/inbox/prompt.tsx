// The forms that answer a session's prompt, which is an approval or some questions.
import type * as v1 from "../api/v1";
import { Ago, Form } from "../ui/basics";
import { exact } from "../ui/format";
import { useAnswer, type InboxAnswer, type ItemRef } from "./items";

const CHOICE_LABELS: Partial<Record<v1.ApprovalChoice, string>> = {
  once: "Allow once",
  session: "For this session",
  always: "Always",
  deny: "Deny",
};
const CHOICE_CLASSES: Partial<Record<v1.ApprovalChoice, string>> = { once: "primary", deny: "danger" };

type Answering = (answer: InboxAnswer) => void;

function ApprovalForm({
  approval,
  deadline,
  answer,
}: {
  approval: v1.Approval;
  deadline: string | null;
  answer: Answering;
}) {
  // Enter in the remark would press the first button, which allows.
  const ignoreEnter = (event: KeyboardEvent) => {
    if (event.key === "Enter") {
      event.preventDefault();
    }
  };
  const canLast = approval.choices.includes("session") || approval.choices.includes("always");
  const coversMore = approval.pattern !== approval.action && !approval.pattern.startsWith("sha256:");
  return (
    <Form onSubmit={({ choice = "", comment }) => answer({ words: [choice], comment })}>
      <pre class="whole">{exact(approval.action)}</pre>
      <p class="muted">
        {approval.description} Silence denies it <Ago time={deadline} />.
      </p>
      {canLast && coversMore && (
        <p class="muted">
          Allowing it for longer covers <code>{exact(approval.pattern)}</code>
        </p>
      )}
      <div class="row wrap">
        {approval.choices.map((choice) => (
          <button name="choice" value={choice} class={CHOICE_CLASSES[choice]}>
            {CHOICE_LABELS[choice]}
          </button>
        ))}
        <input class="grow" name="comment" aria-label="Remark" placeholder="Add a remark" onKeyDown={ignoreEnter} />
      </div>
    </Form>
  );
}

function QuestionForm({ question, answer }: { question: v1.Question; answer: Answering }) {
  const give = (words: string[]) => {
    if (words.length > 0) {
      answer({ question_id: question.id, words });
    }
  };
  const option = (choice: string, index: number) =>
    question.multi_select ? (
      <label class="check">
        <input type="checkbox" name={`choice${index}`} value={choice} /> {choice}
      </label>
    ) : (
      <button type="button" class={index === 0 ? "primary" : ""} onClick={() => give([choice])}>
        {choice}
      </button>
    );
  return (
    <Form layout="stack tight" onSubmit={(values) => give(Object.values(values).filter((value) => value.trim()))}>
      <p class="text">{question.text}</p>
      {question.answer.length > 0 ? (
        <p class="muted">→ {question.answer.join(", ")}</p>
      ) : (
        <div class="row wrap">
          {question.choices.map(option)}
          <input
            class="grow"
            name="words"
            aria-label={`Answer: ${question.text}`}
            placeholder={question.choices.length ? "Or in your own words" : "Your answer"}
          />
          <button>Answer</button>
        </div>
      )}
    </Form>
  );
}

export function PromptForm({ item, prompt }: { item: ItemRef; prompt: v1.Prompt }) {
  const [answer, isBusy] = useAnswer(item);
  return (
    <fieldset class="stack" disabled={isBusy}>
      {prompt.approval && <ApprovalForm approval={prompt.approval} deadline={prompt.deadline} answer={answer} />}
      {prompt.clarify?.questions.map((question) => (
        <QuestionForm key={question.id} question={question} answer={answer} />
      ))}
      {prompt.clarify && (
        <div class="row">
          <button class="plain" onClick={() => answer({ skip: true })}>
            {prompt.clarify.questions.length > 1 ? "Skip the rest" : "Skip"}
          </button>
        </div>
      )}
    </fieldset>
  );
}
