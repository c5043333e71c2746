// The filter panel, the chips for active filters, and the equivalent command line. The fields come
// from the command's option table, and their values are passed to its parser unchanged.
import { createButton, createElement, createOptions, getElement, setChildren } from "./dom.js";
import { capitalize } from "./format.js";
import { isServed } from "./api.js";
import {
  REPEATED_KEYS,
  addFilter,
  changeState,
  getFilters,
  getState,
  readState,
  removeFilters,
} from "./state.js";
/** @import { QueryOption, Session, Summary } from "./api.js" */

/** @type {[string, string[]][]} Unlisted options are added to the last group. */
const FILTER_GROUPS = [
  ["Stack", ["require", "forbid", "hide", "frames", "collapse"]],
  ["Time", ["live-at", "allocated", "freed", "lifetime"]],
  ["Blocks", ["size", "source", "reach"]],
  ["Allocated by", ["process", "thread", "span"]],
];

/** @type {Record<string, string>} */
const FILTER_EXAMPLES = {
  require: "name, or =name",
  forbid: "name, or =name",
  hide: "name, or =name",
  "live-at": "1.5s, peak, end",
  allocated: "1s..2.5s",
  freed: "2s.., never",
  lifetime: "..10ms",
  size: "4K..1M",
  span: "name",
};

/** @param {string} key */
function getFilterTitle(key) {
  return capitalize(key).replace("-", " ");
}

/** @type {(key: string, value: string) => void} */
function applyFilter(key, value) {
  if (!REPEATED_KEYS.includes(key)) changeState({ [key]: value });
  else if (value) addFilter(key, value);
}

/**
 * @param {string} key
 * @param {[string, string][]} choices
 * @param {(value: string) => void} onChange
 */
function renderSelectField(key, choices, onChange) {
  const currentValue = readState().getAll(key).join(", ");
  // Values typed on the command line need not be among the choices.
  const isListed = choices.some(([value]) => value === currentValue);
  return createElement(
    "select",
    { name: key, "data-key": key, change: (event) => onChange(event.target.value) },
    ...createOptions(isListed ? choices : [...choices, [currentValue, currentValue]], currentValue),
  );
}

/** @type {(option: QueryOption, choices: [string, string][] | undefined) => HTMLElement} */
function renderFilterField({ name, argument, help }, choices) {
  const isRepeatable = REPEATED_KEYS.includes(name);
  const control = choices
    ? renderSelectField(name, choices, (value) => changeState({ [name]: value }))
    : createElement("input", {
        name,
        "data-key": name,
        value: isRepeatable ? "" : getState(name),
        placeholder: FILTER_EXAMPLES[name] ?? argument,
        spellcheck: "false",
        change: ({ target }) => {
          const value = target.value.trim();
          if (isRepeatable) target.value = "";
          applyFilter(name, value);
        },
      });
  return createElement(
    "label",
    { title: help },
    createElement("span", getFilterTitle(name)),
    control,
  );
}

/** @param {string[]} inputs */
function renderInputFields(inputs) {
  /** @type {[string, string][]} */
  const choices = inputs.map((name, index) => [String(index), name]);
  /** @type {(key: string, title: string, list: [string, string][]) => HTMLElement} */
  const renderField = (key, title, list) =>
    createElement(
      "label",
      createElement("span", title),
      renderSelectField(key, list, (value) =>
        // Ids of processes, threads and names belong to one input.
        changeState({ [key]: value, zoom: "", sort: "", process: "", thread: "" }),
      ),
    );
  return createElement(
    "fieldset.inputs",
    createElement("legend", "Inputs"),
    renderField("input", "Show", [["", inputs[0]], ...choices.slice(1)]),
    renderField("base", "Against", [["", "Nothing"], ...choices]),
  );
}

/** @typedef {Pick<Summary, "filters" | "choices">} FilterControls */

/** @type {(session: Session, controls: FilterControls) => void} */
export function showFilterPanel({ options, inputs }, { filters, choices }) {
  const groupedKeys = ["metric", ...FILTER_GROUPS.flatMap(([, keys]) => keys)];
  const offered = options.filter(({ name }) => filters.includes(name) || readState().has(name));
  const groups = FILTER_GROUPS.map(([title, keys], index) => {
    const members = keys.flatMap((key) => offered.filter(({ name }) => name === key));
    if (index === FILTER_GROUPS.length - 1)
      members.push(...offered.filter(({ name }) => !groupedKeys.includes(name)));
    const fields = members.map((option) => renderFilterField(option, choices[option.name]));
    return fields.length > 0 && createElement("fieldset", createElement("legend", title), ...fields);
  });
  // Preserves text that the user is typing when a response arrives.
  const focused = document.activeElement;
  const draft =
    focused instanceof HTMLInputElement && focused.value !== focused.defaultValue && focused.value;
  setChildren(getElement("filters"), inputs.length > 1 && renderInputFields(inputs), ...groups);
  if (draft && document.activeElement instanceof HTMLInputElement)
    document.activeElement.value = draft;
}

/** @param {FilterControls} controls */
export function showChips({ choices }) {
  const entries = isServed ? getFilters() : [];
  const chips = entries.map(([key, value]) =>
    createElement(
      "span.chip",
      { title: value },
      createElement("span", getFilterTitle(key)),
      createElement("code", choices[key]?.find((choice) => choice[0] === value)?.[1] ?? value),
      createButton("×", () => removeFilters([[key, value]]), {
        "aria-label": `Remove ${key} ${value}`,
      }),
    ),
  );
  setChildren(
    getElement("chips"),
    ...chips,
    chips.length > 1 && createButton("Clear all", () => removeFilters(entries), { class: "quiet" }),
  );
}

/** @param {string} text */
export function showCommand(text) {
  const copyButton = createButton("Copy", async () => {
    await navigator.clipboard.writeText(text);
    copyButton.textContent = "Copied";
  });
  // Lines break between words, never after a dash.
  const words = text
    .split(/( )/)
    .map((word) => (word === " " ? word : createElement("span", word)));
  const caption = isServed ? "Equivalent command" : "For filters, callers and callees, run";
  setChildren(
    getElement("command"),
    createElement("span", caption),
    createElement("code", ...words),
    copyButton,
  );
}
