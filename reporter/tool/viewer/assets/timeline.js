// The chart of live memory over time: unfiltered bytes, filtered bytes stacked by top site, and
// RSS. A drag selects the blocks allocated in a time range; a click selects those live at a time.
import {
  createElement,
  createShape,
  getElement,
  hideTooltip,
  setChildren,
  showTooltip,
} from "./dom.js";
import { fitLabel, formatSize, formatTime, trimZeros } from "./format.js";
import { isServed } from "./api.js";
import { changeState, getState } from "./state.js";
/** @import { Bands, Timeline } from "./api.js" */

/** @typedef {{label: string, kind: string, values: number[]}} Series */
/** @typedef {{x: (ns: number) => number, y: (bytes: number) => number, time: (x: number) => number, right: number}} Scales */

export const CHART = { height: 176, left: 62, right: 8, top: 20, bottom: 22, subplotHeight: 36 };
/** RSS gets a subplot above this ratio to the heap, whose curve it would otherwise flatten. */
const SUBPLOT_RATIO = 1.6;
const MIN_DRAG_PIXELS = 4;
const SNAP_PIXELS = 5;
const MAX_LEGEND_LENGTH = 30;
const TICK_NS = 1e5;
const TIME_STEPS_NS = [
  ...[1e5, 1e6, 1e7, 1e8, 1e9].flatMap((power) => [power, 2 * power, 5 * power]),
  ...[10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400].map(
    (seconds) => seconds * 1e9,
  ),
];

/** @type {(x: number, y: number, anchor: string, text: string) => SVGElement} */
const renderText = (x, y, anchor, text) =>
  createShape("text", { x, y, "text-anchor": anchor }, text);

/** @type {(kind: string, x: number, width: number, height: number) => SVGElement} */
const renderRect = (kind, x, width, height) =>
  createShape("rect", { class: kind, x, y: CHART.top, width, height });

/** @param {number} ns */
function formatTimeFilter(ns) {
  const ticks = Math.round(ns / TICK_NS);
  return ns >= 1e9 ? `${ticks / 1e4}s` : `${ticks / 10}ms`;
}

/** @type {(timeline: Timeline, bands: Bands | null) => {stack: Series[], lines: Series[]}} */
function buildSeries({ liveBytes, unfiltered, resident, sites, unfreedOnly, hasSeries }, bands) {
  /** @type {Series[]} */
  const stack = sites.map(({ label }, i) => ({
    label,
    kind: `band band-${i}`,
    values: bands?.[i] ?? liveBytes.map(() => 0),
  }));
  const sumBands = (/** @type {number} */ step) =>
    stack.reduce((sum, { values }) => sum + values[step], 0);
  const others = liveBytes.map((bytes, step) => Math.max(0, bytes - sumBands(step)));
  const othersLabel = unfreedOnly && !hasSeries ? "Others, and blocks since freed" : "Other sites";
  const label = sites.length ? othersLabel : "Live heap";
  if (others.some((bytes) => bytes > sites.length))
    stack.push({ label, kind: "band band-other", values: others });
  /** @type {Series[]} */
  const lines = [];
  if (unfiltered)
    lines.push({ label: "Without filters", kind: "line unfiltered", values: unfiltered });
  if (resident.some(Boolean)) lines.push({ label: "RSS", kind: "line resident", values: resident });
  return { stack, lines };
}

/** @type {(times: number[], values: number[], scales: Scales) => string[]} */
function formatPoints(times, values, { x, y }) {
  return values.map((value, step) => `${x(times[step]).toFixed(1)},${y(value).toFixed(1)}`);
}

