// The tabs with tables: sites, functions and hot paths.
import { requestTable } from "./api.js";
import {
  createElement,
  createEmptyState,
  createNote,
  createOptions,
  createStackList,
} from "./dom.js";
import { renderEmptyResult, renderNoMatch } from "./empty_states.js";
import { capitalize, formatChange, formatCount, formatPercent, formatValue } from "./format.js";
import { describeChange, formatWeight } from "./inspector.js";
import { changeState, getState } from "./state.js";
import { renderNameCell, renderTable, renderValueCell } from "./table.js";
/** @import { Change, Estimate, Row, Stats, Summary, Table } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { SelectedItem } from "./inspector.js" */
/** @import { Column, TableOptions } from "./table.js" */

/** @typedef {Row & Stats & {ownPeak?: Estimate}} SiteRow */
/** @typedef {Row & {total: number, error: number, self: number, selfError: number}} WeightRow */

/** @param {Row} row */
function renderStack({ stack }) {
  return createStackList(stack.map((call) => renderNameCell(call, call.source)));
}

/**
 * Renders the table, or an empty state if it has no rows.
 * @template {Row} T
 * @param {Summary} summary
 * @param {Table} table
 * @param {Column<T>[]} columns
 * @param {TableOptions<T>} options
 */
async function renderRows(summary, table, columns, options) {
  const { rows, loadedCount, count } = table;
  if (rows.length) return renderTable(columns, table, options);
  const scope = `the ${formatCount(loadedCount)} of ${formatCount(count)} rows`;
  if (getState("search")) return [await renderNoMatch(summary, count > loadedCount ? scope : "")];
  return [summary.diff?.after ? createEmptyState("Nothing changed.") : renderEmptyResult(summary)];
}

/** @type {(row: Row, by: string) => SelectedItem} */
function describeRow({ name, source, selector }, by) {
  return { name, source, isFunction: by === "function", filter: selector && [by, selector[0]] };
}

/** @type {(title: string, showSource: boolean) => Column<Row>} */
function createNameColumn(title, showSource) {
  const cell = (/** @type {Row} */ row) => renderNameCell(row, showSource ? row.source : "");
  return { title, value: (row) => row.label, cell };
}

/** @type {(summary: Summary, table: Table, by: string) => Promise<Child[]>} */
function renderDiffRows(summary, table, by) {
  const { metric } = summary;
  const renderChange = (/** @type {Change} */ { before, after, significant }) => {
    const style = significant ? (after > before ? "up" : "down") : "muted";
    return [createElement(`b.${style}`, formatChange(after - before, metric))];
  };
  const formatMargin = (/** @type {Change} */ { error }) => [
    error ? `± ${formatValue(error, metric)}` : "exact",
  ];
  /** @type {(title: string, key: "before" | "after") => Column<Change>} */
  const createValueColumn = (title, key) => ({
    title,
    value: (row) => row[key],
    cell: (row) => [formatValue(row[key], metric)],
  });
  /** @type {Column<Row & Change>[]} */
  const columns = [
    createNameColumn(capitalize(by), false),
    createValueColumn("Before", "before"),
    createValueColumn("After", "after"),
    { title: "Change", value: (row) => Math.abs(row.after - row.before), cell: renderChange },
    { title: "Sampling error", value: (row) => row.error, cell: formatMargin },
  ];
  return renderRows(summary, table, columns, {
    order: "Change",
    item: (row) => ({ ...describeRow(row, by), valueText: describeChange(row, metric) }),
  });
}

/** @type {(summary: Summary) => Column<SiteRow>[]} */
function createSiteColumns({ metric, columns, total, metricTotal }) {
  /** @type {Column<SiteRow>} */
  const timeColumn = {
    title: "Time",
    value: (site) => site.spanTime,
    cell: (site) => renderValueCell(site.spanTime, 0, metricTotal, metric),
  };
  return [
    ...(metric === "span-time" ? [timeColumn] : []),
    ...columns.map(({ title, kind, unit }) => ({
      title,
      value: (/** @type {Stats} */ site) => site[kind][unit],
      cell: (/** @type {Stats} */ { [kind]: estimate }) => {
        const error = unit === "bytes" ? estimate.error : estimate.countError;
        return renderValueCell(estimate[unit], error, total[kind][unit], unit);
      },
    })),
  ];
}

