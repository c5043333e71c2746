// Drives the page in a browser, and compares what it shows with what the commands print.
import assert from "node:assert/strict";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { before } from "node:test";
import { formatCount, formatSize, formatTime } from "../../reporter/tool/viewer/assets/format.js";
import { recordEvenTrace, recordTrace, root, runShell, tempDirectory } from "./harness.mjs";
import {
  click,
  dragOnChart,
  expectTotalsOfCommand,
  exportFile,
  fetchResponse,
  findFrame,
  getChartPoint,
  getFoldedWeight,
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

const HOSTILE_NAMES = [
  "<img src=x onerror=alert(1)>",
  "</script><script>alert(2)</script>",
  `"'&amp ]]> <!-- $(touch pwned) \`touch pwned\``,
  "__proto__",
];

before(() => {
  recordEvenTrace("old.htap");
  recordTrace("new.htap", "HEAPTAP_RATE=1", "viewer_shop 50");
  recordTrace("sampled.htap", "HEAPTAP_RATE=4K", "viewer_shop 50");
  recordTrace("live.htap", "HEAPTAP_RATE=1 HEAPTAP_MODE=live", "viewer_shop 20");
  recordTrace("long.htap", "HEAPTAP_RATE=1", "rolling run 4100000");
  runShell("mkdir tree series");
  recordTrace("series/s.htap", "HEAPTAP_RATE=1 HEAPTAP_MODE=live", "service series");
  recordTrace("tree/", "HEAPTAP_RATE=1", "viewer_shop 20 fork");
  runShell("mkdir live_traces");
  recordTrace("live_traces/", "HEAPTAP_RATE=1 HEAPTAP_MODE=live", "viewer_shop 20 fork");
  recordTrace("graph.htap", "HEAPTAP_RATE=1 HEAPTAP_GRAPH=1", "viewer_shop 20");
  runShell(`cp '${root}/tests/fixtures/memtrace/tiny.ctf' .`);
  runShell("heaptap export -o sources.htap tiny.ctf");
  writeFileSync(
    join(tempDirectory, "job.py"),
    "def load_rows(): return bytearray(9_000_000)\nrows = load_rows()\n",
  );
  runShell("heaptap run -o python.htap -- /usr/bin/python3 job.py");
  const lines = [...HOSTILE_NAMES, "control\x07\x1b[31m\xff"].map(
    (name, i) => `main;${name} ${1000 * (i + 1)}\n`,
  );
  writeFileSync(join(tempDirectory, "<b>odd.folded"), lines.join(""), "latin1");
  writeFileSync(join(tempDirectory, "both.folded"), "main;parse 100 70\n");
});

testPage("the initial view shows the findings and the peak by site", ["old.htap"], async () => {
  await expectTotalsOfCommand();
  assert.match(await getText("h1"), /Peak.*load_index/);
  assert.match(await getText(".findings"), /growing: cache_add/);
  assert.match(await getFrameText("load_index"), /^4\.0 MiB · \d\d\.\d%$/);
  assert.match(await getText("#timeline .legend"), /^load_indexcache_add.*RSS/);
});

testPage("drag selects a range, click a time; Back undoes each", ["old.htap"], async () => {
  const unfiltered = await expectTotalsOfCommand();
  await dragOnChart(0.7, 0.95);
  assert.match(await getText("#command code"), /--allocated [\d.]+m?s\.\.[\d.]+m?s/);
  const dragged = await expectTotalsOfCommand();
  assert.ok(dragged.allocated.bytes > 0 && dragged.allocated.bytes < unfiltered.allocated.bytes);
  assert.match(await getText("#timeline .legend"), /Without filters/);

  await runAction(page.goBack());
  assert.deepEqual(await expectTotalsOfCommand(), unfiltered);
  await runAction(page.mouse.click(...(await getChartPoint(0.9))));
  assert.match(await getText("#command code"), /--live-at [\d.]+m?s/);
  assert.ok((await expectTotalsOfCommand()).allocated.bytes > 0);
});

testPage("filters from all sources are combined", ["old.htap", "--size", "100.."], async () => {
  await typeFilter("require", "serve_");
  assert.equal((await expectTotalsOfCommand()).allocated.count, 40 * 70);
  await findFrame("cache_add").click({ button: "right" });
  await click("Forbid");
  assert.equal(await page.locator(".chip").count(), 3);
  assert.equal((await expectTotalsOfCommand()).allocated.bytes, 40 * 50 * 200);
  await findFrame("format_reply").click({ button: "right" });
  await press("h");
  assert.equal(await findFrame("format_reply").count(), 0);
  await runAction(page.reload());
  assert.equal(await getText("#total-allocated b"), formatSize(40 * 50 * 200));
  await click("Clear all");
  const thread = await page
    .locator('[name="thread"] option', { hasText: "journal" })
    .getAttribute("value");
  await runAction(page.selectOption('[name="thread"]', thread));
  assert.equal((await expectTotalsOfCommand()).live.bytes, 30000);
});

testPage("the panel selects the frames of mixed stacks", ["python.htap"], async () => {
  const listFrames = async () => {
    const names = ["load_rows", "_PyEval_EvalFrameDefault", "__libc_start_main"];
    const counts = await Promise.all(names.map((name) => findFrame(name).count()));
    return names.filter((_, index) => counts[index] > 0);
  };
  assert.match(await getText("h1"), /Peak.*load_rows/);
  assert.deepEqual(await listFrames(), ["load_rows", "__libc_start_main"]);
  await runAction(page.selectOption('[name="frames"]', "script"));
  assert.deepEqual(await listFrames(), ["load_rows"]);
  assert.match(await getText("#command code"), /--frames script/);
  await runAction(page.selectOption('[name="frames"]', "native"));
  assert.deepEqual(await listFrames(), ["_PyEval_EvalFrameDefault", "__libc_start_main"]);
});

testPage("the panel has every filter of the command", ["graph.htap", "sources.htap"], async () => {
  const names = await page
    .locator("#filters [name]")
    .evaluateAll((fields) => fields.map(({ name }) => name));
  const expectedNames =
    "allocated collapse forbid freed hide lifetime live-at process reach require size source span thread";
  assert.deepEqual(
    expectedNames.split(" ").filter((name) => !names.includes(name)),
    [],
  );
});

testPage(
  "zoom, search, inversion and focus",
  ["old.htap", "--metric", "allocated-bytes"],
  async () => {
    const formatWeight = (name) =>
      formatSize(getFoldedWeight("old.htap --metric allocated-bytes", name));
    const getWidth = async (name) => (await findFrame(name).boundingBox()).width;
    await runAction(findFrame("serve_request").click());
    assert.equal(await getWidth("serve_request"), await getWidth("All"));
    assert.ok(Math.abs((await getWidth("cache_add")) / (await getWidth("All")) - 2 / 3) < 0.001);
    for (const name of ["serve_request", "cache_add", "format_reply"])
      assert.ok((await getFrameText(name)).startsWith(formatWeight(name)));
    assert.equal(await findFrame("load_index").count(), 0);

    await press("ArrowDown");
    assert.equal(await getText("#inspector .name"), "cache_add");
    await press("ArrowRight");
    await press("c");
    assert.deepEqual((await page.locator(".callers .frame span").allTextContents()).slice(-3), [
      "main",
      "serve_request",
      "format_reply",
    ]);
    await press("Escape");
    await press("Escape");
    await press("i");
    assert.ok(
      (await findFrame("load_index").boundingBox()).y < (await findFrame("main").boundingBox()).y,
    );
    await runAction(findFrame("cache_add").click());
    assert.ok((await getFrameText("main")).startsWith(formatWeight("cache_add")));
    await page.keyboard.press("/");
    await runAction(page.keyboard.type("SERVE_"));
    assert.ok((await getText("#matched")).startsWith(formatWeight("serve_request")));
  },
);

testPage("tables and histograms agree with the report", ["sampled.htap"], async () => {
  const site = runReport("sampled.htap").sites.find(({ name }) => name === "cache_add");
  assert.match(await getFrameText("All"), /±\d/);
  await click("Sites", "tab");
  await click("Still live");
  assert.match(await getText("tbody tr"), /^cache_addviewer_shop\.c:\d+/);
  assert.ok((await getRowCells("cache_add"))[2].startsWith(`${formatSize(site.live.bytes)}±`));
  await press("3");
  assert.ok(
    (await getRowCells("serve_request"))[2].startsWith(
      formatSize(getFoldedWeight("sampled.htap --metric peak-bytes", "serve_request")),
    ),
  );
  await press("4");
  assert.match(await getText("tbody tr"), /^load_index.*← main/);
  await page.locator("tbody tr").first().click();
  assert.match(await getText("#inspector .values"), /^4\.0 MiB.*%.*viewer_shop\.c/);
  await press("5");
  await runAction(page.locator("#by-size .bucket", { hasText: "512 B – 1 KiB" }).click());
  assert.equal((await expectTotalsOfCommand()).live.bytes, site.live.bytes);
});

async function expectDiff() {
  const [older, newer] = [runReport("old.htap"), runReport("new.htap")];
  assert.equal(await getText("#total-before b"), formatSize(older.live.bytes));
  assert.equal(await getText("#total-after b"), formatSize(newer.live.bytes));
  const growth = formatSize(30 * 40 * 1000);
  assert.ok(runShell("heaptap diff old.htap new.htap").includes(`+${growth}`));
  assert.ok((await getText("h1")).includes(`grew by ${growth}`));
  assert.match(await findFrame("cache_add").getAttribute("class"), /grew/);
  assert.ok((await getFrameText("cache_add")).startsWith(`+${growth}`));
  await click("Sites", "tab");
  assert.deepEqual((await getRowCells("cache_add")).slice(1, 4), [
    formatSize(800000),
    formatSize(2000000),
    `+${growth}`,
  ]);
  await page.locator("tbody tr", { hasText: "cache_add" }).click();
  assert.ok((await getText("#inspector .values")).endsWith(`+${growth}`));
}

testPage("a diff from --base", ["--base", "old.htap", "new.htap"], expectDiff);
testPage("a diff as a file", exportFile("diff.html", "heaptap diff old.htap new.htap"), expectDiff);
testPage("a diff of two inputs chosen on the page", ["old.htap", "new.htap"], async () => {
  await expectTotalsOfCommand();
  await runAction(page.selectOption('[name="input"]', { label: "new.htap" }));
  await runAction(page.selectOption('[name="base"]', { label: "old.htap" }));
  await expectDiff();
});

testPage(
  "two-column folded stacks are a diff, with no timeline",
  ["--base", "both.folded", "both.folded"],
  async () => {
    assert.equal(await getText("#total-change b"), "−30 B");
    assert.match(runShell(await getText("#command code")), /-30 B/);
    assert.equal(await page.locator("#timeline").isVisible(), false);
  },
);

testPage("invalid and empty filters are reported and undone", ["old.htap"], async () => {
  await typeFilter("size", "huge");
  assert.match(await getText("#error"), /--size: 'huge' is not a range/);
  await typeFilter("size", "1G..");
  assert.match(await getText("#panel"), /The filter matches nothing/);
  await click("Clear the filters");
  assert.equal(await findFrame("load_index").count(), 1);
});

testPage("a slow response shows progress", ["old.htap"], async () => {
  const { promise: delayedRoute, resolve: onRoute } = Promise.withResolvers();
  // Must complete before the request is sent, or it is not delayed and no progress is shown.
  await page.route("**/answer?*", onRoute, { times: 1 });
  await page.fill('#filters [name="size"]', "1K..");
  await page.keyboard.press("Enter");
  await page.waitForSelector("#progress:not(:empty)");
  assert.match(await page.getAttribute("#progress-bar", "style"), /width: [\d.]+%/);
  await runAction((await delayedRoute).continue());
  assert.equal(await getText("#progress"), "");
  await expectTotalsOfCommand();
});

testPage("a filter on a long trace has a preview, and then is exact", ["long.htap"], async () => {
  const expected = runReport("--require keep_block long.htap");
  const preview = await fetchResponse("part=summary&require=keep_block");
  assert.equal(preview.isPreview, true);
  assert.match(preview.limitation, /^Preview/);
  assert.equal(preview.total.allocated.bytes, expected.allocated.bytes);
  assert.equal(preview.total.live.bytes, expected.live.bytes);
  assert.ok(preview.total.peak.bytes <= expected.peak.bytes);
  assert.ok(preview.total.peak.bytes >= 0.99 * expected.peak.bytes);

  const exact = await fetchResponse("part=summary&require=keep_block&exact=1");
  assert.equal(exact.isPreview, undefined);
  assert.deepEqual(preview.timeline.times, exact.timeline.times);
  const errors = exact.timeline.liveBytes.map((bytes, i) => bytes - preview.timeline.liveBytes[i]);
  assert.ok(Math.min(...errors) >= 0 && Math.max(...errors) < 0.05 * expected.peak.bytes);

  // No instant of the preview has the largest of these blocks.
  await typeFilter("require", "churn_block");
  assert.equal((await expectTotalsOfCommand()).peak.bytes, 4096);
  assert.equal(await page.locator(".limitation").count(), 0);
});

testPage("marks are on the timeline, and spans are frames with a time", ["old.htap"], async () => {
  assert.equal(await page.locator(".marker.annotation").count(), 1);
  await typeFilter("span", "loading");
  assert.equal((await expectTotalsOfCommand()).allocated.count, 64);
  await runAction(page.selectOption("#metric", "span-time"));
  assert.equal(
    await getFrameText("loading"),
    `${formatTime(getFoldedWeight("old.htap --metric span-time", "loading"))} · 100%`,
  );
});

testPage("a live-mode trace has bands only for unfreed blocks", ["live.htap"], async () => {
  await expectTotalsOfCommand();
  assert.match(await getText("#timeline .legend"), /^cache_add.*since freed/);
  assert.doesNotMatch(await getText("#timeline .legend"), /load_index/);
});

testPage("a series of snapshots has a band for a job that has ended", ["series"], async () => {
  assert.match(await getText("#timeline .legend"), /^run_batch.*leak_entry/);
  const { timeline } = await fetchResponse("part=summary");
  const { bands } = await fetchResponse("part=bands");
  const time = timeline.annotations.find(({ text }) => text === "Snapshot 4").time;
  const step = timeline.times.findIndex((end) => end > time);
  assert.deepEqual([bands[0][step], bands[1][step]], [60 << 20, 4 << 20]);
  assert.deepEqual([bands[0].at(-1), bands[1].at(-1)], [0, 8 << 20]);
  await runAction(page.mouse.click(...(await getChartPoint(time / timeline.times.at(-1)))));
  assert.match(await getText("#command code"), /--live-at/);
  assert.match(await getText("h1"), /64\.0 MiB.*run_batch/);
});

testPage("concurrent live-mode traces are summed, with no peak", ["live_traces"], async () => {
  assert.match(await getText("#timeline .legend"), /Summed over processes/);
  assert.equal(await page.locator(".marker.peak, #total-peak").count(), 0);
});

testPage("a process tree's bands count inherited blocks once", ["tree"], async () => {
  const { timeline } = await fetchResponse("part=summary&require=main");
  const { bands } = await fetchResponse("part=bands&require=main");
  assert.ok(bands.length < 6, "every site has a band");
  assert.deepEqual(
    timeline.liveBytes.map((_, step) => bands.reduce((sum, band) => sum + band[step], 0)),
    timeline.liveBytes,
  );
  await runAction(page.selectOption('[name="process"]', { index: 2 }));
  assert.equal((await expectTotalsOfCommand()).allocated.count, 1);
});

for (const input of ["sampled.htap", "tree"])
  testPage(`--live-at on ${input} matches the command`, [input], async () => {
    for (const liveAt of ["peak", "end"]) {
      await typeFilter("live-at", liveAt);
      const { peak } = await expectTotalsOfCommand();
      const { bands } = await fetchResponse(`part=bands&live-at=${liveAt}`);
      const sums = bands[0].map((_, step) => bands.reduce((sum, band) => sum + band[step], 0));
      assert.ok(Math.abs(Math.max(...sums) - peak.bytes) <= bands.length);
    }
  });

testPage("a pointer graph shows leaks and holders", ["graph.htap"], async () => {
  const leaks = JSON.parse(runShell("heaptap leaks --json graph.htap || true"));
  await click("Leaks and holders", "tab");
  assert.ok((await getText("#leaks h2")).startsWith(`Lost: ${formatSize(leaks.bytes)} in`));
  assert.match(await getText("#leaks"), /leak_blocks/);
  assert.match(await getText("#holders .graph-line"), /^cache.*800 blocks781\.3 KiB/);
});

async function expectNamesAsText() {
  for (const name of [...HOSTILE_NAMES, "control\\x07\\x1b[31m\\xff"]) {
    await page.fill("#search", name.split("\\")[0]);
    await click("Functions", "tab");
    assert.equal(await page.locator("tbody code").getAttribute("title"), name);
  }
  await page.fill("#search", "");
  assert.equal(await page.locator("#timeline").isVisible(), false);
  for (const tab of ["Sites", "Hot paths", "Flame graph"]) await click(tab, "tab");
  assert.equal(await getText("#title"), "<b>odd.folded");
  assert.equal(await page.locator("img, #title b, main script").count(), 0);
}

testPage(
  "hostile names stay text in the file",
  exportFile("odd.html", "heaptap export '<b>odd.folded'"),
  expectNamesAsText,
);
testPage("hostile names are escaped, and work as filters", ["<b>odd.folded"], async () => {
  await expectNamesAsText();
  for (const [position, bytes] of [
    [0, 5000],
    [2, 3000],
  ]) {
    await page.locator(".row").nth(2).locator(".frame").nth(position).click({ button: "right" });
    await click("Require");
    assert.equal(await getText("#total-live b"), formatSize(bytes));
    assert.equal(
      JSON.parse(runShell(`bash <<'END'\n${await getText("#command code")} --json\nEND`)).live
        .bytes,
      bytes,
    );
    await runAction(page.goBack());
  }
  assert.throws(() => statSync(join(tempDirectory, "pwned")));
});

testPage(
  "hostile names stay text in SVG",
  exportFile("odd.svg", "heaptap export '<b>odd.folded'"),
  async () => {
    const titles = await page.locator("#frames title").allTextContents();
    for (const name of HOSTILE_NAMES)
      assert.ok(
        titles.some((title) => title.startsWith(`${name} (`)),
        name,
      );
    assert.equal(await page.locator("script").count(), 1);
  },
);

testPage(
  "the SVG zooms and searches",
  exportFile("old.svg", "heaptap export --metric allocated-bytes old.htap"),
  async () => {
    const findBox = (name) =>
      page
        .locator("#frames g", { hasText: `${name} (` })
        .first()
        .locator("rect");
    await findBox("serve_request").dispatchEvent("click");
    assert.equal(Math.round(await findBox("cache_add").getAttribute("width")), (1176 * 2) / 3);
    assert.equal(await findBox("load_index").isVisible(), false);
    await page.keyboard.press("/");
    assert.equal(
      await getText("#search"),
      `At least ${Math.floor((1000 * 800000) / runReport("old.htap").allocated.bytes) / 10}% in matching frames`,
    );
  },
);

testPage(
  "the file has every metric and tab, and sends no request",
  exportFile("old.html", "heaptap export old.htap --forbid allocate_journal"),
  async () => {
    const requests = [];
    page.on("request", (request) => requests.push(request.url()));
    await runAction(page.reload());
    const expected = runReport("old.htap --forbid allocate_journal");
    assert.equal(await getText("#total-live b"), formatSize(expected.live.bytes));
    assert.match(await getText("#metadata"), /--forbid allocate_journal/);
    assert.match(await getText("#timeline .legend"), /^load_index/);
    for (const kind of ["peak", "live", "allocated"]) {
      await runAction(page.selectOption("#metric", `${kind}-count`));
      assert.ok((await getFrameText("All")).startsWith(`${formatCount(expected[kind].count)} `));
    }
    await page.locator("#metric").blur();
    for (const key of ["2", "3", "4", "5", "i"]) {
      await press(key);
      assert.equal(await page.locator("#error:visible, .empty").count(), 0);
    }
    await runAction(findFrame("format_reply").click());
    assert.match(await getFrameText("main"), /^2,000 /);
    assert.equal(requests.length, 1);
  },
);

function exportWideProfile() {
  let seed = 1;
  const generateWord = () => (seed = (seed * 48271) % 2147483647).toString(36);
  const generateName = () => Array.from({ length: 50 }, generateWord).join("_");
  const lines = Array.from(
    { length: 1500 },
    (_, i) => `main;${Array.from({ length: 8 }, generateName).join(";")} ${1000 + i}\n`,
  );
  writeFileSync(join(tempDirectory, "wide.folded"), lines.join(""));
  return exportFile("wide.html", "heaptap export wide.folded")();
}

testPage(
  "a large profile is pruned to 2 MB, with its totals intact",
  exportWideProfile,
  async () => {
    assert.ok(statSync(join(tempDirectory, "wide.html")).size < 2e6);
    assert.ok(
      (await getFrameText("main")).startsWith(formatSize(runReport("wide.folded").live.bytes)),
    );
    assert.match(await getText(".controls"), /omits the smallest/);
  },
);

testPage("the theme follows the system, and a key toggles it", ["old.htap"], async () => {
  const getBackground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await getBackground();
  await page.emulateMedia({ colorScheme: "dark" });
  await runAction(page.reload());
  assert.notEqual(await getBackground(), light);
  await press("t");
  assert.equal(await getBackground(), light);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
});
