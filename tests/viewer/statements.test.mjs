// What the page and the exports state, offer and omit, and the consistency of the page's state.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { before } from "node:test";
import { formatSize } from "../../reporter/tool/viewer/assets/format.js";
import { recordEvenTrace, recordTrace, root, runShell, tempDirectory } from "./harness.mjs";
import {
  click,
  dragOnChart,
  expectTotalsOfCommand,
  exportFile,
  findFrame,
  getChartPoint,
  getFrameText,
  getRowCells,
  getText,
  page,
  press,
  runAction,
  runReport,
  testPage,
  typeFilter,
} from "./page_driver.mjs";

const SNAPSHOTS = ["growth.snapshot-1.htap", "growth.snapshot-2.htap"];
const RUBY_DUMP = join(root, "tests/fixtures/ruby/storefront.heap.json.gz");
const SITE_COUNT = 300;

before(() => {
  recordTrace("growth.htap", "HEAPTAP_RATE=8K", "viewer_growth");
  recordEvenTrace("old.htap");
  recordTrace("new.htap", "HEAPTAP_RATE=1", "viewer_shop 5");
  recordTrace("sampled.htap", "HEAPTAP_RATE=4K", "viewer_shop 20");
  recordTrace("live.htap", "HEAPTAP_RATE=1 HEAPTAP_MODE=live", "viewer_shop 20");
  runShell("mkdir tree graphs a b && cp old.htap a/app.htap && cp new.htap b/app.htap");
  runShell("head -c $(($(wc -c <old.htap) / 2)) old.htap >truncated.htap");
  recordTrace("tree/", "HEAPTAP_RATE=1", "viewer_shop 20 fork");
  recordTrace("graph.htap", "HEAPTAP_RATE=16K HEAPTAP_GRAPH=1", "viewer_leaks");
  recordTrace("graphs/", "HEAPTAP_RATE=1 HEAPTAP_GRAPH=1", "viewer_leaks fork");
  const writeSites = (name, getLine) =>
    writeFileSync(
      join(tempDirectory, name),
      Array.from({ length: SITE_COUNT }, (_, i) => `main;${getLine(i)}\n`).join(""),
    );
  const instances = ["Module", "Function"].map(
    (unit, i) => `main;llvm::PassManager<llvm::${unit}>::run(llvm::${unit}&) ${i + 1}000\n`,
  );
  writeFileSync(join(tempDirectory, "llvm.folded"), `${instances.join("")}main;cache 1000\n`);
  writeSites("ranks.folded", (i) => `site_${i}_ ${i + 1}\nmain;site_${i}_;leaf ${1000 * (1 + ((i * 37) % SITE_COUNT))}`);
  writeSites("before.folded", (i) => (i ? `site_${i}_ 1000` : "vanished 9000000"));
  writeSites("after.folded", (i) => (i ? `site_${i}_ ${1000 + i}` : "large 90000000"));
  writeSites("callers.folded", (i) => `caller_${i};cache ${i}000\nmain;site_${i}_;leaf ${i + 1}`);
});

const getTexts = (selector) => page.locator(selector).allTextContents();
const getState = (key) => new URLSearchParams(new URL(page.url()).hash.slice(1)).get(key);
const search = (text) => runAction(page.fill("#search", text));
const clickBar = (histogram, text) =>
  runAction(page.locator(`#by-${histogram} .bucket`, { hasText: text }).first().click());
const getSvgFrame = (name) => page.locator("#frames g", { hasText: `${name} (` }).first();

// --- Diffs

function getSessionsChange() {
  const { sites } = JSON.parse(runShell(`heaptap diff --json ${SNAPSHOTS.join(" ")}`));
  const change = sites.find(({ name }) => name === "sessions");
  assert.ok(change.significant);
  return { delta: formatSize(change.delta), error: formatSize(change.error) };
}