/** @type {(rows: SiteRow[]) => Column<SiteRow>} */
function createOwnPeakColumn(rows) {
  const value = (/** @type {SiteRow} */ { ownPeak }) => ownPeak?.bytes ?? 0;
  const maxBytes = Math.max(...rows.map(value));
  const cell = (/** @type {SiteRow} */ row) =>
    renderValueCell(value(row), row.ownPeak?.error ?? 0, maxBytes, "bytes");
  return { title: "Own peak", value, cell };
}

/** @param {Summary} summary */
export function getGrouping({ groupings }) {
  return getState("by") || groupings[0];
}

/** @param {Summary} summary */
export async function renderSitesPanel(summary) {
  const by = getGrouping(summary);
  const table = await requestTable("sites", { by, search: getState("search") });
  /** @type {[string, string][]} */
  const choices = summary.groupings.map((name) => [name, name]);
  const groupingField = createElement(
    "select",
    { id: "by", "data-key": "by", change: (event) => changeState({ by: event.target.value }) },
    ...createOptions(choices, by),
  );
  const hasOwnPeaks = table.rows.some(({ ownPeak }) => ownPeak);
  const controls = createElement(
    "div.controls",
    createElement("label", "By ", groupingField),
    ["function", "line", "file", "module"].includes(by) &&
      createNote("Each block counts once, for the code that requested it"),
    hasOwnPeaks &&
      summary.metrics.includes("peak-bytes") &&
      createElement("span.muted", "“At the peak” is a process’s share of the combined peak"),
  );
  if (summary.diff) return [controls, ...(await renderDiffRows(summary, table, by))];
  const columns = [
    createNameColumn(capitalize(by), by === "function"),
    ...(hasOwnPeaks ? [createOwnPeakColumn(table.rows)] : []),
    ...createSiteColumns(summary),
  ];
  const order =
    hasOwnPeaks && summary.metric === "peak-bytes"
      ? "Own peak"
      : (summary.columns.find(({ isDefault }) => isDefault)?.title ?? "Time");
  const item = (/** @type {SiteRow} */ row) => describeRow(row, by);
  const options = { order, item, details: renderStack };
  return [controls, ...(await renderRows(summary, table, columns, options))];
}

/**
 * Renders `columns`, followed by the total weight and its share.
 * @type {(summary: Summary, table: Table, columns: Column<WeightRow>[], options?: object) => Promise<Child[]>}
 */
function renderWeightRows(summary, table, columns, options) {
  const { metric, metricTotal } = summary;
  const value = (/** @type {WeightRow} */ row) => row.total;
  columns.push(
    {
      title: "Total",
      value,
      cell: (row) => renderValueCell(row.total, row.error, metricTotal, metric),
    },
    { title: "Share", value, cell: (row) => [formatPercent(row.total, metricTotal)] },
  );
  const item = (/** @type {WeightRow} */ row) => ({
    ...row,
    isFunction: true,
    valueText: formatWeight(row, metricTotal, metric),
  });
  return renderRows(summary, table, columns, { order: "Total", item, ...options });
}

/** @param {Summary} summary */
export async function renderFunctionsPanel(summary) {
  const table = await requestTable("functions", { search: getState("search") });
  const note = "Total includes a function's callees; Self counts only its own allocations";
  const controls = createElement("div.controls", createNote(note));
  if (summary.diff) return [controls, ...(await renderDiffRows(summary, table, "function"))];
  const cell = (/** @type {WeightRow} */ row) =>
    renderValueCell(row.self, row.selfError, summary.metricTotal, summary.metric);
  /** @type {Column<WeightRow>} */
  const selfColumn = { title: "Self", value: (row) => row.self, cell };
  const columns = [createNameColumn("Function", true), selfColumn];
  return [controls, ...(await renderWeightRows(summary, table, columns))];
}

/** @param {Summary} summary */
export async function renderPathsPanel(summary) {
  const table = await requestTable("paths", { search: getState("search") });
  const cell = (/** @type {Row} */ row) => {
    const callers = row.stack.slice(1, 12).map(({ label }) => `← ${label}`);
    return [
      ...renderNameCell(row, row.source),
      createElement("div.caller-chain", callers.join(" ")),
    ];
  };
  const column = { ...createNameColumn("Stack, innermost first", true), cell };
  const note = createNote("Complete stacks, line by line. Select one to see all its frames");
  return [
    createElement("div.controls", note),
    ...(await renderWeightRows(summary, table, [column], { details: renderStack })),
  ];
}
