// The flame graph tab, and its view of the callers and callees of one function.
import { isServed, requestPart } from "./api.js";
import { createButton, createElement, createEmptyState, createNote, getElement } from "./dom.js";
import {
  renderClearFiltersButton,
  renderEmptyResult,
  renderNoMatch,
  renderZeroWeight,
} from "./empty_states.js";
import { countSharedRows, getFramePath, parseFrames, renderFlame, sumMatches } from "./flame.js";
import { formatWeight } from "./inspector.js";
import { changeState, getState } from "./state.js";
/** @import { Summary } from "./api.js" */
/** @import { FlameResponse, Frame } from "./flame.js" */

function renderDiffLegend() {
  const renderEntry = (/** @type {string} */ colour, /** @type {string} */ label) =>
    createElement("span", createElement("i", { class: colour }), label);
  return createElement(
    "span.legend",
    renderEntry("grew-1", "Grew"),
    renderEntry("shrank-1", "Shrank"),
    renderEntry("same", "No clear change"),
  );
}

/** @param {Summary} summary */
async function renderFocusPanel(summary) {
  const [focus, search] = [getState("focus"), getState("search")];
  const callers = parseFrames(await requestPart("callers", { focus, search }), search);
  const callees = parseFrames(await requestPart("callees", { focus, search }), search);
  const back = createButton("← All frames", () => changeState({ focus: "" }));
  if (!callees.total) {
    const where = callees.change?.before ? "is only in the older input" : "is in no selected stack";
    return [
      createElement("div.controls", back),
      (!callees.change?.before && (await renderZeroWeight(summary, focus))) ||
        createEmptyState(`“${focus.replace(/^=/, "")}” ${where}.`, renderClearFiltersButton()),
    ];
  }
  const options = {
    metric: summary.metric,
    grandTotal: summary.metricTotal,
    rootless: true,
    width: getElement("panel").clientWidth,
    highlightMatches: !!search,
    open: (/** @type {Frame} */ { name }) => changeState({ focus: `=${name}` }),
  };
  const renderHalf = (/** @type {Frame} */ top, /** @type {boolean} */ upwards) =>
    renderFlame(top, { ...options, top, upwards }).graph;
  return [
    createElement(
      "div.controls",
      back,
      summary.diff && renderDiffLegend(),
      createNote("Click a frame to move the focus to it; right-click to filter by it"),
    ),
    createElement("h3", "Callers"),
    createElement("div.callers", renderHalf(callers, true)),
    createElement("h3", "Callees"),
    renderHalf(callees, false),
  ];
}

/** @param {Summary} summary */
export async function renderFlamePanel(summary) {
  if (isServed && getState("focus")) return renderFocusPanel(summary);
  const [invert, zoom, search] = [getState("invert"), getState("zoom"), getState("search")];
  /** @type {FlameResponse} */
  const response = await requestPart("flame", { invert, zoom, search });
  const root = parseFrames(response, search);
  if (!root.total) return [renderEmptyResult(summary)];
  let top = root;
  for (const nameId of zoom.split(".")) {
    const next = top.children.find(({ id }) => id === parseInt(nameId, 36));
    if (!next?.total) break;
    top = next;
  }
  const open = (/** @type {Frame} */ frame) =>
    changeState({ zoom: Array.from(getFramePath(frame), ({ id }) => id.toString(36)).join(".") });
  const collapseShared = !getState("trunk");
  const { graph, pruned } = renderFlame(root, {
    grandTotal: root.total,
    metric: summary.metric,
    top,
    open,
    highlightMatches: !!search,
    collapseShared,
    sites: summary.timeline?.sites.map(({ name }) => name),
    width: getElement("panel").clientWidth,
  });
  const matched = response.matched ?? sumMatches(root);
  const isLowerBound = !isServed && response.pruned;
  const matches = `${formatWeight({ total: matched, error: 0 }, root.total, summary.metric)} in matching frames`;
  const renderDirectionButton = (/** @type {string} */ label, /** @type {string} */ value) =>
    createButton(label, () => changeState({ invert: value, zoom: "" }), {
      "aria-pressed": String(invert === value),
    });
  const pruningHint = isServed ? "zoom in for them" : "this file omits the smallest";
  return [
    createElement(
      "div.controls",
      createElement(
        "span.segments",
        renderDirectionButton("Callers first", ""),
        renderDirectionButton("Allocators first", "1"),
      ),
      countSharedRows(top) > 0 &&
        createButton(
          `${collapseShared ? "Show" : "Collapse"} ${countSharedRows(top)} shared frames`,
          () => changeState({ trunk: collapseShared ? "1" : "" }),
          { "data-key": "trunk" },
        ),
      top !== root && createButton("Reset zoom", () => changeState({ zoom: "" })),
      matched > 0 &&
        createElement("span", { id: "matched" }, isLowerBound ? `At least ${matches}` : matches),
      matched > 0 &&
        createButton("List matches", () => changeState({ tab: "functions", sort: "" })),
      summary.diff && renderDiffLegend(),
      pruned && createNote(`Totals include small frames (hatched); ${pruningHint}`),
    ),
    search && !matched && (await renderNoMatch(summary, isLowerBound ? "the frames" : "")),
    graph,
  ];
}
