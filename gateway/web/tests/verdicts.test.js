// What was not approved or done is put before a person, who settles it in place.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { BINARY, FAIL_NODE, PASS_NODE, Rig, until } from "./rig.js";

const button = (within, name) => within.getByRole("button", { name, exact: true });
const item = (page, name) => page.getByRole("article", { name, exact: true });
const emptied = (page) => page.getByText("Nothing waits for you").waitFor();
const agent = (id, rest) => ({ id, type: "agent", goal: "Work", ...rest });

const runStatus = async (rig, id) => (await rig.one("workflow", "status", id)).status;
const taskStatus = async (rig, id) => (await rig.one("task", "show", id)).status;

/** The words of each answer that a page sends to the inbox. */
function recordAnswers(page) {
  const answers = [];
  page.on("request", (request) => {
    if (request.url().endsWith("AnswerInbox")) {
      answers.push(request.postDataJSON().words);
    }
  });
  return answers;
}

test("failed runs say why in the inbox, where one is dismissed and another is resumed", async (context) => {
  const rig = await Rig.start(context);
  const worker = rig.background("worker", "--", "sh", "-c", FAIL_NODE);
  const dismissedId = await rig.launch({ name: "hull", nodes: [agent("paint")] });
  const resumedId = await rig.launch({ name: "mast", nodes: [agent("paint")] });
  const page = await rig.open();
  await item(page, "Failed run: hull").getByText("paint (declared_failure) failed").waitFor();
  await item(page, "Failed run: mast").waitFor();
  await worker.stop("SIGTERM");
  rig.background("worker", "--", "sh", "-c", PASS_NODE);

  await button(item(page, "Failed run: hull"), "Dismiss").click();
  await item(page, "Failed run: hull").waitFor({ state: "detached" });
  await button(item(page, "Failed run: mast"), "Resume").click();
  await emptied(page);
  await until(async () => (await runStatus(rig, resumedId)) === "done");
  assert.equal(await runStatus(rig, dismissedId), "failed");
});

test("a partial run names its failed items, and is dismissed and resumed on its own page", async (context) => {
  const rig = await Rig.start(context);
  const script = `if [ "$RUNSTEAD_ITEM" = 1 ]; then ${FAIL_NODE}; else ${PASS_NODE}; fi`;
  const worker = rig.background("worker", "--", "sh", "-c", script);
  const fan = agent("fan", { fanout: { items: ["bow", "keel", "stern"] } });
  await rig.launch({ name: "survey", result: "sum", nodes: [fan, agent("sum", { after: ["fan"] })] });
  const page = await rig.open();
  await item(page, "Partial run: survey").getByText('1 of 3 items of fan failed: 1 ("keel")').waitFor();
  await worker.stop("SIGTERM");
  rig.background("worker", "--", "sh", "-c", PASS_NODE);

  await page.getByRole("link", { name: "survey" }).click();
  await page.getByRole("heading", { name: "Partial result" }).waitFor();
  await page.getByText("Only part of its work is done.").waitFor();
  await page.getByRole("link", { name: "fan, done" }).click();
  const failedItem = page.getByRole("complementary").getByText('Item 1 ("keel")');
  await failedItem.waitFor();
  await button(page, "Dismiss").click();
  await button(page, "Dismiss").waitFor({ state: "detached" });
  assert.deepEqual(await rig.run("inbox"), []);
  await button(page, "Resume").click();
  await page.getByRole("heading", { name: "Result", exact: true }).waitFor();
  await page.getByText("3 of 3 items done").waitFor();
  assert.equal(await failedItem.count(), 0);
});

test("a gate refuses text that is none of its options, unless it is marked as other", async (context) => {
  const rig = await Rig.start(context);
  const nodes = [
    { id: "choice", type: "gate", question: "Ship it?", options: ["ship", "hold"] },
    { id: "open", type: "gate", question: "Where to?", after: ["choice"] },
  ];
  const id = await rig.launch({ name: "notice", nodes });
  const answerOf = async (node) =>
    (await rig.call("WorkflowService/GetNodeOutput", { workflow_id: id, node_id: node })).output_json;
  const page = await rig.open();
  const field = page.getByLabel("Answer", { exact: true });
  await field.fill("next week");
  await button(page, "Answer").click();
  await page.getByRole("alert").getByText("answer with one of: ship, hold").waitFor();
  assert.equal(await field.inputValue(), "next week");
  await page.getByLabel("Other").check();
  await button(page, "Answer").click();

  await page.getByText("Where to?").waitFor();
  assert.equal(await page.getByLabel("Other").count(), 0);
  await field.fill("Bergen");
  await button(page, "Answer").click();
  await emptied(page);
  assert.equal(JSON.parse(await answerOf("choice")).answer, "next week");
  assert.equal(JSON.parse(await answerOf("open")).answer, "Bergen");
});

