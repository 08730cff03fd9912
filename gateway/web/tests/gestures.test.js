// One gesture answers one thing. The pauses in these tests are a person's timing, which is what is under test.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";

import { FAIL_NODE, Rig, setHidden, until } from "./rig.js";

const SLOW_DOUBLE_MS = 350;
const NORMAL_PAUSE_MS = 800;
const KEY_REPEAT_MS = 40;
const HELD_REPEATS = 30;

const button = (within, name) => within.getByRole("button", { name, exact: true });

/** The methods of the commands that a page sends. Only a command has an id. */
function recordCommands(page) {
  const methods = [];
  page.on("request", (request) => {
    if (request.postData()?.includes("command_id")) {
      methods.push(request.url().split("/").at(-1));
    }
  });
  return methods;
}

async function assertSent(commands, expected) {
  await until(() => commands.length >= expected.length);
  await pause(NORMAL_PAUSE_MS);
  assert.deepEqual(commands, expected);
}

/** Rests the pointer on a control, and gives the point. Unlike a locator's click, the mouse then waits for nothing. */
async function aim(page, control) {
  await control.waitFor();
  await pause(NORMAL_PAUSE_MS);
  const box = await control.boundingBox();
  const point = { x: box.x + box.width / 2, y: box.y + box.height / 2 };
  await page.mouse.move(point.x, point.y);
  return point;
}

async function click(page, clickCount = 1) {
  await page.mouse.down({ clickCount });
  await page.mouse.up({ clickCount });
}

/** Acts twice. The second time also waits for `changed`, so that a slow gateway cannot make it miss. */
async function twice(act, gapMs, changed) {
  await act();
  await Promise.all([pause(gapMs), changed()]);
  await act();
}

async function holdKey(page, key) {
  for (let count = 0; count < HELD_REPEATS; count++) {
    await page.keyboard.down(key);
    await pause(KEY_REPEAT_MS);
  }
  await page.keyboard.up(key);
}

async function askApproval(rig, name) {
  await rig.run("session", "new", "--id", name);
  const request = { session_id: name, approval: { action: `rm ${name}` } };
  const { prompt } = await rig.call("SessionService/RequestApproval", request);
  return { session_id: name, prompt_id: prompt.id };
}

async function openApprovals(context, options) {
  const rig = await Rig.start(context);
  const first = await askApproval(rig, "one");
  await askApproval(rig, "two");
  const page = await rig.open("", options);
  await page.getByText("rm two").waitFor();
  const firstLeft = () => page.getByText("rm one").waitFor({ state: "detached" });
  const allow = button(page, "Allow once").first();
  return { rig, page, first, firstLeft, allow, commands: recordCommands(page) };
}

async function openRun(context, nodes, query = "") {
  const rig = await Rig.start(context);
  const id = await rig.launch({ name: "run", nodes });
  const page = await rig.open(`workflows/${id}${query}`);
  return { rig, page, id, commands: recordCommands(page) };
}

const gate = (id) => ({ id, type: "gate", question: `Ship ${id}?`, options: ["ship", "hold"] });

for (const [speed, gapMs] of Object.entries({ quick: 0, slow: SLOW_DOUBLE_MS })) {
  test(`a ${speed} double click allows one of two approvals, and a later click allows the other`, async (context) => {
    const { rig, page, firstLeft, allow, commands } = await openApprovals(context);
    await aim(page, allow);
    await twice(() => click(page), gapMs, firstLeft);
    await assertSent(commands, ["AnswerInbox"]);
    assert.equal((await rig.one("inbox")).stream, "session/two");
    await click(page);
    await page.getByText("Nothing waits for you").waitFor();
  });
}

test("a double click that the system counts as one gesture allows one approval, however slow", async (context) => {
  const { page, firstLeft, allow, commands } = await openApprovals(context);
  await aim(page, allow);
  await click(page);
  await firstLeft();
  await pause(NORMAL_PAUSE_MS);
  await click(page, 2);
  await assertSent(commands, ["AnswerInbox"]);
});

test("a second click that is released late allows nothing", async (context) => {
  const { page, firstLeft, allow, commands } = await openApprovals(context);
  await aim(page, allow);
  await click(page);
  await firstLeft();
  await page.mouse.down();
  await pause(NORMAL_PAUSE_MS);
  await page.mouse.up();
  await assertSent(commands, ["AnswerInbox"]);
});

test("a double tap allows one of two approvals", async (context) => {
  const { page, firstLeft, allow, commands } = await openApprovals(context, { hasTouch: true });
  const { x, y } = await aim(page, allow);
  await twice(() => page.touchscreen.tap(x, y), SLOW_DOUBLE_MS, firstLeft);
  await assertSent(commands, ["AnswerInbox"]);
});

