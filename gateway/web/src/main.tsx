// Starts the dashboard, after signing in with the link that it was opened from.
import "./styles/base.css";
import "./styles/shell.css";
import "./styles/sessions.css";
import "./styles/boards.css";
import "./styles/workflows.css";

import { render } from "preact";

import { asRefusal, post, signInProblem, token } from "./api/client";
import { keepConnected } from "./api/connection";
import { App } from "./app";
import { href, replace } from "./route";
import { guardButtons } from "./ui/gestures";

async function tokenFor(code: string): Promise<string> {
  const response = await post("sign-in", code);
  const answer = (await response.json()) as { token: string };
  return answer.token;
}

/** A link's secret is in its fragment, which no server sees, and leaves the address at once. */
async function signIn(): Promise<void> {
  const given = new URLSearchParams(location.hash.slice(1));
  const code = given.get("sign-in");
  const secret = given.get("token");
  if (code || secret) {
    replace(href("inbox"));
    const before = token.value;
    try {
      token.set(secret ?? (await tokenFor(code!)));
    } catch (error) {
      signInProblem.set(asRefusal(error).message);
      token.set(before);
    }
  }
}

guardButtons();
keepConnected();
addEventListener("hashchange", () => void signIn());
void signIn().then(() => render(<App />, document.body));