test("a number that is typed for a gate is not taken for the number of an option", async (context) => {
  const rig = await Rig.start(context);
  await rig.launch({
    name: "survey",
    nodes: [{ id: "ask", type: "gate", question: "Ship?", options: ["ship", "hold"] }],
  });
  const page = await rig.open();
  const field = page.getByLabel("Answer", { exact: true });
  await field.fill("2");
  await field.press("Enter");
  await page.getByRole("alert").getByText("answer with one of: ship, hold").waitFor();
});

test("a review with no verdict shows the reviewer's words, in the inbox and on the task", async (context) => {
  const rig = await Rig.start(context);
  const script = `if [ -n "$RUNSTEAD_REVIEW" ]; then echo "This <b>must not</b> be merged"
    else '${BINARY}' task request-review --summary ready; fi`;
  rig.background("worker", "--", "sh", "-c", script);
  const { id } = await rig.one("task", "create", "Paint the hull", "--assignee", "default");
  const page = await rig.open();
  const review = item(page, "Review: Paint the hull");
  await review.getByText("Its reviewer gave no verdict").waitFor();
  await review.getByText("This <b>must not</b> be merged").waitFor();
  await review.getByLabel("Changes").fill("Two coats");
  await button(review, "Request changes").click();
  await until(async () => {
    const { runs, review } = await rig.one("task", "show", id);
    return runs.some(({ summary }) => summary === "Two coats") && review.needs_person;
  });

  await page.goto(`${rig.address}/#/boards/default?task=${id}`);
  await page.locator(".attention").getByText("This <b>must not</b> be merged").waitFor();
  await button(page, "Approve").click();
  await until(async () => (await taskStatus(rig, id)) === "done");
});

test("a task whose parent was archived unfinished says so, and is let go without it", async (context) => {
  const rig = await Rig.start(context);
  const parent = await rig.one("task", "create", "Sand the hull");
  const child = await rig.one("task", "create", "Paint the hull", "--parent", parent.id);
  await rig.run("task", "archive", parent.id);
  const page = await rig.open();
  const held = item(page, "Task that lacks a parent: Paint the hull");
  await held.getByText(`It needs the work of ${parent.id}`).waitFor();
  await held.getByText("Unblock lets it start without that work.").waitFor();
  await button(held, "Unblock").click();
  await emptied(page);
  assert.equal(await taskStatus(rig, child.id), "ready");
});

test("a task that lacks a parent is archived or released with a note, however far down the inbox", async (context) => {
  const rig = await Rig.start(context);
  const create = async (spec) => (await rig.call("TaskService/CreateTask", { spec })).task.id;
  const parentId = await create({ title: "Sand the hull" });
  for (let index = 0; index < 53; index++) {
    await create({ title: `Coat ${index}`, parent_ids: [parentId] });
  }
  await rig.run("task", "archive", parentId);
  const { items } = await rig.call("InboxService/ListInbox", {});
  const [released, archived] = items.slice(-2);
  const page = await rig.open();
  await page.getByRole("navigation").getByText("50+").waitFor();
  const answers = recordAnswers(page);
  const answerInDrawer = async ({ task }, label, note) => {
    await page.goto(`${rig.address}/#/boards/default?task=${task.id}`);
    const form = page.getByRole("complementary", { name: task.title }).locator(".attention");
    await form.getByLabel("Answer").fill(note);
    assert.deepEqual(await form.getByRole("button").allTextContents(), ["Unblock", "Archive"]);
    await button(form, label).click();
    await form.waitFor({ state: "detached" });
  };
  await answerInDrawer(released, "Unblock", "Sand it yourself");
  await page.locator(".comment").getByText("Sand it yourself").waitFor();
  await answerInDrawer(archived, "Archive", "One coat will do");
  assert.equal(await taskStatus(rig, released.task.id), "ready");
  assert.equal(await taskStatus(rig, archived.task.id), "archived");
  assert.deepEqual(answers, [["release"], ["archive"]]);
});