async function expectSignificantGrowth() {
  const { delta, error } = getSessionsChange();
  for (const direction of ["Allocators first", "Callers first"]) {
    await click(direction);
    assert.match(await findFrame("sessions").getAttribute("class"), /grew/);
    await findFrame("sessions").click({ button: "right" });
    assert.ok((await getText("#inspector .values")).includes(`+${delta} ± ${error}`));
  }
  for (const tab of ["Sites", "Functions"]) {
    await click(tab, "tab");
    const row = page.locator("tbody tr", { has: page.getByText("sessions", { exact: true }) });
    assert.equal(await row.locator(".up").textContent(), `+${delta}`);
    assert.equal(await row.locator("td").last().textContent(), `± ${error}`);
  }
}

const exportGrowth = (output) => exportFile(output, `heaptap diff ${SNAPSHOTS.join(" ")}`);
testPage("growth within one run is significant", ["--base", ...SNAPSHOTS], expectSignificantGrowth);
testPage("growth is significant in HTML", exportGrowth("growth.html"), expectSignificantGrowth);
testPage("an SVG colours growth and names a vanished site", exportGrowth("d.svg"), async () => {
  const { delta, error } = getSessionsChange();
  assert.ok((await getSvgFrame("sessions").textContent()).includes(`+${delta} ±${error})`));
  assert.equal(await getSvgFrame("sessions").locator("rect").getAttribute("fill"), "#f7ddd5");
  assert.match(await getText(".caption"), /Only in the older input: warm_up \(8\.0 MiB\)/);
});

testPage("Forbid in a diff matches the exact name", ["--base", ...SNAPSHOTS], async () => {
  await findFrame("sessions").click({ button: "right" });
  await click("Forbid");
  assert.equal(await findFrame("sessions").count(), 0);
  assert.equal(await findFrame("sessions_index").count(), 1);
});

testPage("a diff selects a thread by name", ["--base", "old.htap", "new.htap"], async () => {
  await runAction(page.selectOption('[name="thread"]', { label: "viewer_shop" }));
  assert.equal(await getText("h1"), `Live bytes shrank by ${formatSize(15 * 40 * 1000)}.`);
});

for (const [inputs, pattern] of [
  [["truncated.htap", "new.htap"], /^truncated\.htap: .*incomplete/],
  [SNAPSHOTS.toReversed(), /snapshot-2\.htap was taken after .* signs are reversed/],
]) {
  const command = `heaptap diff ${inputs.join(" ")}`;
  const expectWarnings = async () => {
    const warnings = await getTexts("#headline .warning, .caption .warning");
    assert.ok(warnings.some((text) => pattern.test(text)), String(warnings));
    const printed = runShell(`${command} 2>&1`).replaceAll("`", "").replace(/\s+/g, " ");
    for (const text of warnings) assert.ok(printed.includes(text.replaceAll("`", "")), text);
  };
  testPage(`the page warns as \`${command}\` does`, ["--base", ...inputs], expectWarnings);
  for (const output of ["warning.html", "warning.svg"])
    testPage(`${output} warns as \`${command}\` does`, exportFile(output, command), expectWarnings);
}

testPage(
  "an id of NEW selects its counterpart in OLD",
  ["--base", "old.htap", "new.htap"],
  async () => {
    const [{ pid }] = runReport("new.htap").processes;
    await runAction(page.goto(`${page.url()}&process=${pid}`));
    assert.equal(await getText(".chip code"), String(pid));
    assert.equal(await getText("h1"), `Live bytes shrank by ${formatSize(15 * 40 * 1000)}.`);
  },
);

testPage("changes are ranked by size", ["--base", "before.folded", "after.folded"], async () => {
  await click("Sites", "tab");
  const names = await getTexts("tbody code");
  assert.deepEqual(names.slice(0, 3), ["large", "vanished", `site_${SITE_COUNT - 1}_`]);
  assert.equal(names.length, 200);
});

testPage("inputs with one base name differ", ["--base", "a/app.htap", "b/app.htap"], async () => {
  assert.equal(await getText("#title"), "a/app.htap → b/app.htap");
});

