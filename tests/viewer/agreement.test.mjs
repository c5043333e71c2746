// Sends the same seeded random queries to the command and to the served page, and compares the
// rendered values, significance and warnings with the command's JSON and stderr.
// SEED and QUERY_COUNT (for each input) select another or a longer sequence.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { before } from "node:test";
import {
  formatChange,
  formatCount,
  formatError,
  formatSize,
  formatValue,
} from "../../reporter/tool/viewer/assets/format.js";
import { build, recordTrace, root, runShell, tempDirectory, waitUntilIdle } from "./harness.mjs";
import { page, testPage } from "./page_driver.mjs";

const SEED = Number(process.env.SEED ?? 1);
const QUERY_COUNT = Number(process.env.QUERY_COUNT ?? 4);

const getFixture = (path) => join(root, "tests/fixtures", path);
/** One path, or the older and the newer input of a diff. */
const INPUTS = {
  "a sampled stream": ["old.htap"],
  "a stream with spans": [getFixture("htap/spans.htap")],
  "a snapshot": [getFixture("htap/snapshot.htap")],
  "a process tree": ["old-tree"],
  "a truncated trace": ["truncated.htap"],
  "a memtrace file": [getFixture("memtrace/shop.ctf")],
  "a Ruby dump": [getFixture("ruby/damaged.heap.json")],
  "folded stacks": [getFixture("folded/shop-unmerged.folded.gz")],
  "a diff of two runs": ["old.htap", "new.htap"],
  "a diff of two trees": ["old-tree", "new-tree"],
  "a diff of two snapshots": ["growth.snapshot-1.htap", "growth.snapshot-2.htap"],
  "a diff with a truncated input": ["truncated.htap", "new.htap"],
};
const METRICS = ["live", "peak", "allocated"].flatMap((kind) => [`${kind}-bytes`, `${kind}-count`]);
const GROUPINGS = "function line file module thread size span process class".split(" ");
const FIXED_FILTERS = [
  ["size", "1K.."],
  ["size", "..4K"],
  ["freed", "never"],
  ["lifetime", "..1ms"],
  ["live-at", "peak"],
  ["allocated", "200us.."],
  ["require", "no_such_function"],
];
/** The kind and unit of each column of the page's Sites table; the metric may select the unit. */
const COLUMNS = {
  "At the peak": ["peak"],
  "Still live": ["live"],
  Total: ["live"],
  Allocated: ["allocated", "bytes"],
  Allocations: ["allocated", "count"],
  "Short-lived": ["young", "count"],
  "Own peak": ["ownPeak", "bytes"],
};

before(() => {
  recordTrace("old.htap", "HEAPTAP_RATE=4K", "viewer_shop 20");
  recordTrace("new.htap", "HEAPTAP_RATE=4K", "viewer_shop 5");
  recordTrace("growth.htap", "HEAPTAP_RATE=64K", "viewer_growth");
  runShell("mkdir old-tree new-tree; head -c -5 old.htap >truncated.htap");
  recordTrace("old-tree/", "HEAPTAP_RATE=1", "viewer_shop 5 fork");
  recordTrace("new-tree/", "HEAPTAP_RATE=1", "viewer_shop 10 fork");
});

/** Returns a function that picks an item of a list, using a linear congruential generator. */
function createPicker(seed) {
  let state = seed;
  return (items) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return items[Math.floor((state / 2 ** 32) * items.length)];
  };
}

/** `query` is a list of [option, value]. `json` is null if the command rejects it. */
function runCommand(paths, query) {
  const options = query.map(([name, value]) => `--${name}=${value}`);
  const { status, stdout, stderr } = spawnSync(
    join(build, "heaptap"),
    [paths.length > 1 ? "diff" : "report", "--json", ...options, ...paths],
    { cwd: tempDirectory, encoding: "utf8", maxBuffer: 1 << 28 },
  );
  assert.ok(status === 0 || status === 2, stderr);
  const messages = stderr.split("\n").map((line) => line.replace(/^heaptap: /, ""));
  return { json: status === 0 ? JSON.parse(stdout) : null, messages: messages.filter(Boolean) };
}

const reportCache = new Map();
const getReport = (path, by) =>
  reportCache.getOrInsertComputed(`${path} ${by}`, () => runCommand([path], [["by", by]]).json);

