// Renders a call tree as a flame graph, with zoom, selection, search highlights and keyboard input.
import { createElement, hideTooltip, showTooltip } from "./dom.js";
import { fitLabel, formatChange, formatValue } from "./format.js";
import { describeChange, formatWeight, renderItem, showInspector } from "./inspector.js";
import { matchesSearch, resolveName } from "./api.js";
/** @import { Change, Names } from "./api.js" */
/** @import { SelectedItem } from "./inspector.js" */

/**
 * @typedef {object} FlameResponse
 * @property {number} count
 * @property {number[]} frames Flattened, in depth-first order: depth, name id, file id, total,
 *     error, self; in a diff also the base total, the error of the change, and its significance.
 * @property {Names} names
 * @property {boolean} pruned Some frames were not sent.
 * @property {number[]} [matchingIds] The name ids that match the search. Only a server sends them.
 * @property {number} [matched] The weight that matches the search, in the unpruned tree.
 */
/**
 * @typedef {object} Frame
 * @property {number} id The string id of its name.
 * @property {string} name
 * @property {string} label
 * @property {string} file
 * @property {number} total
 * @property {number} error
 * @property {number} self
 * @property {Change | null} change
 * @property {boolean} isMatch
 * @property {Frame | null} parent
 * @property {Frame[]} children Largest first.
 */
/** @typedef {{frame: Frame | null, left: number, weight: number, isAncestor?: boolean}} Box
 * A null `frame` aggregates frames too narrow to draw. `isAncestor`: of the zoomed frame. */
/**
 * @typedef {object} FlameOptions
 * @property {string} metric
 * @property {number} grandTotal The denominator of percentages.
 * @property {number} width In pixels.
 * @property {boolean} highlightMatches
 * @property {Frame} top The frame that fills the width.
 * @property {string[]} [sites] Names that have a colour on the timeline.
 * @property {boolean} [upwards]
 * @property {boolean} [rootless]
 * @property {boolean} [collapseShared] Reduces the height of the rows in `countSharedRows`.
 * @property {(frame: Frame) => void} [open] Called on a click or Enter.
 */

const MIN_FRAME_PIXELS = 3;
const MIN_LABEL_PIXELS = 28;
const CHARACTER_PIXELS = 6.6;
const SHADE_COUNT = 6;
const EAGER_ROW_COUNT = 24;
const SHARED_ROWS = { minFraction: 0.9, fullHeightCount: 2, minCount: 4, pixels: 48 };

/**
 * @param {FlameResponse} response
 * @param {string} search
 * @returns {Frame} The root.
 */
export function parseFrames({ count, frames, names, matchingIds }, search) {
  const serverMatches = matchingIds && new Set(matchingIds);
  /** @type {Frame[]} */
  const path = [];
  const width = frames.length / count;
  const rows = Array.from({ length: count }, (_, i) => frames.slice(i * width, (i + 1) * width));
  const allFrames = rows.map(
    ([depth, id, file, total, error, self, before, changeError, significant]) => {
      const parent = depth ? path[depth - 1] : null;
      const named = depth ? resolveName(names, id) : { name: "All", label: "All" };
      const { name, label, shortName = "" } = named;
      const isMatch = serverMatches?.has(id) ?? matchesSearch(search, name, label, shortName);
      const change =
        before === undefined
          ? null
          : { before, after: total, error: changeError, significant: !!significant };
      path[depth] = {
        id,
        name,
        label,
        file: resolveName(names, file).name,
        total,
        error,
        self,
        change,
        isMatch: !!search && !!depth && isMatch,
        parent,
        children: [],
      };
      parent?.children.push(path[depth]);
      return path[depth];
    },
  );
  for (const frame of allFrames) frame.children.sort((a, b) => b.total - a.total);
  return allFrames[0];
}

/**
 * Returns the path from the root (excluded) to `frame`.
 * @param {Frame} frame
 */
export function getFramePath(frame) {
  const path = [];
  for (; frame.parent; frame = frame.parent) path.push(frame);
  return path.reverse();
}

/**
 * Sums the weight of the loaded frames that match the search. Each stack counts once.
 * @param {Frame} root
 */
export function sumMatches(root) {
  let sum = 0;
  for (const pending = [root]; pending.length;) {
    const frame = /** @type {Frame} */ (pending.pop());
    if (frame.isMatch) sum += frame.total;
    else pending.push(...frame.children);
  }
  return sum;
}

/**
 * Counts the rows between the root and the first branch: the ancestors of the zoomed frame, or
 * the frames that nearly all stacks share. At full height they would fill the first screen.
 * @param {Frame} top
 */
export function countSharedRows(top) {
  let last = top;
  while (!top.parent && last.children[0]?.total >= top.total * SHARED_ROWS.minFraction)
    last = last.children[0];
  const rows = getFramePath(last).length - SHARED_ROWS.fullHeightCount;
  return rows >= SHARED_ROWS.minCount ? rows : 0;
}

