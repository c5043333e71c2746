// A sortable table whose rows can be selected, by pointer or keyboard.
import { createElement, createNote } from "./dom.js";
import { formatCount, formatError, formatValue } from "./format.js";
import { showInspector } from "./inspector.js";
import { changeState, getState } from "./state.js";
/** @import { Table } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { SelectedItem } from "./inspector.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title Also the value of the URL parameter `sort`.
 * @property {(row: Row) => number | string} value The sort key; text in the first column.
 * @property {(row: Row) => Child[]} cell
 */

/**
 * @template Row
 * @typedef {object} TableOptions
 * @property {string} order The title of the default sort column.
 * @property {(row: Row) => SelectedItem} item
 * @property {(row: Row) => HTMLElement | null} [details] Shown under the selected row.
 */

/**
 * Renders `value` and its margin of error, above a bar that shows its fraction of `total`.
 * @param {number} value
 * @param {number} error
 * @param {number} total
 * @param {string} metric
 */
export function renderValueCell(value, error, total, metric) {
  if (!value) return [createElement("span.muted", "–")];
  return [
    createElement("b", formatValue(value, metric)),
    error > 0 && createElement("small", formatError(error, value)),
    createElement("i.share", { style: `--share:${Math.min(1, value / total)}` }),
  ];
}

/** @type {(site: {label: string, name: string}, source: string) => Child[]} */
export function renderNameCell({ label, name }, source) {
  // A narrow column wraps a name after a qualifier.
  const parts = label.split(/(?<=::)/).flatMap((part) => [part, createElement("wbr")]);
  return [
    createElement("code", { title: name }, ...parts),
    source && createElement("span.location", { title: source }, source.replace(/.*\//, "")),
  ];
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Table} table
 * @param {TableOptions<Row>} options
 */
export function renderTable(columns, { rows, loadedCount, count, limit }, { order, item, details }) {
  const sortParameter = getState("sort");
  const reversed = sortParameter.startsWith("-");
  const findColumn = (/** @type {string} */ text) => columns.find(({ title }) => title === text);
  const sortColumn =
    findColumn(sortParameter.slice(Number(reversed))) ?? findColumn(order) ?? columns[1];
  // By default, names are in ascending order and numbers in descending order.
  const ascending = (sortColumn === columns[0]) !== reversed;
  const sortedRows = [...rows].sort((first, second) => {
    const [a, b] = [sortColumn.value(first), sortColumn.value(second)];
    return (a < b ? -1 : a > b ? 1 : 0) * (ascending ? 1 : -1);
  });
  // Past `limit`, the rows of a column's ranking may not have been sent.
  const isPartial = count > loadedCount;
  const isRanking = !ascending && sortColumn !== columns[0] && rows.length === loadedCount;
  if (isPartial && isRanking) sortedRows.splice(limit);
  const scope = `${formatCount(isRanking ? sortedRows.length : loadedCount)} of ${formatCount(count)}`;
  const action = rows.length < loadedCount ? "searched" : "sorted";
  const note = isRanking ? `The largest ${scope}.` : `Only the largest ${scope} were ${action}.`;

  const headings = columns.map((column) => {
    const click = () =>
      changeState({ sort: (column === sortColumn && !reversed ? "-" : "") + column.title });
    return createElement(
      "th",
      {
        scope: "col",
        "aria-sort": column === sortColumn && (ascending ? "ascending" : "descending"),
      },
      createElement("button", { type: "button", "data-key": column.title, click }, column.title),
    );
  });

  let selectedIndex = -1;
  const detailsCell = createElement("td", { colspan: columns.length });
  const detailsRow = createElement("tr.details", detailsCell);
  const selectRow = (/** @type {number} */ index) => {
    rowElements[selectedIndex]?.classList.remove("selected");
    selectedIndex = Math.max(0, Math.min(rowElements.length - 1, index));
    rowElements[selectedIndex].classList.add("selected");
    const content = details?.(sortedRows[selectedIndex]);
    detailsRow.remove();
    if (content) {
      detailsCell.replaceChildren(content);
      rowElements[selectedIndex].after(detailsRow);
    }
    showInspector(item(sortedRows[selectedIndex]));
  };
  const rowElements = sortedRows.map((row, index) =>
    createElement(
      "tr",
      { click: () => selectRow(index) },
      ...columns.map((column) => createElement("td", ...column.cell(row))),
    ),
  );
  const moveSelection = (/** @type {number} */ index) => {
    selectRow(index);
    rowElements[selectedIndex].scrollIntoView({ block: "nearest" });
  };
  const keydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
    event.preventDefault();
    moveSelection(selectedIndex + (event.key === "ArrowDown" ? 1 : -1));
  };
  const nextmatch = (/** @type {CustomEvent<number>} */ { detail: step }) =>
    moveSelection((selectedIndex + step + rowElements.length) % rowElements.length);
  const table = createElement(
    "table.searchable",
    { tabindex: 0, "data-key": "table", keydown, nextmatch },
    createElement("thead", createElement("tr", ...headings)),
    createElement("tbody", ...rowElements),
  );
  return [table, isPartial && createNote(note)];
}
