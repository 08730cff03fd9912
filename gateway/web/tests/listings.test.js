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

test("a tab holds two calls open, none while it is hidden, and follows the inbox across a restart", async (context) => {
  const rig = await Rig.start(context);
  await rig.run("session", "new", "--id", "tides");
  const page = await rig.open();
  const calls = recordCalls(page);
  await page.goto(`${rig.address}/#/sessions/tides`);
  await until(() => calls.open().join() === "Subscribe,WatchListings");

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