/** @type {(frame: Frame, sites: string[]) => string} */
function getColourClass({ change, name, label }, sites) {
  if (sites.includes(name)) return `site-frame band-${sites.indexOf(name)}`;
  if (!change) {
    let hash = 0;
    for (let i = 0; i < label.length; i++) hash = (hash * 31 + label.charCodeAt(i)) % 65521;
    return `shade-${hash % SHADE_COUNT}`;
  }
  if (!change.significant) return "same";
  const { before, after } = change;
  const strength = Math.min(
    2,
    Math.floor((3 * Math.abs(after - before)) / Math.max(before, after)),
  );
  return `${after > before ? "grew" : "shrank"}-${strength}`;
}

/** @type {(frame: Frame, grandTotal: number, metric: string) => SelectedItem} */
function describeFrame(frame, grandTotal, metric) {
  const selfText =
    frame.self && frame.children.length ? ` · ${formatValue(frame.self, metric)} self` : "";
  const valueText = frame.change
    ? describeChange(frame.change, metric)
    : `${formatWeight(frame, grandTotal, metric)} of the total${selfText}`;
  return { name: frame.name, isFunction: !!frame.parent, source: frame.file, valueText };
}

/**
 * Returns the most detailed value text that fits in `pixels` beside the name.
 * @param {Frame} frame
 * @param {number} pixels
 * @param {number} grandTotal
 * @param {string} metric
 */
function formatFrameValues(frame, pixels, grandTotal, metric) {
  const value = formatValue(frame.total, metric);
  const change =
    frame.change?.significant && formatChange(frame.total - frame.change.before, metric);
  const candidates = change
    ? [`${change} · now ${value}`, change]
    : [formatWeight(frame, grandTotal, metric), value];
  const maxLength = pixels / CHARACTER_PIXELS - Math.min(fitLabel(frame.label, 0).length, 20) - 3;
  return candidates.find((candidate) => candidate.length <= maxLength);
}

/**
 * Positions the frames, row by row and from left to right.
 * @param {Frame} root
 * @param {FlameOptions} options
 * @returns {{rows: Box[][], pruned: boolean}} `pruned`: some frames are too small to draw.
 */
function layOutFlame(root, { top, width }) {
  /** @type {Box[][]} */
  const rows = [root, ...getFramePath(top)].map((frame) => [
    { frame, left: 0, weight: top.total, isAncestor: frame !== top },
  ]);
  const minWeight = (MIN_FRAME_PIXELS * top.total) / width;
  let pruned = false;
  for (let row = rows[rows.length - 1]; row.length;) {
    /** @type {Box[]} */
    const below = [];
    for (const { frame, left } of row) {
      if (!frame) continue;
      let used = 0;
      for (const child of frame.children) {
        if (child.total < minWeight) break;
        below.push({ frame: child, left: left + used, weight: child.total });
        used += child.total;
      }
      // Values are rounded, so a remainder of up to one unit per child is ignored.
      const remainder = frame.total - frame.self - used;
      if (remainder <= frame.children.length + 1) continue;
      pruned = true;
      if (remainder >= minWeight) below.push({ frame: null, left: left + used, weight: remainder });
    }
    if (below.length) rows.push(below);
    row = below;
  }
  return { rows, pruned };
}

/** @type {(box: Box, options: FlameOptions) => HTMLElement} */
function renderBox(
  { frame, left, weight, isAncestor },
  { top, width, highlightMatches, sites = [], grandTotal, metric },
) {
  const pixels = (weight * width) / top.total;
  const style = `left:${((left * width) / top.total).toFixed(1)}px;width:${pixels.toFixed(1)}px`;
  if (!frame)
    return createElement("div", {
      class: "pruned",
      style,
      title: `${formatValue(weight, metric)} in frames too small to draw`,
    });

  let colour = isAncestor || highlightMatches ? "same" : getColourClass(frame, sites);
  if (frame.isMatch) colour = "match";
  const box = createElement("div", { class: `frame ${colour}`, style });
  if (pixels < MIN_LABEL_PIXELS) return box;
  box.classList.add("labelled");
  const valueText = formatFrameValues(frame, pixels, grandTotal, metric);
  box.append(
    createElement(
      "span",
      fitLabel(frame.label, pixels / CHARACTER_PIXELS - (valueText?.length ?? 0) - 2),
    ),
  );
  if (valueText) box.append(createElement("small", valueText));
  return box;
}

/**
 * Up and down follow the tree; left and right follow the row.
 * @param {Frame} frame
 * @param {string} key
 * @param {Box[][]} rows
 * @param {boolean} upwards
 */