test("an approval that moves up when another is answered elsewhere takes no click, and shows it", async (context) => {
  const { rig, page, first, firstLeft, allow, commands } = await openApprovals(context);
  const { x, y } = await aim(page, allow);
  // The pointer is still on its way when the list moves.
  await page.mouse.move(x + 300, y - 100);
  await rig.call("SessionService/AnswerPrompt", { ...first, choice: "deny" });
  await page.waitForFunction(() => !document.body.textContent.includes("rm one"));
  await page.mouse.click(x, y);
  const animations = await page.evaluate(() => document.getAnimations().map((own) => own.effect.target.textContent));
  await firstLeft();
  await assertSent(commands, []);
  assert(animations.includes("Allow once"));
});

test("an approval that appears under a resting pointer is dimmed, and takes no click", async (context) => {
  const rig = await Rig.start(context);
  await askApproval(rig, "one");
  const page = await rig.open();
  const commands = recordCommands(page);
  await aim(page, button(page, "Allow once"));
  await click(page);
  await page.getByText("Nothing waits for you").waitFor();
  await askApproval(rig, "two");
  await page.waitForFunction(() => document.querySelector("button[value=once]:hover"));
  const opacity = await page.evaluate(() => getComputedStyle(document.querySelector("button[value=once]")).opacity);
  await click(page);
  await assertSent(commands, ["AnswerInbox"]);
  assert(Number(opacity) < 1);
});

test("a double click answers one of two gates", async (context) => {
  const { page, commands } = await openRun(context, [gate("left"), gate("right")]);
  await page.getByText("Ship right?").waitFor();
  await aim(page, button(page, "Ship").first());
  const firstLeft = () => page.getByText("Ship left?").waitFor({ state: "detached" });
  await twice(() => click(page), SLOW_DOUBLE_MS, firstLeft);
  await assertSent(commands, ["AnswerInbox"]);
  await click(page);
  await assertSent(commands, ["AnswerInbox", "AnswerInbox"]);
});

test("a task's next hold takes no click that was meant for the one before", async (context) => {
  const rig = await Rig.start(context);
  const { id } = await rig.one("task", "create", "Paint the hull");
  const move = (changes) => rig.call("TaskService/UpdateTask", { board: "default", task_id: id, changes });
  await move({ status: "blocked", reason: "No paint" });
  const page = await rig.open(`boards/default?task=${id}`);
  const commands = recordCommands(page);
  await aim(page, button(page, "Unblock"));
  // A hidden tab hears nothing, so it goes straight from one hold to the next.
  await setHidden(page, true);
  await move({ status: "ready" });
  await move({ status: "blocked", reason: "No brush" });
  await setHidden(page, false);
  await page.waitForFunction(() => document.querySelector(".attention")?.textContent.includes("No brush"));
  await click(page);
  await assertSent(commands, []);
  await click(page);
  await assertSent(commands, ["AnswerInbox"]);
});

test("a double click on Stop does not resume, and a later click does", async (context) => {
  const { page, commands } = await openRun(context, [gate("only")]);
  await aim(page, button(page, "Stop"));
  const stopped = () => button(page, "Resume").waitFor();
  await twice(() => click(page), SLOW_DOUBLE_MS, stopped);
  await assertSent(commands, ["StopWorkflow"]);
  await click(page);
  await assertSent(commands, ["StopWorkflow", "ResumeWorkflow"]);
});

async function openFailedRuns(context) {
  const rig = await Rig.start(context);
  rig.background("worker", "--", "sh", "-c", FAIL_NODE);
  const ids = [];
  for (const name of ["one", "two"]) {
    ids.push(await rig.launch({ name, nodes: [{ id: "work", type: "agent", goal: "Fail" }] }));
    await until(async () => (await rig.run("inbox")).length === ids.length);
  }
  const page = await rig.open();
  return { rig, page, ids, commands: recordCommands(page) };
}

test("a double click dismisses one of two failed runs", async (context) => {
  const { page, commands } = await openFailedRuns(context);
  await aim(page, button(page, "Dismiss").first());
  const firstLeft = () => page.getByRole("article", { name: "Failed run: one" }).waitFor({ state: "detached" });
  await twice(() => click(page), SLOW_DOUBLE_MS, firstLeft);
  await assertSent(commands, ["AnswerInbox"]);
  await click(page);
  await page.getByText("Nothing waits for you").waitFor();
});

test("a run that has failed again takes no click that was meant for the failure before", async (context) => {
  const { rig, page, ids, commands } = await openFailedRuns(context);
  const last = page.getByRole("article", { name: "Failed run: two" });
  await aim(page, button(last, "Dismiss"));
  const failedAt = await last.locator("time").getAttribute("datetime");
  // A hidden tab hears nothing, so it goes straight from one failure to the next.
  await setHidden(page, true);
  await rig.run("workflow", "resume", ids[1]);
  await until(async () => (await rig.one("workflow", "status", ids[1])).status === "failed");
  await setHidden(page, false);
  await page.waitForFunction(
    (time) => !document.querySelector(`article:last-child time[datetime="${time}"]`),
    failedAt,
  );
  await click(page);
  await assertSent(commands, []);
  await click(page);
  await assertSent(commands, ["AnswerInbox"]);
});

