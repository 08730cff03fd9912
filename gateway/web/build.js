// Builds dist/, which the gateway embeds. With --check it fails if dist/ is stale instead.
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { basename } from "node:path";

import { build } from "esbuild";

const { outputFiles, metafile } = await build({
  entryPoints: { app: "src/main.tsx" },
  outdir: "dist",
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox120", "safari17.5"],
  legalComments: "none",
  metafile: true,
  write: false,
});

function notice(name) {
  const file = readdirSync(`node_modules/${name}`).find((own) => /^licen[sc]e/i.test(own));
  return `${name}\n\n${readFileSync(`node_modules/${name}/${file}`, "utf8").trim()}\n`;
}

const packages = Object.keys(metafile.inputs).flatMap(
  (path) => /node_modules\/((@[^/]+\/)?[^/]+)/.exec(path)?.[1] ?? [],
);
const files = [
  ...outputFiles.map((file) => [basename(file.path), file.text]),
  ...["index.html", "icon.svg"].map((name) => [name, readFileSync(`src/${name}`, "utf8")]),
  ["licenses.txt", [...new Set(packages)].sort().map(notice).join("\n\n")],
];
for (const [name, text] of files) {
  if (!process.argv.includes("--check")) {
    writeFileSync(`dist/${name}`, text);
  } else if (readFileSync(`dist/${name}`, "utf8") !== text) {
    console.error(`dist/${name} is stale; run \`npm run build\` in gateway/web`);
    process.exitCode = 1;
  }
}