/** Returns queries whose names come from the input. Most use a grouping and metric that it has. */
function generateQueries(paths, pick) {
  const listNames = (by) => getReport(paths.at(-1), by)?.sites.map(({ name }) => name) ?? [];
  const names = Object.fromEntries(GROUPINGS.map((by) => [by, listNames(by)]));
  const totals = getReport(paths.at(-1), GROUPINGS.find((by) => names[by].length > 0));
  // The page does not offer these groupings if they have only one row.
  const allGroupings = GROUPINGS.filter(
    (by) => !["process", "span"].includes(by) || names[by].length !== 1,
  );
  const groupings = allGroupings.filter((by) => names[by].length > 0);
  const metrics = METRICS.filter((metric) => {
    const [kind, unit] = metric.split("-");
    return totals[kind]?.[unit] > 0;
  });
  const namedFilters = [
    ["require", names.function],
    ["require", names.line],
    ["forbid", names.function],
    ["hide", names.function],
    ["thread", names.thread],
    ["process", groupings.includes("process") ? names.process : []],
  ].filter(([, values]) => values.length > 0);
  const pickFilter = () => {
    const [option, values] = pick(namedFilters);
    return pick([pick(FIXED_FILTERS), [option, pick(["", "="]) + pick(values)]]);
  };
  return Array.from({ length: QUERY_COUNT }, (_, index) => [
    ["metric", pick(pick([metrics, metrics, metrics, METRICS]))],
    ["by", pick(pick([groupings, groupings, groupings, allGroupings]))],
    // A Map keeps one value for each option, as the page's fields do.
    ...new Map(Array.from({ length: index % 3 }, pickFilter)),
  ]);
}

/** Runs in the browser. */
function readPage() {
  const list = (selector, parent = document) => [...parent.querySelectorAll(selector)];
  const getText = (selector, parent) => parent.querySelector(selector)?.textContent ?? "";
  return {
    state: [...new URLSearchParams(location.hash.slice(1))],
    error: getText("#error:not([hidden]) p", document),
    warnings: list("#headline .warning").map((element) => element.textContent),
    heading: getText("#headline h1", document),
    text: getText("#results", document),
    tiles: list(".tile").map((tile) => ({
      kind: tile.id.replace("total-", ""),
      value: getText("b", tile),
      margin: getText("small", tile),
      detail: getText(".detail", tile),
    })),
    titles: list("#panel th").map((element) => element.textContent),
    totalRowCount: /The largest [\d,]+ of ([\d,]+)/.exec(getText("#panel", document))?.[1],
    rows: list("#panel tbody tr").map((row) => ({
      name: row.querySelector("code").title,
      label: getText("code", row),
      isSignificant: row.querySelector("b.up, b.down") !== null,
      cells: list("td", row).map((cell) => getText("b", cell) || cell.textContent),
    })),
  };
}

async function sendQuery(paths, query) {
  const scope = paths.length > 1 ? "&input=0&base=1" : "";
  await page.evaluate(
    (state) => {
      history.pushState(null, "", `#${state}`);
      dispatchEvent(new Event("popstate"));
    },
    `tab=sites&${new URLSearchParams(query)}${scope}`,
  );
}

/** The JSON has integers, and the page formats the unrounded value, which is within 1 of it. */
function expectValue(actual, value, format, description) {
  const expected = [value, value - 1, value - 0.99, value + 1].map(format);
  assert.ok(expected.includes(actual), `${description}: ${actual}, expected ${expected[0]}`);
}

function compareReport(rendered, json) {
  for (const { kind, value, margin, detail } of rendered.tiles) {
    const { bytes, count, error_bytes: error } = json[kind];
    expectValue(value, bytes, formatSize, `${kind} bytes`);
    expectValue(margin, error, (candidate) => formatError(candidate, bytes), `${kind} error`);
    if (detail) assert.equal(detail.split(" ")[0], formatCount(count), `${kind} count`);
  }
  const [metricKind, metricUnit] = json.metric.split("-");
  for (const { name, cells } of rendered.rows) {
    const site = json.sites.find((candidate) => candidate.name === name);
    const ownPeak = { bytes: json.processes.find((process) => process.name === name)?.peak_bytes };
    rendered.titles.slice(1).forEach((title, index) => {
      const [kind, unit = kind === metricKind ? metricUnit : "bytes"] = COLUMNS[title];
      const value = { ...site, ownPeak }[kind]?.[unit];
      assert.equal(cells[index + 1], value ? formatValue(value, unit) : "–", `${name}, ${title}`);
    });
  }
}