test("a double click skips one of two held slots", async (context) => {
  const rig = await Rig.start(context);
  await rig.restoreWithMissedSlots(["one", "two"]);
  const page = await rig.open();
  const commands = recordCommands(page);
  await aim(page, button(page, "Skip").first());
  const firstLeft = () => page.getByRole("article").nth(1).waitFor({ state: "detached" });
  await twice(() => click(page), SLOW_DOUBLE_MS, firstLeft);
  await assertSent(commands, ["AnswerInbox"]);
  await click(page);
  await page.getByText("Nothing waits for you").waitFor();
});

test("a double click on Kill does not run the node again", async (context) => {
  const { rig, page, commands } = await openRun(context, [{ id: "work", type: "agent", goal: "Wait" }], "?node=work");
  rig.background("worker", "--", "sleep", "60");
  await aim(page, button(page, "Kill"));
  const killed = () => button(page, "Run again").waitFor();
  await twice(() => click(page), SLOW_DOUBLE_MS, killed);
  await assertSent(commands, ["KillNode"]);
  await click(page);
  await assertSent(commands, ["KillNode", "RetryNode"]);
});

test("a double click on a button that stays sends its command once", async (context) => {
  const rig = await Rig.start(context);
  const page = await rig.open("sessions");
  const commands = recordCommands(page);
  await aim(page, page.getByTitle("New chat"));
  const created = () => page.waitForURL(/sessions\/./);
  await twice(() => click(page), 0, created);
  await assertSent(commands, ["CreateSession"]);
});

for (const key of ["Enter", "Space"]) {
  test(`${key} pressed twice on Stop does not resume, and a later press does`, async (context) => {
    const { page, commands } = await openRun(context, [gate("only")]);
    await button(page, "Stop").focus();
    const stopped = () => button(page, "Resume").waitFor();
    await twice(() => page.keyboard.press(key), SLOW_DOUBLE_MS, stopped);
    await assertSent(commands, ["StopWorkflow"]);
    await page.keyboard.press(key);
    await assertSent(commands, ["StopWorkflow", "ResumeWorkflow"]);
  });
}

test("Enter held on Stop stops once", async (context) => {
  const { page, commands } = await openRun(context, [gate("only")]);
  await button(page, "Stop").focus();
  await holdKey(page, "Enter");
  await assertSent(commands, ["StopWorkflow"]);
});

test("Enter that is still held when the focus reaches the next approval does not allow it", async (context) => {
  const { page, firstLeft, allow, commands } = await openApprovals(context);
  await allow.focus();
  await page.keyboard.down("Enter");
  await firstLeft();
  await allow.focus();
  await holdKey(page, "Enter");
  await assertSent(commands, ["AnswerInbox"]);
  await page.keyboard.press("Enter");
  await page.getByText("Nothing waits for you").waitFor();
});

test("an arrow held on Move to moves a task once", async (context) => {
  const rig = await Rig.start(context);
  const { id } = await rig.one("task", "create", "Paint the hull");
  const page = await rig.open(`boards/default?task=${id}`);
  const commands = recordCommands(page);
  await page.getByLabel("Move to").focus();
  await holdKey(page, "ArrowDown");
  await assertSent(commands, ["UpdateTask"]);
});

test("Space held to put a card down does not pick it up again", async (context) => {
  const rig = await Rig.start(context);
  await rig.run("task", "create", "Paint the hull");
  const page = await rig.open("boards");
  await page.getByRole("link", { name: "Paint the hull" }).press("Space");
  await page.locator(".carried").waitFor();
  await page.keyboard.down("Space");
  await page.locator(".carried").waitFor({ state: "detached" });
  await page.keyboard.down("Space");
  await pause(NORMAL_PAUSE_MS);
  assert.equal(await page.locator(".carried").count(), 0);
});

test("tabbing on to the next approval, and stepping through history, need no pause", async (context) => {
  const { rig, page, firstLeft, allow } = await openApprovals(context);
  await allow.press("Enter");
  await firstLeft();
  await page.getByRole("link", { name: "Session two" }).focus();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.getByText("Nothing waits for you").waitFor();

  await page.goto(`${rig.address}/#/sessions/two`);
  await aim(page, button(page, "Previous event"));
  const head = Number(await page.getByRole("slider").inputValue());
  await click(page);
  await click(page, 2);
  await page.waitForURL(new RegExp(`at=${head - 2}$`));
});
