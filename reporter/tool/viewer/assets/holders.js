// Results from the pointer graph: leaked blocks, and the roots that retain the other blocks.
import { matchesSearch, requestPart } from "./api.js";
import { createElement, createNote, createStackList, renderMessage } from "./dom.js";
import { formatCount, formatPlural, formatSize } from "./format.js";
import { getState } from "./state.js";

/** @typedef {{bytes: number, count: number}} Blocks */
/** @typedef {Blocks & {name: string, indirect?: Blocks, stack: string[], likely_site?: string}} Leak */
/** @typedef {Blocks & {leaks: Leak[], leak_count: number, omitted: Blocks}} LeakList */
/** @typedef {{summary: string, warnings: string[], possibly_lost?: LeakList}} LeakSummary */
/** @typedef {{name: string, retained_bytes: number, retained_count: number, holds?: RetainedNode[]}} RetainedNode */
/** @typedef {RetainedNode & {kind: string, shared: boolean, path: string[]}} Holder */

/**
 * Renders a row with its size and block count. It is expandable if `children` is not empty.
 * @param {string} name
 * @param {string} note
 * @param {Blocks} blocks
 * @param {number} totalBytes
 * @param {(HTMLElement | null)[]} children
 */
function renderGraphRow(name, note, { bytes, count }, totalBytes, children) {
  const expandable = children.some(Boolean);
  const line = createElement(
    expandable ? "summary" : "div",
    { class: "graph-line" },
    createElement(
      "span",
      createElement("code", name),
      note && createElement("span.location", note),
    ),
    createElement("small", formatPlural(count, "block")),
    createElement("b", formatSize(bytes)),
    createElement("i", { style: `--share:${totalBytes ? bytes / totalBytes : 0}` }),
  );
  return expandable
    ? createElement("details", line, createElement("div.nested", ...children))
    : line;
}

/** @param {string[]} frames */
function renderFrames(frames) {
  return createStackList(frames.map((frame) => [createElement("code", frame)]));
}

/**
 * @param {RetainedNode} node
 * @param {number} totalBytes
 * @param {string} note
 * @param {string[]} path
 * @returns {HTMLElement}
 */
function renderRetainedRow(node, totalBytes, note = "", path = []) {
  const childRows = (node.holds ?? []).map((child) => renderRetainedRow(child, totalBytes));
  return renderGraphRow(
    node.name,
    note,
    { bytes: node.retained_bytes, count: node.retained_count },
    totalBytes,
    [renderFrames(path), ...childRows],
  );
}

/**
 * Renders the notes below a list: whether the search matched, and the rows that were not sent.
 * @param {number} matchCount
 * @param {number} loadedCount
 * @param {number} count
 * @param {number} omittedBytes
 */
function renderListNotes(matchCount, loadedCount, count, omittedBytes) {
  const search = getState("search");
  const omitted = `And ${formatCount(count - loadedCount)} more: ${formatSize(omittedBytes)}`;
  return [
    loadedCount > 0 && !matchCount && createNote(`None of these contains “${search}”.`),
    count > loadedCount && createNote(`${omitted}${search ? ", which were not searched" : ""}.`),
  ];
}

/** @param {LeakList} list */
function renderLeakList({ bytes, leaks, leak_count: count, omitted }) {
  const matches = leaks.filter(({ name, stack, likely_site: site = "" }) =>
    matchesSearch(getState("search"), name, site, ...stack),
  );
  const getNote = (/** @type {Leak} */ { indirect, likely_site: site }) =>
    [
      indirect?.bytes && `${formatSize(indirect.bytes)} through other lost blocks`,
      site && `the sampled ones of that size are from ${site}`,
    ]
      .filter(Boolean)
      .join("; ");
  return [
    ...matches.map((leak) =>
      renderGraphRow(leak.name, getNote(leak), leak, bytes, [renderFrames(leak.stack)]),
    ),
    ...renderListNotes(matches.length, leaks.length, count, omitted.bytes),
  ];
}

/** @param {string[]} warnings */
function renderWarnings(warnings) {
  return warnings.map((text) => createElement("p.notice.warning", ...renderMessage(text)));
}

/** @param {LeakSummary & LeakList} result It has no lists if no graph is complete. */
function renderLeaks(result) {
  const { summary, warnings, possibly_lost: possible } = result;
  const heading = [createElement("h2", summary), ...renderWarnings(warnings)];
  if (!possible) return heading;
  if (!possible.count) return [...heading, ...renderLeakList(result)];
  const total = `${formatSize(possible.bytes)} in ${formatPlural(possible.count, "block")}`;
  return [
    ...heading,
    ...renderLeakList(result),
    createElement("h2", `Possibly lost: ${total}`),
    createNote("Only tagged, unaligned or one-past-the-end pointers lead to these blocks."),
    ...renderLeakList(possible),
  ];
}

/** @type {(node: RetainedNode) => string[]} */
function listRetainedNames({ name, holds = [] }) {
  return [name, ...holds.flatMap(listRetainedNames)];
}

/**
 * @param {Blocks & {holders: Holder[], holder_count: number}} result
 * @param {string} caveats One for each line.
 */
function renderHolders({ bytes, holders, holder_count: count }, caveats) {
  // One root can share several groups of blocks with other roots, and has a row for each.
  const getNote = (/** @type {Holder} */ { kind, shared, holds }) =>
    shared ? `${kind}, shares ${holds?.[0]?.name} with other roots` : kind;
  const rows = holders
    .filter((holder) =>
      matchesSearch(getState("search"), ...holder.path, ...listRetainedNames(holder)),
    )
    .map((holder) => renderRetainedRow(holder, bytes, getNote(holder), holder.path));
  rows[0]?.setAttribute("open", "");
  const listedBytes = holders.reduce((sum, holder) => sum + holder.retained_bytes, 0);
  return [
    createElement("h2", `Reachable: ${formatSize(bytes)}`),
    ...renderWarnings(caveats.split("\n").filter(Boolean)),
    createNote("Each row shows the memory that would become unreachable without it."),
    ...rows,
    ...renderListNotes(rows.length, holders.length, count, bytes - listedBytes),
  ];
}

export async function renderHoldersPanel() {
  // The server sends more rows for a search, whatever its text, so one response serves them all.
  const { leaks, holders, caveats } = await requestPart("graph", {
    search: getState("search") && "all",
  });
  return [
    createElement("section", { id: "leaks" }, ...renderLeaks(leaks)),
    createElement("section", { id: "holders" }, ...renderHolders(holders, caveats)),
  ];
}
