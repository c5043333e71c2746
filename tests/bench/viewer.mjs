// Times the viewer and the SVG and HTML exports: node tests/bench/viewer.mjs [FOLDED [FLAMEGRAPH.PL]]
// FOLDED is repeated 100 times, and drawn by heaptap and by the given flamegraph.pl.
import { rmSync, statSync } from "node:fs";
import { join, resolve } from "node:path";
import {
  tempDirectory,
  launchBrowser,
  root,
  waitUntilIdle,
  runShell,
  startViewer,
} from "../viewer/harness.mjs";

const ROUNDS = Number(process.env.ROUNDS ?? 5);
const FILTERS = [
  "size=256..",
  "require=Parse",
  "allocated=200ms..600ms",
  "live-at=500ms",
  "live-at=peak",
  "hide=llvm",
];

const times = new Map();

async function measureTime(title, action) {
  const start = performance.now();
  const result = await action();
  times.set(title, [...(times.get(title) ?? []), performance.now() - start]);
  return result;
}

/** Waits until the flame graph is painted, which precedes the timeline's bands. */
function waitForPaint(page) {
  return page.evaluate(async () => {
    const waitForFrame = () => new Promise(requestAnimationFrame);
    while (!document.querySelector("main:not(.waiting) #panel > *")) await waitForFrame();
    await waitForFrame();
  });
}

async function timeViewer(page, trace, filters) {
  const viewer = await measureTime(`${trace}: first paint, from the command's start`, async () => {
    const started = await startViewer(["--no-browser", trace]);
    await page.goto(started.url);
    await waitForPaint(page);
    return started;
  });
  await waitUntilIdle(page);
  for (const filter of filters) {
    await measureTime(`${trace}: ${filter}, with the timeline's bands`, async () => {
      await measureTime(`${trace}: ${filter}`, async () => {
        await page.evaluate((hash) => (location.hash = hash), filter);
        await waitForPaint(page);
      });
      await waitUntilIdle(page);
    });
  }
  await viewer.stop();
}

const workloads = join(root, "tests/workloads");
runShell(`heaptap run --rate 1 -o clang.htap -- clang++ -O1 -c '${workloads}/compile.cpp'`);
runShell(
  `PYTHONMALLOC=malloc heaptap run --rate 1 -o python.htap -- /usr/bin/python3 '${workloads}/objects.py'`,
);
const [folded, flamegraph] = process.argv.slice(2).map((path) => resolve(path));
if (folded) runShell(`for i in $(seq 100); do cat '${folded}'; done >large.folded`);

const browser = await launchBrowser();
const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
for (let round = 0; round < ROUNDS; round++) {
  await timeViewer(page, "clang.htap", FILTERS);
  await timeViewer(page, "python.htap", FILTERS.slice(0, 1));
  await measureTime("clang.htap: export to HTML", () =>
    runShell("heaptap export clang.htap -o clang.html"),
  );
  await measureTime("clang.html: first paint", async () => {
    await page.goto(`file://${tempDirectory}/clang.html`);
    await waitForPaint(page);
  });
  if (folded)
    await measureTime("folded to SVG: heaptap", () =>
      runShell("heaptap export large.folded -o a.svg"),
    );
  if (flamegraph)
    await measureTime("folded to SVG: flamegraph.pl", () =>
      runShell(`perl '${flamegraph}' large.folded >b.svg`),
    );
}
await browser.close();

console.log("| Case | Median | Range |\n| --- | --- | --- |");
for (const [title, samples] of times) {
  const sorted = samples.sort((a, b) => a - b).map(Math.round);
  console.log(`| ${title} | ${sorted[ROUNDS >> 1]} ms | ${sorted[0]} to ${sorted.at(-1)} ms |`);
}
console.log(
  `| clang.html: size | ${(statSync(join(tempDirectory, "clang.html")).size / 1e6).toFixed(2)} MB | |`,
);
rmSync(tempDirectory, { recursive: true });
