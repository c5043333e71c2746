// Opens Chromium for the test file that imports this module, and drives the page in it.
import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { pathToFileURL } from "node:url";
import { formatCount, formatSize } from "../../reporter/tool/viewer/assets/format.js";
import { launchBrowser, runShell, startViewer, tempDirectory, waitUntilIdle } from "./harness.mjs";

export let page;
let browser;
let pageErrors = [];

before(async () => {
  browser = await launchBrowser();
  page = await browser.newPage();
  page.setDefaultTimeout(60000);
  page.on("pageerror", (error) => pageErrors.push(error.message));
  page.on("dialog", (dialog) =>
    dialog.type() === "prompt" ? dialog.accept("cache") : pageErrors.push(dialog.message()),
  );
});

after(async () => {
  await browser?.close();
  rmSync(tempDirectory, { recursive: true });
});

/** Defines a test on `heaptap view ...input`, or on the file whose name `input()` returns. It fails
 * if a script throws or opens a dialog. */
export function testPage(title, input, body) {
  test(title, async () => {
    pageErrors = [];
    const viewer = Array.isArray(input) && (await startViewer(["--no-browser", ...input]));
    try {
      const url = viewer ? viewer.url : pathToFileURL(join(tempDirectory, input())).href;
      await page.setViewportSize({ width: 1280, height: 900 });
      await page.goto(url);
      if (!url.endsWith(".svg")) await waitUntilIdle(page);
      await body(viewer);
      assert.deepEqual(pageErrors, []);
    } finally {
      if (viewer) await viewer.stop();
    }
  });
}

export function exportFile(output, command) {
  return () => {
    runShell(`${command} -o ${output}`);
    return output;
  };
}

export const getText = (selector) => page.locator(selector).first().textContent();
export const findFrame = (name) =>
  page.locator(".frame", { has: page.getByText(name, { exact: true }) }).first();
export const getFrameText = (name) => findFrame(name).locator("small").textContent();
export const runReport = (args) => JSON.parse(runShell(`heaptap report --json ${args}`));
export const fetchResponse = (query) =>
  page.evaluate(async (url) => (await fetch(url)).json(), `answer?${query}`);
export const getRowCells = (name) =>
  page.locator("tbody tr", { hasText: name }).first().locator("td").allTextContents();

export async function runAction(action) {
  await action;
  await waitUntilIdle(page);
}

export const press = (key) => runAction(page.keyboard.press(key));
export const click = (name, role = "button") =>
  runAction(page.getByRole(role, { name, exact: true }).first().click());

export async function typeFilter(name, value) {
  await page.fill(`#filters [name="${name}"]`, value);
  await press("Enter");
}

/** Runs the command line that the page shows, and compares its totals with the page's. */
export async function expectTotalsOfCommand() {
  const expected = JSON.parse(runShell(`${await getText("#command code")} --json`));
  for (const kind of ["peak", "live", "allocated"]) {
    assert.equal(await getText(`#total-${kind} b`), formatSize(expected[kind].bytes));
    assert.equal(
      (await getText(`#total-${kind} .detail`)).split(" ")[0],
      formatCount(expected[kind].count),
    );
  }
  return expected;
}

/** Returns the weight of the folded stacks that contain the function `name`. */
export function getFoldedWeight(args, name) {
  const lines = runShell(`heaptap export --format folded ${args}`).trim().split("\n");
  const matchingLines = lines.filter((line) => line.replace(/ \d+$/, "").split(";").includes(name));
  return matchingLines.reduce((sum, line) => sum + Number(line.split(" ").pop()), 0);
}

export async function getChartPoint(fraction) {
  const { x, y, width } = await page.locator("#timeline svg").boundingBox();
  return [x + 62 + fraction * (width - 70), y + 80];
}

/** Drags across the timeline, between two fractions of its width. */
export async function dragOnChart(from, to) {
  await page.mouse.move(...(await getChartPoint(from)));
  await page.mouse.down();
  await page.mouse.move(...(await getChartPoint(to)));
  await runAction(page.mouse.up());
}
