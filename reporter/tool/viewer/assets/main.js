// Starts the page, and redraws it whenever the URL changes.
import {
  createButton,
  createElement,
  createEmptyState,
  createOptions,
  getElement,
  hideTooltip,
  renderMessage,
  setChildren,
  trackPointerPress,
  waitForPointerRelease,
} from "./dom.js";
import { renderClearFiltersButton } from "./empty_states.js";
import { showChips, showCommand, showFilterPanel } from "./filters.js";
import { METRIC_TITLES } from "./format.js";
import { showHeadline } from "./headline.js";
import { renderHistogramsPanel } from "./histograms.js";
import { renderHoldersPanel } from "./holders.js";
import { runInspectorAction, showInspector } from "./inspector.js";
import { renderFlamePanel } from "./flame_panel.js";
import {
  getGrouping,
  renderFunctionsPanel,
  renderPathsPanel,
  renderSitesPanel,
} from "./table_panels.js";
import { isServed, requestPart } from "./api.js";
import {
  changeState,
  getFilters,
  getQueryEntries,
  getState,
  hasState,
  writeState,
} from "./state.js";
import { showTimeline } from "./timeline.js";
import { showResidentChart } from "./resident_chart.js";
/** @import { Bands, Session, Summary } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { FilterControls } from "./filters.js" */

/** @type {Record<string, {title: string, panel: (summary: Summary) => Promise<Child[]>}>} */
const TABS = {
  flame: { title: "Flame graph", panel: renderFlamePanel },
  sites: { title: "Sites", panel: renderSitesPanel },
  functions: { title: "Functions", panel: renderFunctionsPanel },
  paths: { title: "Hot paths", panel: renderPathsPanel },
  histograms: { title: "Size and age", panel: renderHistogramsPanel },
  holders: { title: "Leaks and holders", panel: renderHoldersPanel },
};

/** From this width, in pixels, the filter panel is open by default. */
const SIDEBAR_MIN_WINDOW_WIDTH = 1100;

const searchField = /** @type {HTMLInputElement} */ (getElement("search"));
const metricField = /** @type {HTMLSelectElement} */ (getElement("metric"));

/** @type {Session} */
let session;
/** @type {FilterControls} Of the last summary, for use until the next one arrives. */
let filterControls = { filters: [], choices: {} };
/** The bands currently drawn, keyed by the input and filters that they were computed for. */
let drawnBands = { key: "", bands: /** @type {Bands | null} */ (null) };
let drawnState = "";
let drawnView = "";
let drawing = false;
let stale = false;
/** Aborted when the state changes, so that a redraw does not wait for a background request. */
let background = new AbortController();

