// The connection card, which draws the gateway's copy of an operation and sends a person's consent.
import { ExternalLink } from "lucide";
import { useRef, useState } from "preact/hooks";

import { asRefusal, read, send } from "../api/client";
import { useFollowed } from "../api/hooks";
import type * as v1 from "../api/v1";
import { sendAnswer } from "../inbox/items";
import { Ago, Fold, Form, Icon, Status, useAction } from "../ui/basics";
import { counted, exact, sentence, webLink, words } from "../ui/format";

type TargetAnswer = Pick<v1.TargetAnswer, "name"> & Partial<v1.TargetAnswer>;

const ENDINGS: Partial<Record<v1.SettledBy, string>> = {
  deadline: "Its time ran out.",
  interrupt: "It was called off.",
  continue: "You went on without the rest.",
};

function canRetry({ state }: v1.Target): boolean {
  return state === "failed" || state === "expired";
}

function takesApproval(target: v1.Target): boolean {
  return canRetry(target) || (target.state === "pending" && target.attempt === 0);
}

function TargetStatus({ target }: { target: v1.Target }) {
  if (target.state === "pending" && takesApproval(target)) {
    return <Status of="open" label="waits for approval" />;
  } else if (target.state === "pending" || target.state === "initiated") {
    return <Status of="running" label={target.connect_url ? "waits for a login" : "connecting"} />;
  }
  const tools =
    target.state === "connected" && target.kind === "mcp" ? `, with ${counted(target.tool_count, "tool")}` : "";
  return <Status of={target.state} label={words(target.state) + tools} />;
}

function RedirectForm() {
  const [act] = useAction();
  return (
    <Fold summary="The login ended at an error page">
      <Form
        layout="row"
        onSubmit={({ redirect_url }) => act(() => read("ConnectionService/CompleteLogin", { redirect_url }))}
      >
        <input
          class="grow"
          name="redirect_url"
          type="password"
          autocomplete="off"
          aria-label="The address of that page"
          placeholder="Paste its address"
          required
        />
        <button>Finish</button>
      </Form>
    </Fold>
  );
}

function TargetRow({
  target,
  isOpen,
  isLocked,
  answer,
}: {
  target: v1.Target;
  isOpen: boolean;
  isLocked: boolean;
  answer: (given: TargetAnswer) => void;
}) {
  // The draft is kept here and not in the fields, which leave the page while an attempt is under way.
  const [draft, setDraft] = useState<Record<string, string>>({});
  const link = webLink(target.connect_url);
  const { name } = target;
  const skip = (
    <button type="button" class="plain" disabled={isLocked} onClick={() => answer({ name, skip: true })}>
      Skip
    </button>
  );
  const drawField = (field: v1.SetupField) => (
    <label key={field.name}>
      {field.prompt || field.name}
      <input
        {...(field.secret ? ({ type: "password" } as const) : ({ type: "text" } as const))}
        autocomplete="off"
        spellcheck={false}
        required={field.required && !field.is_set && !field.default_value}
        placeholder={field.is_set ? "Kept as it is" : field.default_value || (field.required ? field.name : "Optional")}
        value={draft[field.name] ?? ""}
        onInput={({ currentTarget: { value } }) => setDraft((before) => ({ ...before, [field.name]: value }))}
      />
    </label>
  );
  return (
    <li class="stack tight" aria-label={name}>
      <div class="stack tight" aria-live="polite" aria-atomic="true">
        <div class="row">
          <b class="grow clip">{name}</b> <TargetStatus target={target} />
        </div>
        {(target.detail || target.discovery_error) && (
          <p class={canRetry(target) ? "note bad" : "muted"}>{sentence(target.detail || target.discovery_error)}</p>
        )}
      </div>
      {isOpen && takesApproval(target) && (
        <Form layout="stack tight" onSubmit={() => answer({ name, values: draft })}>
          {target.summary && <pre class="whole">{exact(target.summary)}</pre>}
          {target.instructions && <p class="muted text">{target.instructions}</p>}
          {target.fields.map(drawField)}
          <div class="row">
            <button class="primary" disabled={isLocked}>
              {canRetry(target) ? "Try again" : sentence(target.action)}
            </button>
            {skip}
          </div>
        </Form>
      )}
      {link && (
        <div class="row">
          <a class="button primary" href={link} title={link} target="_blank" rel="noopener noreferrer">
            Log in <Icon of={ExternalLink} />
          </a>
          {isOpen && !takesApproval(target) && skip}
        </div>
      )}
      {link && target.kind === "mcp" && <RedirectForm />}
    </li>
  );
}