/** @type {(times: number[], stack: Series[], lines: Series[], scales: Scales) => SVGElement[]} */
export function renderSeries(times, stack, lines, scales) {
  const origin = `${scales.x(0)},${scales.y(0)}`;
  let floor = times.map(() => 0);
  const areas = stack.map(({ kind, values }) => {
    const below = formatPoints(times, floor, scales).reverse();
    floor = floor.map((bytes, step) => bytes + values[step]);
    const points = [origin, ...formatPoints(times, floor, scales), ...below].join(" ");
    return createShape("polygon", { class: kind, points });
  });
  const strokes = lines.map(({ kind, values }) => {
    // RSS is 0 where it was not read.
    const points = formatPoints(times, values, scales).filter(
      (_, step) => values[step] || !kind.includes("resident"),
    );
    return createShape("polyline", { class: kind, points: points.join(" ") });
  });
  return [...areas, ...strokes];
}

/**
 * Renders `series` above the main plot, with its own y scale starting at 0.
 * @param {number[]} times
 * @param {Series} series
 * @param {Scales} scales
 */
function renderSubplot(times, series, scales) {
  const maxBytes = Math.max(...series.values);
  const height = CHART.subplotHeight - 10;
  const y = (/** @type {number} */ bytes) => CHART.top + height * (1 - bytes / maxBytes);
  /** @type {(text: string, line: number) => SVGElement} */
  const renderLabel = (text, line) =>
    renderText(CHART.left - 8, CHART.top + 10 + 13 * line, "end", text);
  return [
    renderRect("subplot", CHART.left, scales.right - CHART.left, height),
    renderLabel(formatSize(maxBytes).replace(/(\d\d)\.\d/, "$1"), 0),
    renderLabel(series.label, 1),
    ...renderSeries(times, [], [series], { ...scales, y }),
  ];
}

/** @type {(end: number, maxBytes: number, scales: Scales) => SVGElement[]} */
function renderAxes(end, maxBytes, { x, y, right }) {
  const shapes = [];
  const byteStep = 2 ** Math.max(0, Math.ceil(Math.log2(maxBytes / 4)));
  for (let bytes = 0; bytes <= maxBytes; bytes += byteStep) {
    shapes.push(
      createShape("line", { class: "grid", x1: CHART.left, x2: right, y1: y(bytes), y2: y(bytes) }),
      renderText(CHART.left - 8, y(bytes) + 4, "end", trimZeros(formatSize(bytes))),
    );
  }
  const minStep = (end * 90) / (right - CHART.left);
  const timeStep =
    TIME_STEPS_NS.find((step) => step >= minStep) ?? Math.ceil(minStep / 864e11) * 864e11;
  for (let ns = 0; x(ns) < right - 24; ns += timeStep)
    shapes.push(renderText(x(ns), CHART.height - 5, "middle", trimZeros(formatTime(ns))));
  return shapes;
}

/**
 * Renders a vertical line for each marker. A label that would overlap an earlier one is omitted.
 * @param {{time: number, text: string, kind: string}[]} markers
 * @param {Scales} scales
 */
function renderMarkers(markers, { x, y, right }) {
  /** @type {[number, number][]} */
  const labelRanges = [];
  return markers.map(({ time, text, kind }) => {
    const label = text.length > 24 ? `${text.slice(0, 23)}…` : text;
    const width = label.length * 6.8 + 8;
    const left = Math.max(CHART.left, Math.min(x(time) - width / 2, right - width));
    const fits = labelRanges.every(([from, to]) => left + width < from || left > to);
    if (fits) labelRanges.push([left, left + width]);
    return createShape(
      "g",
      { class: `marker ${kind}` },
      createShape("line", { x1: x(time), x2: x(time), y1: CHART.top - 4, y2: y(0) }),
      fits && renderText(left + width / 2, CHART.top - 8, "middle", label),
    );
  });
}

/**
 * Installs the pointer and keyboard handlers of `chart`.
 * @param {SVGElement} chart
 * @param {Timeline} timeline
 * @param {Series[]} series
 * @param {Scales} scales
 */