const LONG_NAME = `${"WIDE_".repeat(30)}.folded`;
testPage(
  "long names stay within an SVG's heading",
  exportFile("long.svg", `cp after.folded ${LONG_NAME} && heaptap diff before.folded ${LONG_NAME}`),
  async () => {
    const heading = await page.locator(".heading").boundingBox();
    assert.ok(heading.x + heading.width <= 1200);
    assert.ok(heading.y + heading.height <= (await page.locator("#search").boundingBox()).y);
  },
);

testPage("each column of a long table is ranked without gaps", ["ranks.folded"], async () => {
  await click("Functions", "tab");
  await click("Self");
  const expected = Array.from({ length: 199 }, (_, rank) => `site_${SITE_COUNT - 1 - rank}_`);
  assert.deepEqual(await getTexts("tbody code"), ["leaf", ...expected]);
});

// --- Names

async function expectDistinctMatchingLabels() {
  await search("llvm::PassManager::run");
  assert.match(await getText("#matched"), /^2\.9 KiB · 75\.0%/);
  assert.equal(new Set(await getTexts(".frame.match span")).size, 2);
  for (const tab of ["Sites", "Functions"]) {
    await search("llvm::PassManager::run");
    await click(tab, "tab");
    const labels = await getTexts("tbody code");
    assert.equal(new Set(labels).size, 2);
    for (const label of labels) {
      await search(label);
      assert.equal(await page.locator("tbody code").count(), 1, label);
    }
  }
}

testPage("labels differ, and match as they are shown", ["llvm.folded"], async () => {
  await expectDistinctMatchingLabels();
  await typeFilter("require", "llvm::PassManager::run");
  assert.equal(await getText("#total-live b"), formatSize(3000));
});
testPage(
  "labels differ and match in HTML",
  exportFile("llvm.html", "heaptap export llvm.folded"),
  expectDistinctMatchingLabels,
);
testPage("labels match in SVG", exportFile("llvm.svg", "heaptap export llvm.folded"), async () => {
  await page.evaluate(() => (window.prompt = () => "llvm::PassManager::run"));
  await page.keyboard.press("/");
  assert.equal(await getText("#search"), "75.0% in matching frames");
});

// --- Leaks

