// The chart of RSS by part, and the resident memory metrics, compared with the report.
import assert from "node:assert/strict";
import { before } from "node:test";
import { formatSize } from "../../reporter/tool/viewer/assets/format.js";
import { recordTrace } from "./harness.mjs";
import {
  click,
  fetchResponse,
  getFrameText,
  getText,
  page,
  runAction,
  runReport,
  testPage,
} from "./page_driver.mjs";

const SNAPSHOT = "t.snapshot-2.htap";

before(() => recordTrace("t.htap", "HEAPTAP_RATE=1 SNAPSHOT_FIRST=1", "fragmentation arenas"));

testPage("the page shows the parts of RSS, the advice and pinned bytes", [SNAPSHOT], async () => {
  const { resident, sites } = runReport(`--metric pinned-bytes ${SNAPSHOT}`);
  assert.ok((await getText("#headline")).includes(resident.advice[0]));
  assert.match(await getText("#resident-chart .legend"), /Live heapSlackFilesheaptap itself/);
  const { timeline } = await fetchResponse("part=summary");
  const sums = timeline.times.map((_, step) =>
    timeline.residentParts.parts.reduce((sum, { values }) => sum + values[step], 0),
  );
  assert.deepEqual(sums, timeline.resident);
  assert.equal(await page.locator("#resident-chart polygon").count(), 4);
  await click("RSS by part");
  assert.equal(await page.locator("#resident-chart svg").count(), 0);

  await runAction(page.selectOption("#metric", "pinned-bytes"));
  assert.ok((await getFrameText("create_session")).startsWith(formatSize(sites[0].pinned.bytes)));
});

testPage("a diff states the change in RSS", ["--base", "t.snapshot-1.htap", SNAPSHOT], async () => {
  assert.match(await getText("#headline"), /RSS went from .* \+42\.\d MiB of reclaimable/);
});
