// The view state. It is stored in the URL fragment, so that Back, reload and links work. Filters
// have the same names and values as the command-line options.

/** Keys that affect only the presentation. All other keys select the data. */
const PRESENTATION_KEYS = [
  ...["tab", "by", "search", "invert", "zoom", "focus", "sort", "trunk"],
  ...["theme", "sidebar", "hidden-lines", "resident-chart"],
];
const SCOPE_KEYS = ["input", "base", "metric"];

export const REPEATED_KEYS = ["require", "forbid", "hide", "thread", "process", "span"];

export function readState() {
  return new URLSearchParams(location.hash.slice(1));
}

/** @param {string} key */
export function getState(key) {
  return readState().get(key) ?? "";
}

/** False for the URL that `heaptap view` printed. An empty state still leaves "#" in the URL. */
export function hasState() {
  return location.href.includes("#");
}

/** Returns the entries that select the data: inputs, metric and filters. */
export function getQueryEntries() {
  return [...readState()].filter(([key]) => !PRESENTATION_KEYS.includes(key));
}

export function getFilters() {
  return getQueryEntries().filter(([key]) => !SCOPE_KEYS.includes(key));
}

/**
 * @param {URLSearchParams} state
 * @param {boolean} replace Replaces the current history entry instead of adding one.
 */
export function writeState(state, replace = false) {
  if (hasState() && state.toString() === readState().toString()) return;
  history[replace ? "replaceState" : "pushState"](null, "", `#${state}`);
  dispatchEvent(new Event("popstate"));
}

/**
 * @param {Record<string, string>} changes An empty value removes its key.
 * @param {boolean} replace
 */
export function changeState(changes, replace = false) {
  const state = readState();
  for (const [key, value] of Object.entries(changes)) {
    if (value) state.set(key, value);
    else state.delete(key);
  }
  writeState(state, replace);
}

/** @type {(key: string, value: string) => void} */
export function addFilter(key, value) {
  const state = readState();
  if (!state.getAll(key).includes(value)) state.append(key, value);
  // These filters can remove the zoomed or focused frame.
  if (key === "hide" || key === "forbid")
    for (const viewKey of ["zoom", "focus"]) state.delete(viewKey);
  writeState(state);
}

/** @param {[string, string][]} entries */
export function removeFilters(entries) {
  const remaining = [...readState()].filter(
    ([key, value]) => !entries.some((entry) => entry[0] === key && entry[1] === value),
  );
  writeState(new URLSearchParams(remaining));
}
