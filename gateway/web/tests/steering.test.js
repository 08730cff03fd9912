import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Rig, until } from "./rig.js";

const column = (page, name) => page.getByRole("region", { name, exact: true });
const button = (within, name) => within.getByRole("button", { name, exact: true });

test("a gate is answered in place, and its run can be gone back through to each cause", async (context) => {
  const rig = await Rig.start(context);
  const nodes = [
    { id: "draft", type: "agent", goal: "Write the notice" },
    { id: "constructor", type: "gate", after: ["draft"], question: "Ship it?", options: ["ship", "hold"] },
  ];
  writeFileSync(join(rig.scratch, "graph.json"), JSON.stringify({ name: "notice", nodes }));
  rig.background("worker", "--", "sh", "-c", "printf '```json\\n{\"words\": 12}\\n```'");
  const { id } = await rig.one("workflow", "run", "graph.json");
  const page = await rig.open();
  await button(page, "Ship").click();
  await page.getByText("Nothing waits for you").waitFor();
  assert.equal((await rig.one("workflow", "wait", id)).status, "done");

  await page.goto(`${rig.address}/#/workflows/${id}`);
  await page.getByRole("link", { name: "draft, done" }).click();
  await page.getByRole("complementary").getByText("Write the notice").waitFor();
  await page.getByRole("complementary").getByText('"words": 12').first().waitFor();
  await page.keyboard.press("Escape");
  const records = await rig.run("watch", `workflow/${id}`, "--no-follow");
  await page.getByRole("slider").fill(`${records.find(({ type }) => type === "attempt_started").seq}`);
  await page.getByRole("link", { name: "draft, running" }).waitFor();
  await button(page, "History").click();
  await page.getByRole("link", { name: "draft is done" }).click();
  const chain = await rig.run("trace", `workflow/${id}`, `${records.find(({ type }) => type === "node_settled").seq}`);
  assert.deepEqual(
    chain.map(({ type }) => type),
    ["node_settled", "run_ended", "claimed", "created", "attempt_dispatched", "launched"],
  );
  const causes = page.getByRole("list", { name: "Causes" });
  await until(
    async () =>
      (await causes.locator("a > span").allTextContents()).join() === chain.map(({ summary }) => summary).join(),
  );
  await causes.getByText("was claimed").click();
  await column(page, "Running").getByText("notice: draft").waitFor();
});

test("a card is moved by mouse and by keyboard, and a move that the board refuses says why", async (context) => {
  const rig = await Rig.start(context);
  const { id } = await rig.one("task", "create", "Paint the hull", "--assignee", "default");
  const page = await rig.open("boards");
  const card = page.getByRole("link", { name: "Paint the hull" });
  await card.dragTo(column(page, "Blocked"));
  await column(page, "Blocked").getByText("Paint the hull").waitFor();
  assert.equal((await rig.one("task", "show", id)).status, "blocked");
  await card.dragTo(column(page, "Running"));
  await page.getByRole("alert").getByText("only a claim starts a run").waitFor();
  for (const [keys, name] of [
    [["ArrowLeft", "ArrowLeft"], "Ready"],
    [["ArrowRight", "ArrowRight", "ArrowRight"], "Review"],
  ]) {
    await (name === "Ready" ? card.focus() : until(() => card.evaluate((own) => own === document.activeElement)));
    for (const key of ["Space", ...keys, "Space"]) {
      await page.keyboard.press(key);
    }
    await column(page, name).getByText("Paint the hull").waitFor();
  }
  await card.click();
  await page.getByText("Why it waits").waitFor();
  await page.getByLabel("Comment", { exact: true }).fill("Two coats");
  await button(page, "Comment").click();
  await page.locator(".comment").getByText("Two coats").waitFor();
  await page.keyboard.press("Escape");
  await page.getByRole("slider").fill("2");
  await column(page, "Ready").getByText("Paint the hull").waitFor();
});