function makeChartInteractive(
  chart,
  { times, liveBytes, peakTime, annotations, unfreedOnly, hasSeries },
  series,
  { x, y, time, right },
) {
  const brush = renderRect("brush", 0, 0, y(0) - CHART.top);
  chart.append(brush);
  /** @type {number | null} The x coordinate at which the drag began. */
  let anchor = null;
  let cursor = x(peakTime ?? 0);
  const total = peakTime === null ? "summed over processes" : "live";
  const isNearCursor = (/** @type {number} */ ns) => Math.abs(x(ns) - cursor) <= SNAP_PIXELS;

  const moveCursor = (/** @type {number} */ to) => {
    cursor = Math.max(CHART.left, Math.min(right, to));
    const from = anchor ?? cursor;
    brush.setAttribute("x", String(Math.min(from, cursor)));
    brush.setAttribute("width", String(Math.max(1, Math.abs(cursor - from))));
    const nextIndex = times.findIndex((end) => end >= Math.floor(time(cursor)));
    const step = Math.max(0, nextIndex);
    const renderValue = (/** @type {Series} */ { kind, label, values }) =>
      createElement(
        "div.series-value",
        createElement("i", { class: kind }),
        createElement("span", label),
        formatSize(values[step]),
      );
    const box = chart.getBoundingClientRect();
    showTooltip(
      { clientX: box.left + cursor, clientY: box.bottom - 24 },
      createElement("b", `${formatTime(time(cursor))} · ${formatSize(liveBytes[step])} ${total}`),
      ...annotations
        .filter((annotation) => isNearCursor(annotation.time))
        .slice(0, 4)
        .map(({ text }) => createElement("div", text)),
      ...series.filter(({ values }) => values[step] > 0).map(renderValue),
    );
  };
  const clearBrush = () => {
    anchor = null;
    brush.setAttribute("width", "0");
    hideTooltip();
  };
  const applyBrush = () => {
    const [low, high] = [anchor ?? cursor, cursor].sort((a, b) => a - b);
    clearBrush();
    if (!isServed) return;
    if (high - low >= MIN_DRAG_PIXELS) {
      // A range that ends at the right edge is left open, so that rounding excludes no block.
      const to = high < right ? formatTimeFilter(time(high)) : "";
      const allocated = `${formatTimeFilter(time(low))}..${to}`;
      changeState({ allocated, "live-at": "", ...(unfreedOnly && { metric: "" }) });
    } else if (peakTime !== null && isNearCursor(peakTime)) {
      // "--live-at peak" is the unfiltered peak. That of the filtered blocks is their peak metric.
      const isFiltered = series.some(({ kind }) => kind.includes("unfiltered"));
      const metric = getState("metric").endsWith("count") ? "peak-count" : "peak-bytes";
      changeState(isFiltered || unfreedOnly ? { metric } : { "live-at": "peak", metric: "" });
    } else if (!unfreedOnly || hasSeries) {
      const nearby = annotations.find((annotation) => isNearCursor(annotation.time));
      const liveAt = formatTimeFilter(nearby?.time ?? time(cursor));
      changeState({ "live-at": cursor >= right - 1 ? "end" : liveAt, metric: "" });
    }
  };

  const trackPointer = (/** @type {PointerEvent} */ event) =>
    moveCursor(event.clientX - chart.getBoundingClientRect().left);
  chart.addEventListener("pointermove", trackPointer);
  chart.addEventListener("pointerleave", clearBrush);
  chart.addEventListener("blur", clearBrush);
  chart.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || !isServed) return;
    chart.setPointerCapture(event.pointerId);
    trackPointer(event);
    anchor = cursor;
  });
  chart.addEventListener("pointerup", () => anchor !== null && applyBrush());
  chart.addEventListener("keydown", (event) => {
    if (event.key === "Enter") applyBrush();
    if (event.key !== "ArrowLeft" && event.key !== "ArrowRight") return;
    event.preventDefault();
    anchor = event.shiftKey ? (anchor ?? cursor) : null;
    moveCursor(cursor + ((event.key === "ArrowLeft" ? -1 : 1) * (right - CHART.left)) / 50);
  });
}

/**
 * @param {Timeline | null} timeline
 * @param {Bands | null} bands Null until they are loaded.
 */
