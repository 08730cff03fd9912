// node tests/screenshots.js FOLDER: every screen of the demo, light and dark, wide and at phone width.
import { Rig, until } from "./rig.js";

const rig = await Rig.start(undefined, "demo");
try {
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
  for (const [form, viewport] of Object.entries({ wide: page.viewportSize(), phone: { width: 390, height: 780 } })) {
    await page.setViewportSize(viewport);
    for (const [name, place] of Object.entries(places)) {
      await page.goto(`${rig.address}/#/${place}`);
      await page.waitForTimeout(700);
      for (const colorScheme of ["light", "dark"]) {
        await page.emulateMedia({ colorScheme });
        await page.screenshot({ path: `${process.argv[2]}/${name}-${form}-${colorScheme}.png` });
      }
    }
  }
} finally {
  await rig.end();
}
