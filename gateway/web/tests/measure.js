// node tests/measure.js: how a long board and a long session open and scroll, beside short ones.
import { fillBoard, fillSession } from "./fill.js";
import { Rig } from "./rig.js";

const [TRIALS, FRAMES, STEP_PX] = [5, 300, 100];
const percentile = (values, share) => values.toSorted((one, other) => one - other)[Math.floor(values.length * share)];

async function frameLengths(box, [frames, stepPx]) {
  const times = [];
  while (times.length <= frames) {
    times.push(await new Promise(requestAnimationFrame));
    box.scrollBy(0, stepPx);
  }
  return times.slice(1).map((time, index) => time - times[index]);
}

async function measure(name, fill, place, scroller, item, stepPx) {
  const rig = await Rig.start();
  try {
    await fill(rig);
    const [page, openings] = [await rig.open(), []];
    while (openings.length < TRIALS) {
      await page.goto("about:blank");
      const started = performance.now();
      await page.goto(`${rig.address}/#/${place}`);
      await page.waitForFunction((own) => document.querySelector(own), item);
      openings.push(performance.now() - started);
    }
    const frames = await page.locator(scroller).evaluate(frameLengths, [FRAMES, stepPx]);
    const figures = [percentile(openings, 0.5), percentile(frames, 0.5), percentile(frames, 0.95)].map(Math.round);
    console.log(`| ${[name, ...figures].join(" | ")} |`);
  } finally {
    await rig.end();
  }
}

console.log("| What | Opens in, ms | A frame, p50 ms | A frame, p95 ms |");
for (const count of [500, 10_000]) {
  const fill = (rig) => fillBoard(rig, count);
  await measure(`${count} tasks`, fill, "boards", "[aria-label=Ready] .cards", "[data-task]", STEP_PX);
}
for (const count of [500, 50_000]) {
  const fill = (rig) => fillSession(rig, "long", count);
  await measure(`${count} messages`, fill, "sessions/long", "[aria-label=Transcript]", "[data-id]", -STEP_PX);
}
