// The gateway pushes the inbox and the listings, and the page never asks for them on a timer.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Rig, setHidden, until } from "./rig.js";

const section = (page, name) => page.getByRole("navigation").getByRole("link", { name });
const methodOf = (request) => request.url().split("/").at(-1);

/** The methods that a page has called, and those of its calls that are still open. */
function recordCalls(page) {
  const made = [];
  const open = new Set();
  page.on("request", (request) => {
    made.push(methodOf(request));
    open.add(request);
  });
  page.on("requestfinished", (request) => open.delete(request));
  page.on("requestfailed", (request) => open.delete(request));
  return { made, open: () => [...open].map(methodOf).sort() };
}

async function askApproval(rig, session_id, action) {
  await rig.call("SessionService/RequestApproval", { session_id, approval: { action } });
}

test("changes to the inbox and to each listing appear with no call to list them", async (context) => {
  const rig = await Rig.start(context);
  const page = await rig.open();
  const calls = recordCalls(page);
  await page.getByText("Nothing waits for you").waitFor();

  await section(page, "Sessions").click();
  await page.getByText("None yet.").waitFor();
  await rig.call("SessionService/CreateSession", { source: "task", title: "Printed by a run" });
  await rig.run("session", "new", "--id", "tides", "--title", "About the tides");
  await page.getByText("About the tides").waitFor();
  assert.equal(await page.getByText("Printed by a run").count(), 0);
  await page.getByLabel("Source").selectOption("task");
  await page.getByText("Printed by a run").waitFor();
  assert.equal(await page.getByText("About the tides").count(), 0);

  await section(page, "Workflows").click();
  await page.getByText("No workflow has run yet").waitFor();
  await rig.launch({ name: "survey", nodes: [{ id: "ask", type: "gate", question: "Ship it?" }] });
  await page.getByText("survey").waitFor();
  await section(page, "Inbox").getByText("1").waitFor();

  await section(page, "Boards").click();
  await page.getByText("No tasks on this board").waitFor();
  await rig.run("board", "create", "yard");
  await page.getByRole("option", { name: "yard" }).waitFor({ state: "attached" });

  const listCalls = calls.made.filter((method) => /^List(Inbox|Sessions|Workflows|Boards)$/.test(method));
  assert.deepEqual(listCalls, []);
});

test("a tab holds one call open, none while it is hidden, and follows the inbox across a restart", async (context) => {
  const rig = await Rig.start(context);
  await rig.run("session", "new", "--id", "tides");
  const page = await rig.open();
  const calls = recordCalls(page);
  await page.goto(`${rig.address}/#/sessions/tides`);
  await page.getByText("No agent is connected").waitFor();
  await until(() => calls.open().join() === "WatchListings");

  await setHidden(page, true);
  await until(() => calls.open().length === 0);
  await askApproval(rig, "tides", "rm one");
  await setHidden(page, false);
  await section(page, "Inbox").getByText("1").waitFor();

  await section(page, "Inbox").click();
  await page.getByRole("article").getByText("rm one").waitFor();
  await rig.gateway.stop("SIGKILL");
  await page.getByText("Reconnecting").waitFor();
  await rig.serve();
  await rig.run("session", "new", "--id", "winds");
  await askApproval(rig, "winds", "rm two");
  await page.getByText("rm two").waitFor();
  assert.equal(await page.getByText("Reconnecting").count(), 0);
});

test("five visible windows each follow a stream, and a command still works", async (context) => {
  const rig = await Rig.start(context);
  await rig.run("session", "new", "--id", "tides");
  const first = await rig.open("sessions/tides");
  const pages = [first];
  while (pages.length < 5) {
    // Pages of one context share the browser's six connections.
    const page = await first.context().newPage();
    await page.goto(`${rig.address}/#/sessions/tides`);
    pages.push(page);
  }
  for (const page of pages) {
    await page.getByText("No agent is connected").waitFor();
  }
  await first.locator("textarea").fill("When is high water?");
  await first.locator("textarea").press("Enter");
  for (const page of pages) {
    await page.getByText("When is high water?").first().waitFor();
  }
});

test("a stream resumes from its cursor when the call is opened again for another listing", async (context) => {
  const rig = await Rig.start(context);
  await rig.run("session", "new", "--id", "tides");
  const page = await rig.open("sessions/tides");
  await page.getByText("No agent is connected").waitFor();
  const reopened = page.waitForRequest((request) => request.postData()?.includes('"source":"task"'));
  await page.getByLabel("Source").selectOption("task");
  const [subscription] = (await reopened).postDataJSON().streams.subscriptions;
  assert(subscription.cursor);
  await rig.run("session", "append", "tides", "--role", "user", "High water is at noon");
  await page.getByRole("article").getByText("High water is at noon").waitFor();
});

test("a stream that is missing or purged shows its error, and the listings go on", async (context) => {
  const rig = await Rig.start(context);
  await rig.run("session", "new", "--id", "tides");
  const page = await rig.open("sessions/nowhere");
  await page.locator(".bad").getByText("nowhere").waitFor();
  await askApproval(rig, "tides", "rm one");
  await section(page, "Inbox").getByText("1").waitFor();

  await rig.run("session", "new", "--id", "winds");
  await page.goto(`${rig.address}/#/sessions/winds`);
  await page.getByText("No agent is connected").waitFor();
  await rig.call("AdminService/Purge", { stream: "session/winds" });
  await page.locator(".bad").getByText("purged").waitFor();
  await rig.run("session", "new", "--title", "About the moon");
  await page.getByText("About the moon").waitFor();
});