test("a number that is typed for a question is not taken for the number of a choice", async (context) => {
  const rig = await Rig.start(context);
  await rig.run("session", "new", "--id", "paint");
  const questions = [
    { text: "How many coats?", choices: ["few", "many"] },
    { text: "Which colour?", choices: ["red", "blue"] },
  ];
  await rig.call("SessionService/Ask", { session_id: "paint", questions });
  const page = await rig.open("sessions/paint");
  await page.getByLabel("Answer: How many coats?").fill("2");
  await page.keyboard.press("Enter");
  assert.equal(await page.getByText("→").textContent(), "→ 2");
  await button(page, "Skip the rest").click();
  await page.getByText("Which colour?").waitFor({ state: "detached" });
  assert.deepEqual(await rig.run("inbox"), []);
});

test("a connection card that needs no values is skipped or called off as an item of the inbox", async (context) => {
  const rig = await Rig.start(context);
  const text = JSON.stringify({ mcpServers: { app: { command: "true" } } });
  await rig.call("ToolService/AddToCatalog", { text });
  const page = await rig.open("connections");
  const answers = recordAnswers(page);
  await button(page, "Install app").click();
  await button(page, "Skip").click();
  await page.getByText("skipped", { exact: true }).waitFor();
  await page.goBack();
  await button(page, "Install app").click();
  await button(page, "Cancel").click();
  await page.getByText("It was called off.").waitFor();
  assert.deepEqual(answers, [["skip"], ["cancel"]]);
});

test("the tasks and the run that a restore has held are let go or dropped", async (context) => {
  const rig = await Rig.start(context);
  const unblocked = await rig.one("task", "create", "Paint the hull", "--assignee", "default");
  const archived = await rig.one("task", "create", "Pay the yard", "--assignee", "default");
  const runId = await rig.launch({ name: "survey", nodes: [agent("work")] });
  await rig.restore();
  const page = await rig.open();
  const answers = recordAnswers(page);
  await item(page, "Restored run: survey").getByText("It was under way when the backup was taken").waitFor();
  await item(page, "Restored task: Pay the yard").getByText("may have been done since").waitFor();
  for (const [name, label] of [
    ["Restored task: Paint the hull", "Unblock"],
    ["Restored task: Pay the yard", "Archive"],
    ["Restored run: survey", "Resume"],
  ]) {
    await button(item(page, name), label).click();
    await item(page, name).waitFor({ state: "detached" });
  }
  await emptied(page);
  assert.deepEqual(answers, [["release"], ["archive"], ["resume"]]);
  assert.equal(await taskStatus(rig, unblocked.id), "ready");
  assert.equal(await taskStatus(rig, archived.id), "archived");
  assert.equal(await runStatus(rig, runId), "running");
});

test("a slot that a restore has held is run or skipped", async (context) => {
  const rig = await Rig.start(context);
  await rig.restoreWithMissedSlots(["Pay the yard", "Read the tides"]);
  const page = await rig.open();
  const skipped = item(page, "Held schedule: Pay the yard");
  await skipped.getByText("may have run since the backup").waitFor();
  await button(skipped, "Skip").click();
  await skipped.waitFor({ state: "detached" });
  await button(item(page, "Held schedule: Read the tides"), "Run now").click();
  await emptied(page);
  const titles = async () => (await rig.run("task", "list")).map(({ title }) => title);
  await until(async () => (await titles()).length > 0);
  assert.deepEqual(await titles(), ["Read the tides"]);
});

test("an open task comes to show the folder in which its run left files", async (context) => {
  const rig = await Rig.start(context);
  const { id } = await rig.one("task", "create", "Survey the hull", "--assignee", "default");
  const page = await rig.open(`boards/default?task=${id}`);
  await page.getByText("Why it waits").waitFor();
  rig.background("worker", "--", "sh", "-c", "mkdir notes; echo rust > notes/keel.md");
  const section = page.locator("section", { hasText: "Files left behind" });
  await section.getByText("may be removed after").waitFor();
  const path = await section.locator("code").textContent();
  assert(existsSync(join(path, "notes/keel.md")));
});

test("an approval that can be given only once offers nothing longer", async (context) => {
  const rig = await Rig.start(context);
  for (const [name, choices] of Object.entries({ usual: [], single: ["once"] })) {
    await rig.run("session", "new", "--id", name);
    const approval = { action: "rm old.log", pattern: "rm *", choices };
    await rig.call("SessionService/RequestApproval", { session_id: name, approval });
  }
  const page = await rig.open();
  await item(page, "Approval: usual").getByText("Allowing it for longer").waitFor();
  const single = item(page, "Approval: single");
  assert.deepEqual(await single.getByRole("button").allTextContents(), ["Allow once", "Deny"]);
  assert.equal(await single.getByText("Allowing it for longer").count(), 0);
  await button(single, "Allow once").click();
  await single.waitFor({ state: "detached" });
});