for (const args of [["graph.htap", "--require", "main"], ["graphs"]])
  testPage(`the leaks of ${args.join(" ")} have the command's caveats`, args, async () => {
    await click("Leaks and holders", "tab");
    const expected = JSON.parse(runShell(`${await getText("#command code")} --json || true`));
    assert.equal(await getText("#leaks h2"), expected.summary);
    assert.ok(expected.warnings.length > 0);
    assert.deepEqual(
      await getTexts("#leaks .warning"),
      expected.warnings.map((text) => text.replace(/`(heaptap [^`]*)`/g, "$1")),
    );
    assert.match(await getText("#holders .warning"), /^Omitted/);
  });

testPage("the leaks tab counts the rest, and searches all", ["graph.htap"], async () => {
  const { leak_count: count } = JSON.parse(runShell("heaptap leaks --json graph.htap || true"));
  await click("Leaks and holders", "tab");
  assert.equal(await page.locator("#metric").isVisible(), false);
  assert.match(await getText("#leaks > .note"), new RegExp(`^And ${count - 50} more: `));
  await search("blocks of 101 B");
  assert.equal(await page.locator("#leaks .graph-line").count(), 1);
  await search("blocks of 4,000 B");
  assert.match(await getText("#leaks .graph-line"), /of that size are from leak_block/);
});

// --- Empty views

testPage("a function with no weight offers another metric", ["old.htap"], async () => {
  await runAction(page.selectOption("#metric", "live-bytes"));
  for (const tab of ["Functions", "Hot paths", "Flame graph"]) {
    await search("load_index");
    await click(tab, "tab");
    assert.match(await getText(".empty"), /“load_index” has no live bytes\.Show bytes at the peak/);
  }
  await search("no_such_name");
  assert.match(await getText(".empty"), /No name contains “no_such_name”/);
  await search("");
  await click("Sites", "tab");
  await page.locator("tbody tr", { hasText: "load_index" }).click();
  await click("Callers and callees");
  assert.match(await getText(".empty"), /“load_index” has no live bytes/);
  await click("Show bytes at the peak");
  assert.match(await getFrameText("load_index"), /^4\.0 MiB/);
  await search("serve_request");
  await click("Sites", "tab");
  await click("Show the functions");
  assert.deepEqual(await getTexts("tbody code"), ["serve_request"]);
});

testPage(
  "a file says which rows it searched",
  exportFile("callers.html", "heaptap export callers.folded"),
  async () => {
    await click("Functions", "tab");
    await search("site_0_");
    assert.match(await getText(".empty"), /No match in the \d+ of \d+ rows .* Only those were/);
    await search("caller_");
    assert.match(await getText("#panel > .note"), /Only the largest \d+ of \d+ were searched/);
    await click("Keys");
    assert.doesNotMatch(await page.locator("#keys").innerText(), /Require|Callers|filters|timeline/);
  },
);

testPage(
  "an SVG that omits frames gives a lower bound",
  exportFile("callers.svg", "heaptap export --format svg callers.folded"),
  async () => {
    await page.keyboard.press("/");
    assert.match(await getText("#search"), /^At least /);
  },
);

testPage("a live-mode trace says that it lacks the freed blocks", ["live.htap"], async () => {
  await click("Size and age", "tab");
  assert.equal(await page.locator("#by-lifetime .bucket:enabled").count(), 0);
  assert.match(await getText("#by-lifetime"), /no longer has these blocks/);
  await clickBar("size", /^64 KiB/);
  assert.match(await getText(".limitation"), /no longer has the blocks that were freed/);
  assert.match(await getText("h1"), /no live block, and the file no longer has the freed ones/);
  await runAction(page.goBack());
  await dragOnChart(0.3, 0.6);
  assert.match(await getText(".limitation"), /no longer has the blocks that were freed/);
});

// --- What the page offers

testPage("a Ruby dump opens on its classes", [RUBY_DUMP], async () => {
  assert.deepEqual(await getTexts("#tabs button"), ["Sites", "Size and age"]);
  assert.equal(await page.inputValue("#by"), "class");
  const [largest] = JSON.parse(runShell(`${await getText("#command code")} --json`)).sites;
  assert.equal(await getText("tbody code"), largest.name);
  assert.deepEqual(await getTexts("#filters label > span"), ["Size"]);
});

testPage("folded stacks have one total", ["callers.folded"], async () => {
  assert.deepEqual(await getTexts(".tile dt"), ["Total"]);
  assert.equal(await page.locator("#metric").isVisible(), false);
  assert.equal(await page.getByRole("tab", { name: "Size and age" }).count(), 0);
});

testPage("a process is shown alone from its row", ["tree"], async () => {
  await click("Sites", "tab");
  await runAction(page.selectOption("#by", "process"));
  assert.match(await getText("#command code"), /--by process/);
  assert.equal(await getText("th[aria-sort]"), "Own peak");
  const peaks = runReport("tree").processes.map(({ peak_bytes: bytes }) => bytes);
  assert.deepEqual(
    await getTexts("tbody td:nth-child(2)"),
    peaks.sort((a, b) => b - a).map(formatSize),
  );
  await page.locator("tbody tr", { hasText: "1000 B" }).last().click();
  await click("Show only this process");
  assert.match(await getText(".chip code"), /^viewer_shop \(pid \d+\)$/);
  assert.match(await getText("#metadata"), /^1 of 2 processes · viewer_shop/);
  assert.equal(await page.locator("#headline .warning").count(), 0);
  assert.equal((await expectTotalsOfCommand()).allocated.count, 1);
});

testPage("a lifetime bar selects the blocks that it counts", ["old.htap"], async () => {
  await runAction(page.selectOption("#metric", "peak-count"));
  await click("Size and age", "tab");
  const bars = page.locator("#by-lifetime .bucket:enabled");
  for (const bar of [bars.first(), bars.last()]) {
    const count = await bar.locator("b").textContent();
    await runAction(bar.click());
    assert.equal(await page.inputValue("#metric"), "allocated-count");
    assert.equal((await getText("#total-allocated .detail")).split(" ")[0], count);
    await runAction(page.goBack());
  }
});

testPage("a click on a filtered peak shows that peak", ["old.htap", "--size", "..1K"], async () => {
  await runAction(page.selectOption("#metric", "allocated-bytes"));
  const label = await getText(".marker.peak text");
  const { x, y } = await page.locator(".marker.peak line").boundingBox();
  await runAction(page.mouse.click(x, y + 40));
  assert.equal(`Peak ${(await getFrameText("All")).split(" · ")[0]}`, label);
  assert.equal(getState("live-at"), null);
});

// --- Interaction

testPage("the search box always shows the state", ["old.htap"], async () => {
  await search("cache");
  await press("Escape");
  assert.deepEqual([await page.inputValue("#search"), getState("search")], ["", null]);
  await page.focus("#search");
  await runAction(page.goBack());
  assert.equal(await page.inputValue("#search"), "cache");
  await search("_re");
  await runAction(page.selectOption("#metric", "allocated-bytes"));
  await page.focus("#search");
  for (const name of ["serve_request", "format_reply", "serve_request"]) {
    await press("Enter");
    assert.equal(await getText("#inspector .name"), name);
  }
});

testPage("a click that ends the typing of a filter is not lost", ["old.htap"], async () => {
  await page.locator('[name="size"]').pressSequentially("100..");
  await runAction(page.getByRole("tab", { name: "Sites" }).click({ delay: 300 }));
  assert.deepEqual([getState("size"), getState("tab")], ["100..", "sites"]);
});

testPage("Back and reload keep the state", ["old.htap", "--size", "100.."], async () => {
  await click("Remove size 100..");
  await runAction(page.reload());
  assert.equal(await page.locator(".chip").count(), 0);
  await press("t");
  await click("Sites", "tab");
  await click("Allocations");
  await runAction(page.goBack());
  await runAction(page.reload());
  assert.equal(await getText("th[aria-sort]"), "At the peak");
  assert.equal(await page.getAttribute("html", "data-theme"), "dark");
});

testPage("a range stays highlighted after a click", ["old.htap"], async () => {
  await dragOnChart(0.6, 0.8);
  await runAction(page.mouse.click(...(await getChartPoint(0.7))));
  assert.ok((await page.locator(".filter-range").boundingBox()).width > 100);
  assert.equal(await page.locator(".filter-time").count(), 1);
});

testPage("a click on a caller moves the focus", ["old.htap"], async () => {
  await findFrame("cache_add").click({ button: "right" });
  await click("Callers and callees");
  await runAction(findFrame("serve_request").click());
  assert.equal(getState("focus"), "=serve_request");
  assert.match(runShell(await getText("#command code")), /Callers of[^]*Callees of[^]*cache_add/);
});

testPage("at 1024 pixels, names and margins are readable", ["sampled.htap"], async () => {
  await page.setViewportSize({ width: 1024, height: 768 });
  await click("Sites", "tab");
  await press("f");
  assert.ok(await page.locator("#sidebar").isVisible());
  assert.ok((await page.locator("th").first().boundingBox()).width > 240);
  assert.match((await getRowCells("format_reply"))[4], /^[\d,]+±\d+%$/);
});

testPage("a server that does not respond is reported", ["old.htap"], async (viewer) => {
  viewer.sendSignal("SIGSTOP");
  try {
    await page.getByRole("tab", { name: "Sites" }).click();
    await page.waitForSelector("#stalled:visible");
  } finally {
    viewer.sendSignal("SIGCONT");
  }
  await runAction(page.waitForSelector("table"));
  assert.equal(await page.locator("#stalled").isVisible(), false);
  await viewer.stop();
  await click("Functions", "tab");
  assert.match(await getText("#panel"), /shownheaptap view does not respond/);
});
