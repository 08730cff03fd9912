// The frame around every page: the sign-in form, the navigation and the notice of a lost connection.
import { Inbox, LogOut, MessagesSquare, Plug, SquareKanban, SunMoon, Workflow } from "lucide";
import { useEffect, useErrorBoundary } from "preact/hooks";

import { isAway, signInProblem, token } from "./api/client";
import type * as v1 from "./api/v1";
import { useAtom } from "./atom";
import { BoardPage } from "./boards/page";
import { ConnectionsPage } from "./connections/page";
import { useInbox } from "./inbox/items";
import { InboxPage } from "./inbox/page";
import { href, route, type Route } from "./route";
import { SessionsPage } from "./sessions/page";
import { Form, Icon, IconButton, Toast, WithCode } from "./ui/basics";
import { sentence } from "./ui/format";
import { WorkflowsPage } from "./workflows/page";

const SECTIONS = {
  inbox: Inbox,
  sessions: MessagesSquare,
  boards: SquareKanban,
  workflows: Workflow,
  connections: Plug,
};
const PAGES = { sessions: SessionsPage, boards: BoardPage, workflows: WorkflowsPage, connections: ConnectionsPage };
const THEME_KEY = "runstead.theme";

document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";

/** Choosing the system's own theme follows the system again. */
function switchTheme(): void {
  const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  const { dataset } = document.documentElement;
  dataset.theme = dataset.theme === opposite ? "" : opposite;
  localStorage.setItem(THEME_KEY, dataset.theme);
}

function SignIn() {
  const problem = useAtom(signInProblem);
  const submit = ({ secret = "" }) => {
    const trimmed = secret.trim();
    if (/^[!-~]+$/.test(trimmed)) {
      token.set(trimmed);
    } else {
      signInProblem.set("that is not a token");
    }
  };
  return (
    <main class="sign-in card stack">
      <img src="icon.svg" alt="" width={44} height={44} />
      <h1>Sign in to Runstead</h1>
      <p class="muted">
        <WithCode text="Open the link that `runstead serve` printed, or get another with `runstead dashboard`." />
      </p>
      {problem && (
        <p class="note bad" role="alert">
          <WithCode text={sentence(problem)} />
        </p>
      )}
      <Form onSubmit={submit}>
        <label>
          Or paste a token
          <input name="secret" type="password" autocomplete="off" required />
        </label>
        <button class="primary">Sign in</button>
      </Form>
    </main>
  );
}

function Page({ section, ...rest }: Route) {
  const [error] = useErrorBoundary() as [unknown, unknown];
  if (error) {
    return <p class="note bad spaced">This page could not be drawn. Reload it to try again.</p>;
  }
  const Shown = PAGES[section as keyof typeof PAGES];
  return <Shown section={section} {...rest} />;
}

/** The number of waiting items, such as "3" or "50+". It is empty when nothing waits. */
function countOf(inbox: v1.ListInboxResponse | undefined): string {
  if (!inbox?.items.length) {
    return "";
  }
  return inbox.next_page_token ? `${inbox.items.length}+` : `${inbox.items.length}`;
}

function Shell() {
  const place = useAtom(route);
  const away = useAtom(isAway);
  const section = Object.hasOwn(SECTIONS, place.section) ? place.section : "inbox";
  const inbox = useInbox();
  const count = countOf(inbox.data);
  useEffect(() => {
    const prefix = count ? `(${count}) ` : "";
    document.title = `${prefix}${sentence(section)} · Runstead`;
  }, [count, section]);
  return (
    <div class="shell">
      <nav aria-label="Sections">
        <span class="brand">
          <img src="icon.svg" alt="" width={24} height={24} /> Runstead
        </span>
        {Object.entries(SECTIONS).map(([name, icon]) => (
          <a href={href(name)} aria-current={name === section ? "page" : undefined}>
            <Icon of={icon} /> <span>{sentence(name)}</span>
            {name === "inbox" && count && <b class="count">{count}</b>}
          </a>
        ))}
        <span class="tools">
          <IconButton icon={SunMoon} label="Switch between light and dark" repeats onClick={switchTheme} />
          <IconButton icon={LogOut} label="Sign out" onClick={() => token.set("")} />
        </span>
      </nav>
      <main>
        <div role="status">
          {away && <p class="away">Reconnecting to the gateway… What you see may be out of date.</p>}
        </div>
        {section === "inbox" ? <InboxPage {...inbox} /> : <Page key={section} {...place} />}
      </main>
      <Toast />
    </div>
  );
}

export function App() {
  return useAtom(token) ? <Shell /> : <SignIn />;
}
