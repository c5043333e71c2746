// The inspector: a bar that describes the selected frame or row, with actions on its function.
import { createButton, createElement, getElement, setChildren } from "./dom.js";
import { formatChange, formatError, formatPercent, formatValue } from "./format.js";
import { isServed } from "./api.js";
import { addFilter, changeState } from "./state.js";
/** @import { Change } from "./api.js" */

/**
 * @typedef {object} SelectedItem
 * @property {string} name
 * @property {boolean} isFunction
 * @property {string} [source]
 * @property {string} [valueText]
 * @property {[string, string]} [filter] The option and value that select only this item.
 */

/** @type {{key: string, label: string, hint: string, run: (name: string) => void}[]} */
const FUNCTION_ACTIONS = [
  {
    key: "c",
    label: "Callers and callees",
    hint: "Show the functions that call it and that it calls",
    run: (name) => changeState({ focus: `=${name}`, tab: "flame" }),
  },
  {
    key: "r",
    label: "Require",
    hint: "Keep only stacks with it",
    run: (name) => addFilter("require", `=${name}`),
  },
  {
    key: "x",
    label: "Forbid",
    hint: "Drop stacks with it",
    run: (name) => addFilter("forbid", `=${name}`),
  },
  {
    key: "h",
    label: "Hide",
    hint: "Remove its frames, keep their memory",
    run: (name) => addFilter("hide", `=${name}`),
  },
];

/** @type {SelectedItem | null} */
let currentSelection = null;

/**
 * Runs the action bound to `key` on the selected function. Returns false if there is none.
 * @param {string} key
 */
export function runInspectorAction(key) {
  const action = FUNCTION_ACTIONS.find((candidate) => candidate.key === key);
  if (!action || !isServed || !currentSelection?.isFunction) return false;
  const { name } = currentSelection;
  showInspector(null);
  action.run(name);
  return true;
}

/** @param {SelectedItem} item */
export function renderItem(item) {
  return [
    createElement("div.name", item.name),
    createElement(
      "div.values",
      item.valueText,
      item.source && createElement("span.location", item.source),
    ),
  ];
}

/** @param {SelectedItem | null} item */
export function showInspector(item) {
  currentSelection = item;
  const bar = getElement("inspector");
  bar.hidden = !item;
  if (!item) return;
  const { filter } = item;
  const actions = isServed && item.isFunction ? FUNCTION_ACTIONS : [];
  setChildren(
    bar,
    createElement("div.item", ...renderItem(item)),
    ...actions.map(({ key, label, hint }) =>
      createButton(label, () => runInspectorAction(key), { title: `${hint} (${key})` }),
    ),
    isServed &&
      filter &&
      createButton(`Show only this ${filter[0]}`, () =>
        changeState({ [filter[0]]: filter[1], by: "", sort: "" }),
      ),
    createButton("×", () => showInspector(null), { class: "quiet", "aria-label": "Close" }),
  );
}

/** Returns, for example, "7.8 MiB ±3% · 41.2%".
 * @param {{total: number, error: number}} weight
 * @param {number} grandTotal
 * @param {string} metric
 */
export function formatWeight({ total, error }, grandTotal, metric) {
  const estimate = `${formatValue(total, metric)} ${formatError(error, total)}`.trim();
  return `${estimate} · ${formatPercent(total, grandTotal)}`;
}

/** @type {(change: Change, metric: string) => string} */
export function describeChange({ before, after, error, significant }, metric) {
  const margin = error ? ` ± ${formatValue(error, metric)}` : "";
  const qualifier = significant || before === after ? "" : ", within sampling error";
  const values = `${formatValue(before, metric)} → ${formatValue(after, metric)}`;
  return `${values} · ${formatChange(after - before, metric)}${margin}${qualifier}`;
}
