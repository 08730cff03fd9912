// What makes it smooth is that the page fetches and draws a bounded part, however much there is.
import assert from "node:assert/strict";
import { test } from "node:test";

import { fillBoard, fillSession } from "./fill.js";
import { Rig, until } from "./rig.js";

function countItems(page, method, key) {
  const counted = { total: 0 };
  page.on("response", async (response) => {
    if (response.url().endsWith(method)) {
      const count = (await response.json().catch(() => ({})))[key]?.length ?? 0;
      counted.total += count;
    }
  });
  return counted;
}

test("a board of 10,000 tasks opens and scrolls by pages", async (context) => {
  const rig = await Rig.start(context);
  await fillBoard(rig, 10_000);
  const page = await rig.open();
  const [fetched, ready] = [countItems(page, "ListTasks", "tasks"), page.getByRole("region", { name: "Ready" })];
  await page.getByRole("link", { name: "Boards" }).click();
  await ready.getByText("10,000").waitFor();
  await until(() => fetched.total === 100);
  await ready.hover();
  await until(async () => (await page.mouse.wheel(0, 3000), fetched.total > 600));
  await rig.run("task", "create", "Urgent", "--priority", "9");
  await ready.getByText("10,001").waitFor();
  const titles = await ready.locator(".name").allTextContents();
  const listed = (await rig.call("TaskService/ListTasks", { page_size: 1000 })).tasks.map((task) => task.title);
  assert(titles.length < 30 && fetched.total < 1000);
  assert.deepEqual(titles, listed.slice(listed.indexOf(titles[0])).slice(0, titles.length));
  await ready.locator(".cards").evaluate((own) => own.scrollTo(0, 0));
  await ready.getByText("Urgent").waitFor();
});

test("a session of 50,000 messages opens at its end, scrolls by pages and keeps the reader's place", async (context) => {
  const rig = await Rig.start(context);
  await fillSession(rig, "long", 50_000);
  const page = await rig.open();
  const [fetched, box] = [countItems(page, "ListMessages", "messages"), page.getByLabel("Transcript")];
  const ids = () => page.locator("[data-id]").evaluateAll((all) => all.map((own) => Number(own.dataset.id)));
  const top = async (id) => Math.round((await page.locator(`[data-id="${id}"]`).boundingBox()).y);
  await page.goto(`${rig.address}/#/sessions/long`);
  await page.getByText("Message 50000 ").waitFor();
  assert((await top(50_000)) < 820);
  await box.hover();
  await until(async () => (await page.mouse.wheel(0, -1500), (await ids())[0] < 49_500));
  const shown = await ids();
  assert(shown.length <= 260 && fetched.total < 800 && shown.every((id, index) => id === shown[0] + index));

  await page.goto(`${rig.address}/#/sessions/long?message=25000`);
  await page.locator(".focused").waitFor();
  const before = await box.evaluate(
    (own) => (own.scrollTo(0, 100), own.querySelector('[data-id="24955"]').getBoundingClientRect().top),
  );
  await until(async () => (await ids())[0] === 24_900);
  assert(Math.abs((await top(24_955)) - before) <= 1);
  await page.getByRole("button", { name: "Latest" }).click();
  await rig.run("session", "append", "long", "A zebra comes last");
  await page.getByLabel("Transcript").getByText("A zebra").waitFor();
  await page.getByRole("slider").fill("1000");
  await until(async () => (await ids()).at(-1) < 1000);
  await page.getByLabel("Search").fill("zebra");
  await page.locator(".snippet").getByText("zebra").waitFor();
});
