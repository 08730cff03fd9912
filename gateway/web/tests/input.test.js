import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Rig } from "./rig.js";

const MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>";

test("markup and links that run code stay text, files only download, and no image loads", async (context) => {
  const rig = await Rig.start(context);
  const links =
    "[a](javascript:alert(3)) <javascript:alert(4)> [b](data:text/html,x) ![remote](https://images.invalid/x.png) [fine](https://example.invalid/)";
  await rig.run("session", "new", "--id", "s", "--title", MARKUP);
  const append = (message) => rig.call("SessionService/AppendMessage", { session_id: "s", message });
  const picture = { kind: "image", name: "x.svg", media_type: "image/svg+xml", data: btoa(MARKUP) };
  await append({ role: "user", parts: [{ text: MARKUP }, picture, { kind: "image", url: "javascript:alert(5)" }] });
  await append({
    role: "assistant",
    parts: [{ text: `${MARKUP}\n\n${links}` }, { text: ">".repeat(5000) }],
    tool_calls: [{ id: "1", name: MARKUP, arguments: MARKUP }],
  });
  await append({ role: "tool", tool_call_id: "1", parts: [{ text: `result ${MARKUP}` }] });
  await rig.call("SessionService/RequestApproval", { session_id: "s", approval: { action: "ls \u202etxt.exe" } });
  const { id } = await rig.one("task", "create", MARKUP, "--body", `${MARKUP} ${links}`);
  const name = "<img src=x onerror=alert(6)>.html";
  writeFileSync(join(rig.scratch, name), MARKUP.repeat(9000));

  const page = await rig.open("sessions/s");
  page.on("dialog", (dialog) => rig.troubles.push(dialog.message()));
  const isInert = async () => {
    assert.equal(await page.locator("main :is(img, script, iframe, object)").count(), 0);
    const addresses = await page
      .locator("main a[href]")
      .evaluateAll((all) => all.map((link) => link.getAttribute("href")));
    assert.deepEqual(
      addresses.filter((address) => !address.startsWith("#/")),
      ["https://images.invalid/x.png", "https://example.invalid/"],
    );
  };
  const downloaded = async (text) => {
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      page.getByRole("button", { name: text }).click(),
    ]);
    return readFileSync(await download.path(), "utf8");
  };
  await page.locator("summary").click();
  for (const text of [`result ${MARKUP}`, "[a](javascript:alert(3))", "ls \\u{202e}txt.exe"]) {
    await page.getByText(text).waitFor();
  }
  await isInert();
  assert.equal(await downloaded("x.svg"), MARKUP);
  await page.goto(`${rig.address}/#/boards/default?task=${id}`);
  await page.getByLabel("Attach a file").setInputFiles(join(rig.scratch, name));
  assert.equal(await downloaded("alert(6)"), MARKUP.repeat(9000));
  await isInert();

  assert.deepEqual(rig.troubles, []);
  await assert.rejects(
    page.evaluate(() => (document.body.innerHTML = "<b>")),
    /TrustedHTML/,
  );
  await page.close();
  rig.troubles.length = 0;
});

test("a link signs in once it is right, leaves the address, and ends with its token", async (context) => {
  const rig = await Rig.start(context);
  const page = await rig.open("sessions/absent");
  await page.getByRole("alert").getByText("absent").waitFor();
  const { name } = (await rig.run("token", "list")).find((token) => token.name.startsWith("browser-"));
  await rig.run("token", "revoke", name);
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  await page.goto(`${rig.address}/#sign-in=wrong`);
  await page.getByText("has expired").waitFor();
  await page.goto((await rig.one("dashboard")).dashboard);
  await page.getByText("Nothing waits for you").waitFor();
  assert.equal(page.url(), `${rig.address}/#/inbox`);
});
