// The small components and hooks that every page is built from.
import { X, type IconNode } from "lucide";
import { h, type ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import { asRefusal, type Refusal } from "../api/client";
import { Atom, useAtom } from "../atom";
import { ago, sentence, words } from "./format";

interface Children {
  children?: ComponentChildren;
}

const STATUSES_BY_TONE = {
  good: ["done", "completed", "connected", "enabled", "answered"],
  busy: ["running", "initiated", "in_progress"],
  warn: ["held", "blocked", "partial", "open", "login_required"],
  bad: ["failed", "expired", "crashed", "timed_out", "spawn_failed", "stale", "protocol_violation"],
  info: ["ready", "review", "review_requested"],
};
const TOAST_MS = 8000;

/** The class that gives a status its colour. */
export function tone(status: string): string {
  for (const [name, statuses] of Object.entries(STATUSES_BY_TONE)) {
    if (statuses.includes(status)) {
      return name;
    }
  }
  return "quiet";
}

export function Icon({ of }: { of: IconNode }) {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      {of.map(([tag, attributes]) => h(tag, attributes))}
    </svg>
  );
}

interface IconButtonProps {
  icon: IconNode;
  label: string;
  /** It sends nothing, and may be pressed in quick succession. */
  repeats?: true;
  onClick: () => void;
}

export function IconButton({ icon, label, repeats, onClick }: IconButtonProps) {
  return (
    <button
      type="button"
      class="plain square"
      aria-label={label}
      title={label}
      data-repeats={repeats}
      onClick={onClick}
    >
      <Icon of={icon} />
    </button>
  );
}

export function Status({ of, label }: { of: string; label?: string }) {
  return <span class={`status ${tone(of)}`}>{label ?? words(of)}</span>;
}

/** It ticks so that relative times are drawn again. */
export const clock = new Atom(Date.now());
setInterval(() => clock.set(Date.now()), 1000);

export function Ago({ time }: { time: string | null | undefined }) {
  const [text, setText] = useState("");
  useLayoutEffect(() => {
    const update = () => setText(time ? ago(time) : "");
    update();
    return clock.listen(update);
  }, [time]);
  if (!time) {
    return null;
  }
  return (
    <time dateTime={time} title={new Date(time).toLocaleString()}>
      {text}
    </time>
  );
}

/** Runstead's own messages set commands in backticks. */
export function WithCode({ text }: { text: string }) {
  return <>{text.split("`").map((part, index) => (index % 2 ? <code>{part}</code> : part))}</>;
}

export function Empty({ icon, title, children }: { icon: IconNode; title: string } & Children) {
  return (
    <div class="empty">
      <Icon of={icon} />
      <h2>{title}</h2>
      <p>{children}</p>
    </div>
  );
}

/** It stands in place of what is still loading, or was refused. */
export function Pending({ error }: { error?: Refusal }) {
  return error ? (
    <p class="note bad spaced" role="alert">
      <WithCode text={sentence(error.message)} />
    </p>
  ) : (
    <p class="loading">Loading…</p>
  );
}

const toast = new Atom<{ text: string } | undefined>(undefined);

export function Toast() {
  const shown = useAtom(toast);
  useEffect(() => {
    const timer = setTimeout(() => toast.set(undefined), TOAST_MS);
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <div role="alert">
      {shown && (
        <div class="toast">
          <span>
            <WithCode text={sentence(shown.text)} />
          </span>
          <IconButton icon={X} label="Dismiss" onClick={() => toast.set(undefined)} />
        </div>
      )}
    </div>
  );
}

/** Returns a function that runs one piece of work at a time and shows a refusal, and whether work is under way. */
export function useAction(): [(work: () => Promise<unknown>) => void, boolean] {
  const [isBusy, setBusy] = useState(false);
  const isRunning = useRef(false);
  const setRunning = (value: boolean) => {
    // The ref changes at once, whereas the state changes only with the next redraw.
    isRunning.current = value;
    setBusy(value);
  };
  const act = (work: () => Promise<unknown>) => {
    if (isRunning.current) {
      return;
    }
    setRunning(true);
    void work()
      .catch((error) => toast.set({ text: asRefusal(error).message }))
      .finally(() => setRunning(false));
  };
  return [act, isBusy];
}

export function Form({
  onSubmit,
  children,
  layout = "stack",
}: { onSubmit: (values: Record<string, string>, form: HTMLFormElement) => void; layout?: string } & Children) {
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    const form = event.currentTarget as HTMLFormElement;
    onSubmit(Object.fromEntries(new FormData(form, event.submitter)) as Record<string, string>, form);
  };
  return (
    <form class={layout} onSubmit={submit}>
      {children}
    </form>
  );
}

export function Dialog({ title, onClose, children }: { title: string; onClose: () => void } & Children) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <header class="row">
        <h2 class="grow">{title}</h2>
        <IconButton icon={X} label="Close" onClick={onClose} />
      </header>
      {children}
      <Toast />
    </dialog>
  );
}

/** A panel beside the page, which takes the focus and gives it back. */
export function Drawer({ title, onClose, children }: { title: string; onClose: () => void } & Children) {
  const panel = useRef<HTMLElement>(null);
  useLayoutEffect(() => {
    const before = document.activeElement as HTMLElement | null;
    panel.current?.focus();
    return () => before?.focus();
  }, []);
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key === "Escape") {
      onClose();
    }
  };
  return (
    <aside class="drawer" ref={panel} tabIndex={-1} aria-label={title} onKeyDown={onKeyDown}>
      <header class="row">
        <h2 class="grow">{title}</h2>
        <IconButton icon={X} label="Close" onClick={onClose} />
      </header>
      {children}
    </aside>
  );
}

export function Section({ title, children }: { title: string } & Children) {
  return (
    <section class="stack tight">
      <h3>{title}</h3>
      {children}
    </section>
  );
}

/** Its content is drawn only once it is opened. */
export function Fold({ summary, children, kind = "" }: { summary: ComponentChildren; kind?: string } & Children) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details class={`fold ${kind}`} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{summary}</summary>
      {isOpen && <div class="stack tight">{children}</div>}
    </details>
  );
}

/** A `ref` that scrolls its element into sight. */
export function reveal(element: HTMLElement | null): void {
  requestAnimationFrame(() => element?.scrollIntoView({ block: "nearest", inline: "nearest" }));
}
