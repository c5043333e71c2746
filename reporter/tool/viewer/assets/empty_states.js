// What a tab shows when it has no results: the reason, and a button for the step that gives some.
import { isServed, requestTable } from "./api.js";
import { createButton, createEmptyState } from "./dom.js";
import { METRIC_TITLES } from "./format.js";
import { changeState, getFilters, getState, removeFilters } from "./state.js";
/** @import { Summary } from "./api.js" */

/** @param {string} metric */
function renderMetricButton(metric) {
  return createButton(`Show ${METRIC_TITLES[metric].toLowerCase()}`, () =>
    changeState({ metric, sort: "" }),
  );
}

export function renderClearFiltersButton() {
  const filters = isServed ? getFilters() : [];
  return filters.length > 0 && createButton("Clear the filters", () => removeFilters(filters));
}

export function renderClearSearchButton() {
  return createButton("Clear the search", () => changeState({ search: "" }));
}

/** @param {Summary} summary */
export function renderEmptyResult({ empty, diff }) {
  const hasVanishedSites = !!diff?.before;
  return createEmptyState(
    empty?.reason ?? "This grouping has no rows.",
    hasVanishedSites && createButton("Show the sites", () => changeState({ tab: "sites" })),
    empty?.metric && renderMetricButton(empty.metric),
    renderClearFiltersButton(),
  );
}

/** @type {(search: string, metric: string) => Promise<boolean>} */
async function hasMatchingFunction(search, metric) {
  return (await requestTable("functions", { search, metric })).rows.length > 0;
}

/**
 * If the functions that match `search` have weight only in another metric, says so and offers it.
 * @param {Summary} summary
 * @param {string} search
 */
export async function renderZeroWeight({ metric, metrics, diff }, search) {
  for (const other of metrics) {
    if (other === metric || other.endsWith("count")) continue;
    if (!(await hasMatchingFunction(search, other))) continue;
    const weight = `${diff ? "change in " : ""}${METRIC_TITLES[metric].toLowerCase()}`;
    return createEmptyState(
      `“${search.replace(/^=/, "")}” has no ${weight}.`,
      renderMetricButton(other),
    );
  }
  return null;
}

/**
 * Explains why the search matches nothing in a tab.
 * @param {Summary} summary
 * @param {string} searchedScope If an exported file omits rows or frames: those that it has.
 */
export async function renderNoMatch(summary, searchedScope = "") {
  const search = getState("search");
  if (summary.tabs.includes("functions")) {
    if (await hasMatchingFunction(search, summary.metric))
      return createEmptyState(
        `“${search}” is not in this tab, but it is among the functions.`,
        createButton("Show the functions", () => changeState({ tab: "functions", sort: "" })),
      );
    // A function that an exported file omits may have weight in this metric.
    const explanation = !searchedScope && (await renderZeroWeight(summary, search));
    if (explanation) return explanation;
  }
  return createEmptyState(
    searchedScope
      ? `No match in ${searchedScope} that this file keeps. Only those were searched; \`heaptap view\` searches all.`
      : `No ${summary.diff ? "changed " : ""}name contains “${search}”.`,
    renderClearSearchButton(),
    renderClearFiltersButton(),
  );
}