export function Card({ connection }: { connection: v1.Connection }) {
  const { id: connection_id, seq, status, targets } = connection;
  const [act] = useAction();
  const [lockedSeq, setLockedSeq] = useState(-1);
  const sentSeq = useRef(-1);
  const [refusal, setRefusal] = useState("");
  const isOpen = status === "open";
  const isLocked = lockedSeq >= seq;
  const item = { stream: `connection/${connection_id}`, id: connection_id };
  const lock = (atSeq: number) => {
    sentSeq.current = atSeq;
    setLockedSeq(atSeq);
  };
  // Consent is sent once, until a newer copy of the card comes or the consent is refused.
  const sendOnce = (command: () => Promise<unknown>) => {
    if (sentSeq.current >= seq) {
      return;
    }
    lock(seq);
    setRefusal("");
    command().catch((error) => {
      lock(-1);
      setRefusal(asRefusal(error).message);
    });
  };
  const answer = (given: TargetAnswer) => {
    const hasValues = Object.keys(given.values ?? {}).length > 0;
    // The inbox's words apply to every target of a card, and cannot carry setup values.
    if (hasValues || targets.length > 1) {
      sendOnce(() => send("ConnectionService/AnswerConnection", { connection_id, answers: [given] }));
    } else {
      sendOnce(() => sendAnswer(item, { words: [given.skip ? "skip" : "approve"] }));
    }
  };
  const moveOn = () => sendOnce(() => sendAnswer(item, { words: ["continue"] }));
  const cancel = () => act(() => sendAnswer(item, { words: ["cancel"] }));
  return (
    <div class="stack">
      <ul class="targets">
        {targets.map((target) => (
          <TargetRow key={target.name} target={target} isOpen={isOpen} isLocked={isLocked} answer={answer} />
        ))}
      </ul>
      {refusal && (
        <p class="note bad" role="alert">
          {sentence(refusal)}
        </p>
      )}
      {isOpen ? (
        <div class="row wrap">
          <small class="grow">
            Closes <Ago time={connection.deadline} />. Secrets go to the vault, and no agent sees them.
          </small>
          {targets.length > 1 && (
            <button class="plain" disabled={isLocked} onClick={moveOn}>
              Go on without the rest
            </button>
          )}
          <button class="plain" onClick={cancel}>
            Cancel
          </button>
        </div>
      ) : (
        ENDINGS[connection.settled_by] && <small>{ENDINGS[connection.settled_by]}</small>
      )}
    </div>
  );
}

/** The copy to show. One that is not newer is ignored, and nothing reopens a settled card. */
function newest(shown: v1.Connection, copy: v1.Connection | undefined): v1.Connection {
  return copy && copy.seq > shown.seq && shown.status !== "settled" ? copy : shown;
}

/** A card that follows its own stream, from a copy that a listing or a session has. Give it its id as its key. */
export function LiveCard({ copy }: { copy: v1.Connection }) {
  const shown = useRef(copy);
  const live = useFollowed(copy.seq > 0 ? `connection/${copy.id}` : undefined);
  shown.current = newest(newest(shown.current, copy), live?.rows.get("connection")?.connection);
  return <Card connection={shown.current} />;
}