test("a login that is denied keeps the card's draft, and the second try connects", async (context) => {
  const rig = await Rig.start(context, "demo");
  const page = await rig.open("", { reducedMotion: "reduce" });
  const row = page.getByRole("listitem", { name: "harbour-office" });
  const [field, news] = [row.getByLabel("The name of your boat"), row.locator("[aria-live=polite]")];
  const consents = [];
  page.on("request", (request) => request.url().endsWith("AnswerConnection") && consents.push(request));
  await field.fill("Petrel");
  await page.getByRole("article", { name: "Gate" }).waitFor();
  assert(await field.evaluate((own) => own === document.activeElement), "frames leave the focus alone");
  await button(row, "Install").evaluate((own) => [own.click(), own.click()]);
  const logIn = async (choice) => {
    await news.getByText("waits for a login").waitFor();
    assert.equal(page.context().pages().length, 1, "a link opens only when it is clicked");
    const [tab] = await Promise.all([
      page.context().waitForEvent("page"),
      row.getByRole("link", { name: "Log in" }).click(),
    ]);
    await tab.getByRole("link", { name: choice }).click();
    await tab.waitForURL(/callback/);
    await tab.close();
  };
  await logIn("Deny");
  await news.getByText("failed").first().waitFor();
  assert.deepEqual([await field.inputValue(), consents.length], ["Petrel", 1]);
  await button(row, "Try again").click();
  await logIn("Allow");
  await news.getByText("connected, with 1 tool").waitFor();
  assert.match((await rig.one("tool", "call", "mcp__harbour_office__free_berths")).text, /Berths 4/);

  await page.getByRole("link", { name: "Plan a crossing" }).click();
  await button(page, "Allow once").click();
  await page.getByText("That is the plan.").waitFor();
  await page.getByText("Todos 3/3").waitFor();
  await page.getByLabel("Message", { exact: true }).fill("Thanks");
  await page.keyboard.press("Enter");
  await page.getByText("it cannot read what you wrote").waitFor();
  await button(page, "Fork").click();
  await page.getByRole("heading", { name: "#2" }).waitFor();
});

test("a page stays right across a kill of the gateway, with no reload", async (context) => {
  const rig = await Rig.start(context);
  await rig.run("session", "new", "--id", "tides");
  const page = await rig.open("sessions/tides");
  const board = await page.context().newPage();
  await board.goto(`${rig.address}/#/boards`);
  await board.getByText("No tasks on this board").waitFor();
  let loadCount = 0;
  [page, board].forEach((own) => own.on("load", () => loadCount++));
  const writer = rig.background("session", "stream", "tides");
  writer.stdin.write("one twö ");
  await page.getByText("one twö").waitFor();
  await page.getByLabel("Message", { exact: true }).fill("Typed before, sent meanwhile");
  await rig.gateway.stop("SIGKILL");
  await Promise.all([page, board].map((own) => own.getByText("Reconnecting").waitFor()));
  await button(page, "Send").click();
  writer.stdin.write("three ");
  await rig.serve();
  await rig.run("task", "create", "Made after the kill");
  await page.getByText("one twö three").waitFor();
  await page.getByText("Queued").waitFor();
  writer.stdin.end("four");
  await until(
    async () =>
      (await page.locator("[data-id]").allTextContents()).join("|") ===
      "one twö three four|Typed before, sent meanwhile",
  );
  await board.getByText("Made after the kill").waitFor();
  await page.getByText("Reconnecting").waitFor({ state: "detached" });
  assert.equal(loadCount, 0);
});

test("a card that is answered in the terminal UI updates in the browser", async (context) => {
  const rig = await Rig.start(context);
  const server = {
    command: "sh",
    args: [join(import.meta.dirname, "../../../tests/e2e/connections/server.sh"), "picky"],
    env: { OUT: rig.scratch, KEY: "${KEY}" },
  };
  await rig.call("ToolService/AddToCatalog", { text: JSON.stringify({ mcpServers: { app: server } }) });
  const page = await rig.open("connections");
  await button(page, "Install app").click();
  await page.getByText("waits for approval").waitFor();
  const tui = rig.tui();
  for (const [shown, keys] of [
    ["Connect app", "\r"],
    ["KEY", "not-yet-\r"],
    ["wrong key", "right\r"],
  ]) {
    await tui.shows(shown);
    await (shown === "wrong key" && page.getByText("wrong key").waitFor());
    tui.press(keys);
  }
  await page.getByText("connected, with 4 tools").waitFor();
  await page.getByRole("slider").fill("1");
  await page.getByText("waits for approval").waitFor();
});