test("a session says that no agent is connected only while that is so", async (context) => {
  const rig = await Rig.start(context);
  await rig.run("session", "new", "--id", "tides");
  const page = await rig.open("sessions/tides");
  const notice = page.getByText("No agent is connected");
  await notice.waitFor();
  // The session has no message, so the model is never asked for a reply.
  const worker = rig.background(
    "agent",
    "--base-url",
    `${rig.address}/no-model`,
    "--model",
    "none",
    "--context-tokens",
    "128000",
  );
  await notice.waitFor({ state: "detached" });
  await worker.stop("SIGTERM");
  await notice.waitFor();
});

test("why a task waits follows a worker that leaves no record on its board", async (context) => {
  const rig = await Rig.start(context);
  await rig.run("board", "create", "yard");
  await rig.call("TaskService/CreateTask", { board: "yard", spec: { title: "Long job", assignee: "default" } });
  const page = await rig.open("boards/default");
  const spec = { title: "Paint the hull", assignee: "default" };
  const worker = rig.background("worker", "--slots", "1", "--", "sleep", "60");
  await until(async () => (await rig.call("WorkerService/ListWorkers", {})).workers[0]?.busy_slots === 1);
  await rig.call("TaskService/CreateTask", { board: "default", spec });
  await page.getByText("Paint the hull").click();
  await page.getByText("busy").waitFor();
  await worker.stop("SIGTERM");
  await page.getByText("busy").waitFor({ state: "detached" });
  await page.getByText("Why it waits").waitFor();
});

test("the catalog shows a server that is added elsewhere", async (context) => {
  const rig = await Rig.start(context);
  const page = await rig.open("connections");
  await page.getByText("Nothing is connected yet").waitFor();
  const mcpServers = { almanac: { command: "true" } };
  writeFileSync(join(rig.scratch, "servers.json"), JSON.stringify({ mcpServers }));
  await rig.run("catalog", "add", "servers.json");
  await page.getByLabel("Install almanac").waitFor();
});

async function openLimitedBoard(rig) {
  const { token } = await rig.one("token", "create", "narrow", "--tier", "operate", "--profile", "default");
  const page = await rig.open();
  await page.getByLabel("Sign out").click();
  await page.getByLabel("Or paste a token").fill(token);
  await page.getByLabel("Or paste a token").press("Enter");
  const watching = page.waitForRequest((request) => request.postData()?.includes('"tasks":'));
  await section(page, "Boards").click();
  await watching;
  return page;
}

test("a token that is limited to a profile sees its own tasks come, change and go", async (context) => {
  const rig = await Rig.start(context);
  await rig.run("profile", "create", "purser");
  const page = await openLimitedBoard(rig);
  await rig.run("task", "create", "Pay the yard", "--assignee", "purser");
  const { id } = await rig.one("task", "create", "Paint the hull", "--assignee", "default");
  const card = page.locator(`[data-task="${id}"]`);
  await card.click();
  await page.getByText("Why it waits").waitFor();
  assert.equal(await page.getByText("Pay the yard").count(), 0);
  await rig.run("task", "comment", id, "Use the red tin");
  await page.getByText("Use the red tin").waitFor();
  await rig.run("task", "archive", id);
  await card.waitFor({ state: "detached" });
});

test("a limited token sees changes in the columns that lie beyond its pushed page", async (context) => {
  const rig = await Rig.start(context);
  const spec = { title: "An idea", assignee: "default", triage: true };
  for (let batch = 0; batch < 11; batch++) {
    await Promise.all(Array.from({ length: 50 }, () => rig.call("TaskService/CreateTask", { spec })));
  }
  const page = await openLimitedBoard(rig);
  for (const title of ["Paint the hull", "Mend the sail"]) {
    await rig.run("task", "create", title, "--assignee", "default");
    await page.getByText(title).waitFor();
  }
});

test("an open run comes to say that its next node has no worker", async (context) => {
  const rig = await Rig.start(context);
  const nodes = [
    { id: "ask", type: "gate", question: "Ship it?", options: ["ship"] },
    { id: "work", type: "agent", goal: "Work", after: ["ask"] },
  ];
  const id = await rig.launch({ name: "survey", nodes });
  const page = await rig.open(`workflows/${id}`);
  await page.getByText("Ship it?").waitFor();
  await rig.call("WorkflowService/ReleaseGate", { workflow_id: id, node_id: "ask", answer: "ship" });
  await page.getByText("work waits:").waitFor();
});

for (const place of ["task", "node"]) {
  test(`an open ${place} comes to show its run, and what that prints later`, async (context) => {
    const rig = await Rig.start(context);
    let page;
    if (place === "task") {
      const { id } = await rig.one("task", "create", "Paint the hull", "--assignee", "default");
      page = await rig.open(`boards/default?task=${id}`);
      await page.getByText("Why it waits").waitFor();
    } else {
      const id = await rig.launch({ name: "survey", nodes: [{ id: "work", type: "agent", goal: "Work" }] });
      page = await rig.open(`workflows/${id}?node=work`);
      await page.getByText("It waits for a worker").waitFor();
    }
    const signal = join(rig.scratch, "go");
    rig.background("worker", "--", "sh", "-c", `until [ -e '${signal}' ]; do sleep 0.1; done; echo painting; sleep 60`);
    await page.getByText("It has printed nothing.").waitFor();
    writeFileSync(signal, "");
    await page.getByLabel("Output", { exact: true }).getByText("painting").waitFor();
  });
}