function findAdjacentFrame(frame, key, rows, upwards) {
  const depth = getFramePath(frame).length;
  const row = rows[depth].flatMap((box) => box.frame ?? []);
  if (key === "ArrowLeft") return row[row.indexOf(frame) - 1];
  if (key === "ArrowRight") return row[row.indexOf(frame) + 1];
  if ((key === "ArrowUp") !== upwards) return frame.parent;
  return rows[depth + 1]?.find((box) => box.frame?.parent === frame)?.frame;
}

/**
 * @param {HTMLElement} graph
 * @param {Box[][]} rows
 * @param {(depth: number) => HTMLElement} renderRow
 * @param {FlameOptions} options
 */
function makeFlameInteractive(
  graph,
  rows,
  renderRow,
  { top, open, grandTotal, metric, rootless, upwards = false },
) {
  const getTargetFrame = (/** @type {Event} */ event) => {
    const box = /** @type {Element} */ (event.target).closest(".frame");
    const row = box?.parentElement;
    return box && row && rows[Number(row.dataset.depth)][[...row.children].indexOf(box)].frame;
  };
  let selected = rootless ? top.children[0] : top;
  const selectFrame = (/** @type {Frame} */ frame) => {
    const depth = getFramePath(frame).length;
    const box =
      renderRow(depth).children[rows[depth].findIndex((candidate) => candidate.frame === frame)];
    graph.querySelector(".selected")?.classList.remove("selected");
    box.classList.add("selected");
    selected = frame;
    showInspector(frame.parent && describeFrame(frame, grandTotal, metric));
    return box;
  };
  graph.addEventListener("pointermove", (event) => {
    const frame = getTargetFrame(event);
    if (frame) showTooltip(event, ...renderItem(describeFrame(frame, grandTotal, metric)));
    else hideTooltip();
  });
  graph.addEventListener("pointerleave", hideTooltip);
  for (const type of ["click", "contextmenu"]) {
    graph.addEventListener(type, (event) => {
      const frame = getTargetFrame(event);
      if (!frame) return;
      event.preventDefault();
      hideTooltip();
      selectFrame(frame);
      if (type === "click") open?.(frame);
    });
  }
  graph.addEventListener("nextmatch", (event) => {
    const matches = rows.flat().flatMap(({ frame }) => (frame?.isMatch ? [frame] : []));
    const step = /** @type {CustomEvent<number>} */ (event).detail;
    const index = matches.includes(selected) || step > 0 ? matches.indexOf(selected) : 0;
    const next = matches.at((index + step) % matches.length);
    if (next) selectFrame(next).scrollIntoView({ block: "nearest" });
  });
  graph.addEventListener("keydown", (event) => {
    if (event.key === "Enter") open?.(selected);
    if (!event.key.startsWith("Arrow") || event.altKey) return;
    event.preventDefault();
    const next = findAdjacentFrame(selected, event.key, rows, upwards);
    selectFrame(next && (next.parent || !rootless) ? next : selected).scrollIntoView({
      block: "nearest",
    });
  });
}

/**
 * @param {Frame} root
 * @param {FlameOptions} options
 * @returns {{graph: HTMLElement, pruned: boolean}} `pruned`: some frames are too small to draw.
 */
export function renderFlame(root, options) {
  const { rows, pruned } = layOutFlame(root, options);
  const rowElements = rows.map((_, depth) => createElement("div.row", { "data-depth": depth }));
  const collapsedRows = options.collapseShared
    ? rowElements.slice(1, 1 + countSharedRows(options.top))
    : [];
  for (const rowElement of collapsedRows) {
    rowElement.classList.add("thin");
    rowElement.style.setProperty(
      "--row",
      `${Math.max(2, Math.min(5, Math.floor(SHARED_ROWS.pixels / collapsedRows.length)))}px`,
    );
  }

  // Creating thousands of elements would take longer than the query, so each row is rendered only
  // when it approaches the viewport.
  const renderRow = (/** @type {number} */ depth) => {
    if (!rowElements[depth].firstChild)
      rowElements[depth].append(...rows[depth].map((box) => renderBox(box, options)));
    return rowElements[depth];
  };
  const observer = new IntersectionObserver(
    (entries) => {
      for (const { isIntersecting, target } of entries)
        if (isIntersecting) renderRow(rowElements.indexOf(/** @type {HTMLDivElement} */ (target)));
    },
    { rootMargin: "200px" },
  );
  rowElements.forEach((rowElement, depth) =>
    depth < collapsedRows.length + EAGER_ROW_COUNT
      ? renderRow(depth)
      : observer.observe(rowElement),
  );

  const visibleRows = rowElements.slice(options.rootless ? 1 : 0);
  const graph = createElement(
    "div",
    {
      class: options.upwards ? "flame" : "flame searchable",
      tabindex: 0,
      "data-key": options.upwards ? "callers" : "flame",
      role: "group",
      "aria-label": "Flame graph",
    },
    ...(options.upwards ? visibleRows.reverse() : visibleRows),
  );
  makeFlameInteractive(graph, rows, renderRow, options);
  return { graph, pruned };
}
