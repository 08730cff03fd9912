// The real binary in a temporary folder, and headless Chromium on its dashboard.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as pause } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import { chromium } from "playwright-core";

export const BINARY =
  process.env.RUNSTEAD_BINARY ?? fileURLToPath(new URL("../../../target/debug/runstead", import.meta.url));
const PATIENCE_MS = 60_000;
/** It leaves a busy machine the time to take a backup first. */
const SLOT_DELAY_MS = 5000;

/** Shell commands with which a worker answers for a node. */
export const PASS_NODE = "printf '```json\\n{}\\n```'";
export const FAIL_NODE = 'printf \'```json\\n{"node_outcome": "failure"}\\n```\'';

export async function until(holds) {
  for (const started = Date.now(); !(await holds()); await pause(25)) {
    assert(Date.now() - started < PATIENCE_MS, `this never held: ${holds}`);
  }
}

/** Headless Chromium takes every tab for visible, so this tells a page otherwise as the browser would. */
export function setHidden(page, isHidden) {
  return page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, isHidden);
}

function browserPath() {
  const names = process.env.PATH.split(delimiter).flatMap((folder) =>
    ["chromium", "chromium-browser", "google-chrome"].map((name) => join(folder, name)),
  );
  return process.env.CHROMIUM ?? names.find(existsSync) ?? assert.fail("there is no chromium on PATH; set CHROMIUM");
}

export class Rig {
  endings = [];
  /** Errors, breaches of the content security policy, and requests to other hosts. */
  troubles = [];

  /** `command` is serve or demo. */
  static async start(context, command = "serve") {
    const rig = new Rig();
    context?.after(() => rig.end());
    rig.scratch = mkdtempSync(join(tmpdir(), "runstead-web-"));
    rig.endings.push(() => rmSync(rig.scratch, { recursive: true, force: true }));
    // The sandbox keeps workers and servers out of the data folder, so it cannot be the folder that they write in.
    rig.home = join(rig.scratch, "data");
    await rig.serve(command, "127.0.0.1:0");
    return rig;
  }

  get environment() {
    return {
      PATH: process.env.PATH,
      HOME: this.scratch,
      TMPDIR: this.scratch,
      RUNSTEAD_HOME: this.home,
      RUNSTEAD_LOG: "error",
      TERM: "xterm",
    };
  }

  spawn(program, words) {
    const child = spawn(program, words, { env: this.environment, stdio: ["pipe", "pipe", "inherit"] });
    const ended = once(child, "exit");
    const stop = (signal) => (child.kill(signal), ended);
    this.endings.push(() => stop("SIGTERM"));
    return Object.assign(child, { stop });
  }

  background(...words) {
    return this.spawn(BINARY, words);
  }

  async serve(command = "serve", listen = new URL(this.address).host) {
    this.gateway = this.background(command, "--json", "--listen", listen);
    const [line] = await once(createInterface(this.gateway.stdout), "line");
    ({ address: this.address, home: this.home, dashboard: this.link } = JSON.parse(line));
  }

  /** The lines that a command prints as JSON. */
  async run(...words) {
    const { stdout } = await promisify(execFile)(BINARY, ["--json", ...words], {
      env: this.environment,
      cwd: this.scratch,
      maxBuffer: 1 << 28,
    });
    return stdout
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  }

  async one(...words) {
    return (await this.run(...words))[0];
  }

  /** Gives the id of the run. */
  async launch(graph) {
    writeFileSync(join(this.scratch, "graph.json"), JSON.stringify(graph));
    return (await this.one("workflow", "run", "graph.json")).id;
  }

  /** Serves a backup of the gateway in its place, once the time `notBeforeMs` has passed. */
  async restore(notBeforeMs = 0) {
    await this.run("backup", "runstead.backup");
    await this.gateway.stop("SIGTERM");
    await until(() => Date.now() > notBeforeMs);
    this.home = join(this.scratch, "restored");
    await this.run("restore", "runstead.backup");
    await this.serve();
  }

  /** Each name gets a schedule that starts a task of that name, and is due between the backup and the restore. */
  async restoreWithMissedSlots(names) {
    const due = new Date(Date.now() + SLOT_DELAY_MS);
    for (const name of names) {
      await this.run("schedule", "create", due.toISOString(), "--task", name);
    }
    await this.restore(due.getTime());
  }

  async call(method, request) {
    const headers = { authorization: `Bearer ${readFileSync(join(this.home, "owner.token"), "utf8").trim()}` };
    const response = await fetch(`${this.address}/v1/${method}`, {
      method: "POST",
      headers,
      body: JSON.stringify(request),
    });
    const answer = await response.json();
    assert(response.ok, answer.error?.message);
    return answer;
  }

  /** The terminal UI on a pseudo-terminal. Spaces are left out of what it shows, since it moves over them. */
  tui() {
    const child = this.spawn("script", ["-qfec", `stty cols 100 rows 30; exec '${BINARY}' tui`, "/dev/null"]);
    let printed = "";
    child.stdout.setEncoding("utf8").on("data", (text) => (printed += text));
    // eslint-disable-next-line no-control-regex
    const seen = () => printed.replace(/\x1b\[[\d;?]*[a-zA-Z]|\s/g, "");
    return {
      press: (keys) => ((printed = ""), child.stdin.write(keys)),
      shows: (text) => until(() => seen().includes(text.replaceAll(" ", ""))),
    };
  }

  async open(place = "", options = {}) {
    const flags = [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ];
    const browser = await chromium.launch({ executablePath: browserPath(), args: flags });
    this.endings.push(() => browser.close());
    const page = await (await browser.newContext({ viewport: { width: 1360, height: 820 }, ...options })).newPage();
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("pageerror", (error) => this.troubles.push(error.message));
    page.on("console", (line) => /Content Security|Trusted/i.test(line.text()) && this.troubles.push(line.text()));
    page.on("request", (request) => request.url().startsWith(this.address) || this.troubles.push(request.url()));
    await page.goto(this.link);
    await page.getByRole("navigation").waitFor();
    await page.goto(`${this.address}/#/${place}`);
    return page;
  }

  async end() {
    for (const ending of this.endings.reverse()) {
      await ending();
    }
    assert.deepEqual(this.troubles, []);
  }
}
