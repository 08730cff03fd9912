// Gives recorded frames to the dashboard's replica, and compares its rows with the Rust replica's after each.
// tests/interop/replicas.rs, at the top of the repository, writes the file of cases and passes its path.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { isDeepStrictEqual } from "node:util";

import { build } from "esbuild";

const entryPoints = [fileURLToPath(new URL("../src/api/replica.ts", import.meta.url))];
const { outputFiles } = await build({ entryPoints, write: false });
const { CorruptStream, Replica } = await import(`data:text/javascript,${encodeURIComponent(outputFiles[0].text)}`);

function check({ name, steps }, replica) {
  let expected = { seq: 0, rows: [] };
  for (const [index, step] of steps.entries()) {
    const place = `${name}, response ${index + 1}`;
    if (step.refused) {
      assert.throws(() => replica.apply(step.response.json), CorruptStream, `${place}: Rust refused it`);
      return;
    }
    assert.doesNotThrow(() => replica.apply(step.response.json), place);
    expected = step.state?.json ?? expected;
    assert.equal(replica.seq, expected.seq, `${place}: it is at ${replica.seq}, and Rust at ${expected.seq}`);
    const rows = new Map(expected.rows.map((row) => [row.key, row]));
    for (const key of new Set([...rows.keys(), ...replica.rows.keys()])) {
      assert(isDeepStrictEqual(replica.rows.get(key), rows.get(key)), `${place}: the row ${key} differs`);
    }
  }
}

const cases = JSON.parse(readFileSync(process.argv[2], "utf8"));
for (const each of cases) {
  check(each, new Replica());
}
console.log(`${cases.length} cases agree`);

// A board's page follows its stream with no snapshot, so an append to a row that it never got is no damage.
const partial = new Replica(7);
const record = { seq: 8, ends_commit: true, event: { text: "x" }, changes: [{ append: { key: "a", offset: 3 } }] };
partial.apply({ frames: { records: [record] } });
assert.deepEqual([partial.seq, partial.rows.size], [8, 0]);