function isDarkTheme() {
  const theme = getState("theme");
  return theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

function isSidebarOpen() {
  const sidebar = getState("sidebar");
  return isServed && (sidebar ? sidebar === "open" : innerWidth >= SIDEBAR_MIN_WINDOW_WIDTH);
}

/** Shows the controls that depend only on the state, and so need not wait for a response. */
function showStateControls() {
  document.documentElement.dataset.theme = isDarkTheme() ? "dark" : "light";
  getElement("sidebar").hidden = !isSidebarOpen();
  getElement("toggle-filters").setAttribute("aria-expanded", String(isSidebarOpen()));
  if (searchField.value !== getState("search")) searchField.value = getState("search");
}

/**
 * Removes a tab or grouping that the inputs do not support from the state.
 * @param {Summary} summary
 */
function dropUnsupportedState({ tabs, groupings }) {
  if (getState("tab") && !tabs.includes(getState("tab"))) changeState({ tab: "" }, true);
  if (getState("by") && !groupings.includes(getState("by"))) changeState({ by: "" }, true);
}

/** @type {(summary: Summary, activeTab: string) => void} */
function showToolbar({ tabs, metric, metrics, timeline }, activeTab) {
  const renderTabButton = (/** @type {string} */ tab) =>
    createButton(TABS[tab].title, () => changeState({ tab, sort: "" }), {
      role: "tab",
      "aria-selected": String(tab === activeTab),
    });
  setChildren(getElement("tabs"), ...tabs.map(renderTabButton));
  const titles = Object.entries(METRIC_TITLES).filter(([name]) => metrics.includes(name));
  setChildren(metricField, ...createOptions(titles, metric));
  metricField.hidden = metrics.length < 2 || activeTab === "holders";
  searchField.hidden = activeTab === "histograms";

  /** @type {Record<string, boolean>} The conditions that `data-requires` can name. */
  const features = {
    server: isServed,
    stacks: tabs.includes("flame"),
    timeline: !!timeline,
    metrics: metrics.length > 1,
    tabs: tabs.length > 1,
  };
  for (const element of getElement("keys").querySelectorAll("[data-requires]")) {
    const required = element.getAttribute("data-requires")?.split(" ") ?? [];
    element.toggleAttribute("hidden", !required.every((name) => features[name]));
  }
  getElement("last-tab-key").textContent = String(tabs.length);
}

/** @type {(summary: Summary, tab: string) => Promise<string>} */
async function requestCommand(summary, tab) {
  if (!isServed) return summary.viewCommand;
  const by = tab === "sites" ? getGrouping(summary) : "";
  const focus = tab === "flame" ? getState("focus") : "";
  if (!by && !focus && tab !== "holders") return summary.command;
  return (await requestPart("command", { tab, by, focus })).command;
}

function showTitle() {
  const [base, input] = ["base", "input"].map((key) => session.inputs[Number(getState(key))]);
  const title = getState("base") ? `${base} → ${input}` : input;
  document.title = `${title} · heaptap`;
  setChildren(getElement("title"), title);
}

async function drawResults() {
  getElement("main").classList.add("waiting");
  const state = String(getQueryEntries());
  const bandsKey = String([getFilters(), getState("input")]);
  /** @type {Summary} */
  const summary = await requestPart("summary");
  await waitForPointerRelease();
  if (!stale) dropUnsupportedState(summary);
  if (stale) return;
  if (state !== drawnState) showInspector(null);
  showTitle();
  drawnState = state;
  filterControls = summary;
  getElement("error").hidden = true;
  getElement("results").hidden = false;
  const tab = getState("tab") || summary.tabs[0];
  showToolbar(summary, tab);
  showChips(filterControls);
  // Requested first, so that the server computes it while the rest of the page is rendered.
  const panel = TABS[tab]
    .panel(summary)
    .catch((error) => [
      createEmptyState("This tab cannot be shown", ...renderMessage(`${error.message}.`)),
    ]);
  showHeadline(summary);
  if (isServed) showFilterPanel(session, filterControls);
  showTimeline(summary.timeline, drawnBands.key === bandsKey ? drawnBands.bands : null);
  showResidentChart(summary.timeline);
  const contents = await panel;
  const command = await requestCommand(summary, tab);
  await waitForPointerRelease();
  if (stale) return;
  showCommand(command);
  hideTooltip();
  setChildren(getElement("panel"), ...contents);
  // Scrolls to the top of the panel after a change of tab or zoom.
  const view = String(["tab", "zoom", "focus", "invert"].map(getState));
  const overshoot =
    getElement("toolbar").getBoundingClientRect().bottom -
    getElement("panel").getBoundingClientRect().top;
  if (view !== drawnView && overshoot > 0) scrollBy(0, -overshoot);
  drawnView = view;
  getElement("main").classList.remove("waiting");
  background = new AbortController();
  if (summary.isPreview) {
    // The server then has the exact profile.
    await requestPart("summary", { exact: "1" }, background.signal);
    stale = true;
    return;
  }
  if (!summary.timeline || drawnBands.key === bandsKey) return;
  const response = await requestPart("bands", {}, background.signal);
  if (!response) return;
  drawnBands = { key: bandsKey, bands: response.bands };
  await waitForPointerRelease();
  showTimeline(summary.timeline, drawnBands.bands);
}

/** @param {unknown} error */
function showError(error) {
  showInspector(null);
  getElement("results").hidden = true;
  getElement("error").hidden = false;
  setChildren(getElement("command"));
  setChildren(
    getElement("error"),
    createElement("h3", "The request failed"),
    createElement("p", ...renderMessage(`${error instanceof Error ? error.message : error}.`)),
    location.hash.length > 1 && createButton("Go back", () => history.back()),
    renderClearFiltersButton(),
    getState("metric") && createButton("Use the default metric", () => changeState({ metric: "" })),
  );
  if (isServed && session) showFilterPanel(session, filterControls);
}

/** Keeps one request in flight. State changes made meanwhile are coalesced into one redraw. */
async function redraw() {
  showStateControls();
  stale = true;
  background.abort();
  if (drawing) return;
  drawing = true;
  getElement("main").setAttribute("aria-busy", "true");
  while (stale) {
    await waitForPointerRelease();
    stale = false;
    showChips(filterControls);
    await drawResults().catch(showError);
  }
  drawing = false;
  getElement("main").setAttribute("aria-busy", "false");
  getElement("main").classList.remove("slow");
  getElement("progress").textContent = "";
  getElement("progress-bar").style.width = "";
}

function toggleTheme() {
  changeState({ theme: isDarkTheme() ? "light" : "dark" });
}

function toggleFilterPanel() {
  if (isServed) changeState({ sidebar: isSidebarOpen() ? "closed" : "open" }, true);
}

/** @param {number} step 1 for the next match, or -1 for the previous one. */
function selectMatch(step) {
  if (!getState("search")) return;
  const event = new CustomEvent("nextmatch", { detail: step });
  getElement("panel").querySelector(".searchable")?.dispatchEvent(event);
}

function selectNextMetric() {
  if (metricField.hidden) return;
  const { value } = metricField.options[(metricField.selectedIndex + 1) % metricField.length];
  changeState({ metric: value, sort: "" });
}

function showShortcuts() {
  /** @type {HTMLDialogElement} */ (getElement("keys")).showModal();
}

function leaveInnermostView() {
  const key = ["focus", "zoom", "search"].find(getState);
  if (key) changeState({ [key]: "" });
  showInspector(null);
}

/** @type {Record<string, () => void>} */
const SHORTCUTS = {
  "/": () => searchField.select(),
  "?": showShortcuts,
  f: toggleFilterPanel,
  t: toggleTheme,
  i: () =>
    changeState({ invert: getState("invert") ? "" : "1", zoom: "", focus: "", tab: "flame" }),
  m: selectNextMetric,
  n: () => selectMatch(1),
  N: () => selectMatch(-1),
  Escape: leaveInnermostView,
};

/** @param {KeyboardEvent} event */
function handleKeyDown(event) {
  const target = /** @type {HTMLElement} */ (event.target);
  if (event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog")) return;
  if (target.matches("input, select")) {
    if (target === searchField && event.key === "Enter") selectMatch(event.shiftKey ? -1 : 1);
    if (event.key !== "Escape") return;
    event.preventDefault();
    // Discards text that was typed and not applied.
    if (target === searchField) changeState({ search: "" });
    else if (target instanceof HTMLInputElement) target.value = target.defaultValue;
    target.blur();
    return;
  }
  const tab = /** @type {HTMLElement | undefined} */ (
    getElement("tabs").children[Number(event.key) - 1]
  );
  if (tab) tab.click();
  else if (Object.hasOwn(SHORTCUTS, event.key)) SHORTCUTS[event.key]();
  else if (!runInspectorAction(event.key)) return;
  event.preventDefault();
}

function addEventListeners() {
  addEventListener("popstate", redraw);
  addEventListener("keydown", handleKeyDown);
  addEventListener("pointerdown", trackPointerPress, { capture: true });
  let width = getElement("main").clientWidth;
  new ResizeObserver(() => {
    if (width !== getElement("main").clientWidth) redraw();
    width = getElement("main").clientWidth;
  }).observe(getElement("main"));
  getElement("toggle-theme").addEventListener("click", toggleTheme);
  getElement("toggle-filters").addEventListener("click", toggleFilterPanel);
  getElement("show-keys").addEventListener("click", showShortcuts);
  getElement("filters").addEventListener("submit", (event) => event.preventDefault());
  metricField.addEventListener("change", () =>
    changeState({ metric: metricField.value, sort: "" }),
  );
  // A search adds one history entry, not one for each keystroke.
  searchField.addEventListener("input", () =>
    changeState({ search: searchField.value }, !!getState("search")),
  );
}

async function initializePage() {
  showStateControls();
  getElement("toggle-filters").hidden = !isServed;
  if (isServed) getElement("sidebar").append(getElement("command"));
  session = await requestPart("session");
  if (!hasState()) writeState(new URLSearchParams(session.initial), true);
  showTitle();
  addEventListeners();
  await redraw();
}

initializePage().catch(showError);
