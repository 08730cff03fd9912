// node tests/screenshots.js FOLDER: every screen, light and dark, wide and at phone width.
import { Rig, until } from "./rig.js";

const FORMS = { wide: { width: 1360, height: 820 }, phone: { width: 390, height: 780 } };
const SETTLE_MS = 700;

async function shoot(page, name) {
  for (const [form, viewport] of Object.entries(FORMS).reverse()) {
    await page.setViewportSize(viewport);
    await page.waitForTimeout(SETTLE_MS);
    for (const colorScheme of ["light", "dark"]) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: `${process.argv[2]}/${name}-${form}-${colorScheme}.png` });
    }
  }
}

async function shootDemo(rig) {
  await until(async () => (await rig.run("inbox")).length === 4);
  const items = await rig.run("inbox");
  const id = (kind) => items.find((item) => item.kind === kind).stream.split("/")[1];
  const task = (await rig.run("task", "list")).find(({ status }) => status === "blocked").id;
  const places = {
    inbox: "inbox",
    sessions: "sessions",
    session: `sessions/${id("approval")}`,
    board: "boards",
    task: `boards/default?task=${task}`,
    workflows: "workflows",
    workflow: `workflows/${id("gate")}`,
    node: `workflows/${id("gate")}?node=survey`,
    history: `workflows/${id("gate")}?at=40&history=1`,
    connections: "connections",
    card: `connections/${id("connection")}`,
  };
  const page = await rig.open();
  for (const [name, place] of Object.entries(places)) {
    await page.goto(`${rig.address}/#/${place}`);
    await shoot(page, name);
  }
}

async function shootEmpty(rig) {
  const page = await rig.open();
  for (const place of ["inbox", "boards", "workflows"]) {
    await page.goto(`${rig.address}/#/${place}`);
    await shoot(page, `empty-${place}`);
  }
  await page.getByRole("button", { name: "Run a workflow" }).first().click();
  await shoot(page, "launch");
  await page.keyboard.press("Escape");
  await rig.gateway.stop("SIGKILL");
  await shoot(page, "reconnecting");
  await rig.serve();
  await page.getByRole("button", { name: "Sign out" }).click();
  await shoot(page, "signed-out");
}

for (const [command, shootAll] of Object.entries({ demo: shootDemo, serve: shootEmpty })) {
  const rig = await Rig.start(undefined, command);
  await shootAll(rig).finally(() => rig.end());
}