export function showTimeline(timeline, bands) {
  const section = getElement("timeline");
  section.hidden = !timeline;
  if (!timeline) return;
  const { times, liveBytes, peakTime, annotations, range, liveAt } = timeline;
  // Hiding a line enlarges the scale of the others.
  const hiddenLabels = new Set(getState("hidden-lines").split(",").filter(Boolean));
  const { stack, lines } = buildSeries(timeline, bands);
  const visibleLines = lines.filter(({ label }) => !hiddenLabels.has(label));
  const end = Math.max(times[times.length - 1], TICK_NS);
  const resident = visibleLines.find(({ kind }) => kind.includes("resident"));
  const getMaxBytes = (/** @type {Series[]} */ series) =>
    Math.max(1, ...liveBytes, ...series.flatMap(({ values }) => values));
  const heapLines = visibleLines.filter((line) => line !== resident);
  const subplotLine =
    getMaxBytes(visibleLines) > SUBPLOT_RATIO * getMaxBytes(heapLines) ? resident : undefined;
  const mainLines = subplotLine ? heapLines : visibleLines;
  const maxBytes = getMaxBytes(mainLines);
  const width = Math.max(section.clientWidth, 320);
  const right = width - CHART.right;
  const floor = CHART.height - CHART.bottom;
  const plotHeight = floor - CHART.top - 2 - (subplotLine ? CHART.subplotHeight : 0);
  /** @type {Scales} */
  const scales = {
    x: (ns) => CHART.left + (Math.min(ns, end) / end) * (right - CHART.left),
    y: (bytes) => floor - (bytes / maxBytes) * plotHeight,
    time: (x) => ((x - CHART.left) / (right - CHART.left)) * end,
    right,
  };
  const peak = Math.max(...liveBytes);
  const markers = annotations.map((annotation) => ({ ...annotation, kind: "annotation" }));
  if (peak > 0 && peakTime !== null)
    markers.unshift({ time: peakTime, text: `Peak ${formatSize(peak)}`, kind: "peak" });
  const title = section.getAttribute("aria-label") ?? "";
  const [from, to] = (range ?? []).map(scales.x);
  const chart = createShape(
    "svg",
    {
      width,
      height: CHART.height,
      tabindex: 0,
      "data-key": "chart",
      role: "img",
      "aria-label": title,
    },
    ...renderAxes(end, maxBytes, scales),
    ...renderSeries(times, stack, mainLines, scales),
    range && renderRect("filter-range", from, Math.max(2, to - from), floor - CHART.top),
    ...(subplotLine ? renderSubplot(times, subplotLine, scales) : []),
    liveAt !== null && renderRect("filter-time", scales.x(liveAt) - 1, 2, floor - CHART.top),
    ...renderMarkers(markers, scales),
  );
  makeChartInteractive(chart, timeline, [...stack, ...lines], scales);

  const renderLegendEntry = (/** @type {Series} */ { label, kind }) => {
    const contents = [
      createElement("i", { class: kind }),
      createElement("span", fitLabel(label.replace(/^\/.*\//, ""), MAX_LEGEND_LENGTH)),
    ];
    if (kind.startsWith("band")) return createElement("span", { title: label }, ...contents);
    const click = () => {
      if (!hiddenLabels.delete(label)) hiddenLabels.add(label);
      changeState({ "hidden-lines": [...hiddenLabels].join(",") });
    };
    const pressed = String(!hiddenLabels.has(label));
    return createElement(
      "button",
      { type: "button", "data-key": kind, "aria-pressed": pressed, title: "Show or hide", click },
      ...contents,
    );
  };
  const canSelectTime = !timeline.unfreedOnly || timeline.hasSeries;
  const hint = canSelectTime ? ", click for the blocks live at a time" : "";
  section.classList.toggle("selectable", isServed);
  setChildren(
    section,
    chart,
    createElement(
      "div.legend",
      ...[...stack, ...lines].map(renderLegendEntry),
      peakTime === null && createElement("span", "Summed over processes"),
      isServed && createElement("em", `Drag for a range${hint}`),
    ),
  );
}
