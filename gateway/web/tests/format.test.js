import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { build } from "esbuild";

const entryPoints = [fileURLToPath(new URL("../src/ui/format.ts", import.meta.url))];
const { outputFiles } = await build({ entryPoints, write: false });
const { pretty } = await import(`data:text/javascript,${encodeURIComponent(outputFiles[0].text)}`);

test("JSON is indented with its numbers and strings as they were written", () => {
  assert.equal(pretty('{"id":1234567890123456789,"id":1e999}'), '{\n  "id": 1234567890123456789,\n  "id": 1e999\n}');
  const nested = { text: 'a, "b": [c] \\', none: [], list: [{}, { deep: [1, null] }] };
  assert.equal(pretty(JSON.stringify(nested, null, "\t")), JSON.stringify(nested, null, 2));
  assert.equal(pretty("{not, JSON}"), "{not, JSON}");
});