function compareDiff(rendered, { total, sites, metric }) {
  const format = (value) => formatValue(value, metric);
  const formatDelta = (value) => formatChange(value, metric);
  const formatMargin = (error) => (error ? `± ${format(error)}` : "");
  const compareChange = ([before, after, delta, margin], change) => {
    const expected = [change.before, change.after].map(format);
    assert.deepEqual([before, after], expected, `values of ${change.name}`);
    expectValue(delta, change.delta, formatDelta, `${change.name} delta`);
    expectValue(margin.replace("exact", ""), change.error, formatMargin, `${change.name} error`);
  };
  compareChange([...rendered.tiles.map(({ value }) => value), rendered.tiles[2].detail], total);
  assert.equal(/ (grew|shrank) by /.test(rendered.heading), total.significant, "significance");
  for (const { name, cells, isSignificant } of rendered.rows) {
    const change = sites.find((candidate) => candidate.name === name);
    compareChange(cells.slice(1), change);
    assert.equal(isSignificant, change.significant, `significance of ${name}`);
  }
}

/** Returns the number of rows that were compared. */
async function compareQuery(paths, query) {
  await sendQuery(paths, query);
  const { json, messages } = runCommand(paths, query);
  await waitUntilIdle(page);
  const rendered = await page.evaluate(readPage);
  if (!json) {
    // The page shows the error, or removes the unsupported option from its URL and its controls.
    const isKept = ([name, value]) => new URLSearchParams(rendered.state).get(name) === value;
    const message = rendered.error.replace(/\.$/, "");
    const showsError = message && messages.some((line) => line.includes(message));
    assert.ok(showsError || !query.every(isKept), `the command fails with: ${messages}`);
    return 0;
  }
  assert.equal(rendered.error, "");
  assert.ok(rendered.tiles.length > 0);

  // The JSON of a diff has no warnings. On stderr, only they are sentences.
  const warnings = json.warnings ?? messages.filter((line) => line.endsWith("."));
  const removeBackticks = (text) => text.replaceAll("`", "");
  for (const warning of warnings.map(removeBackticks))
    assert.ok(rendered.text.includes(warning), `missing warning: ${warning}`);
  for (const warning of rendered.warnings)
    assert.ok(messages.map(removeBackticks).includes(warning), `extra warning: ${warning}`);

  const listSorted = (rows) => rows.map(({ name }) => name).sort();
  if (rendered.totalRowCount)
    assert.equal(rendered.totalRowCount, formatCount(json.sites.length), "row count");
  else assert.deepEqual(listSorted(rendered.rows), listSorted(json.sites));
  assert.equal(new Set(rendered.rows.map(({ label }) => label)).size, rendered.rows.length);
  (paths.length > 1 ? compareDiff : compareReport)(rendered, json);
  return rendered.rows.length;
}

const getViewArguments = (paths) => (paths.length > 1 ? ["--base", ...paths] : paths);

Object.entries(INPUTS).forEach(([title, paths], index) =>
  testPage(`the page agrees with the command on ${title}`, getViewArguments(paths), async () => {
    let rowCount = 0;
    for (const query of generateQueries(paths, createPicker(SEED * 7919 + index * 104729)))
      rowCount += await compareQuery(paths, query).catch((error) => {
        throw new Error(`SEED=${SEED}, ${paths}, ${JSON.stringify(query)}: ${error.message}`);
      });
    assert.ok(rowCount > 0, "no query had any rows");
  }),
);

const DAMAGED_DIFF = INPUTS["a diff with a truncated input"];
testPage("the comparison fails if the page differs", getViewArguments(DAMAGED_DIFF), async () => {
  const mutations = [
    [/values of/, ({ rows }) => rows && (rows[0].after += 1 << 20)],
    [/significance of/, ({ rows }) => rows && (rows[0].significant = !rows[0].significant)],
    [/missing warning/, (body) => (body.findings &&= body.findings.filter((one) => !one.warning))],
    [/extra warning/, ({ findings }) => findings?.push({ warning: true, text: "Incomplete." })],
    [/deep-equal/, (body) => body.rows?.pop() && body.count--],
  ];
  for (const [index, [message, mutate]] of mutations.entries()) {
    await page.route(/\/answer\?/, async (route) => {
      const json = await (await route.fetch()).json();
      mutate(json);
      await route.fulfill({ json });
    });
    // The filter differs each time, because the page caches responses by URL.
    const query = [
      ["metric", "allocated-bytes"],
      ["size", `..${index + 1}G`],
    ];
    await assert.rejects(compareQuery(DAMAGED_DIFF, query), { message });
    await page.unrouteAll({ behavior: "wait" });
  }
});
