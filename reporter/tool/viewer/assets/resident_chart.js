// The chart of RSS over time, stacked by part. It shares the timeline's time axis.
import {
  createElement,
  createShape,
  getElement,
  hideTooltip,
  setChildren,
  showTooltip,
} from "./dom.js";
import { capitalize, formatSize, formatTime, trimZeros } from "./format.js";
import { changeState, getState } from "./state.js";
import { CHART, renderSeries } from "./timeline.js";
/** @import { Timeline } from "./api.js" */

const RESIDENT_CHART_HEIGHT = 112;
/** From the bottom of the stack, in the order of the response. */
const PART_BANDS = ["band-0", "band-1", "band-2", "band-3", "band-other"];

/** @type {(timeline: Timeline, stack: {label: string, kind: string, values: number[]}[], width: number) => SVGElement} */
function renderResidentChart({ times, resident }, stack, width) {
  const end = times[times.length - 1];
  const maxBytes = Math.max(1, ...resident);
  const right = width - CHART.right;
  const floor = RESIDENT_CHART_HEIGHT - 6;
  const scales = {
    x: (/** @type {number} */ ns) => CHART.left + (ns / end) * (right - CHART.left),
    y: (/** @type {number} */ bytes) => floor - (bytes / maxBytes) * (floor - 8),
    time: (/** @type {number} */ x) => ((x - CHART.left) / (right - CHART.left)) * end,
    right,
  };
  const axes = [];
  const byteStep = 2 ** Math.ceil(Math.log2(maxBytes / 4));
  for (let bytes = 0; bytes <= maxBytes; bytes += byteStep) {
    const y = scales.y(bytes);
    const position = { x: CHART.left - 8, y: y + 4, "text-anchor": "end" };
    axes.push(
      createShape("line", { class: "grid", x1: CHART.left, x2: right, y1: y, y2: y }),
      createShape("text", position, trimZeros(formatSize(bytes))),
    );
  }
  const chart = createShape(
    "svg",
    { width, height: RESIDENT_CHART_HEIGHT, role: "img", "aria-label": "RSS by part" },
    ...axes,
    ...renderSeries(times, stack, [], scales),
  );
  chart.addEventListener("pointerleave", hideTooltip);
  chart.addEventListener("pointermove", (event) => {
    const time = scales.time(event.clientX - chart.getBoundingClientRect().left);
    const step = times.findIndex((stepEnd) => stepEnd >= Math.min(time, end));
    const total = resident[step] ? `${formatSize(resident[step])} RSS` : "no sample";
    showTooltip(
      event,
      createElement("b", `${formatTime(times[step])} · ${total}`),
      ...stack
        .filter(({ values }) => values[step] > 0)
        .reverse()
        .map(({ kind, label, values }) =>
          createElement(
            "div.series-value",
            createElement("i", { class: kind }),
            createElement("span", label),
            formatSize(values[step]),
          ),
        ),
    );
  });
  return chart;
}

/** @param {Timeline | null} timeline */
export function showResidentChart(timeline) {
  const section = getElement("resident-chart");
  section.hidden = !timeline?.residentParts;
  if (!timeline?.residentParts) return;
  const { parts, isNotable } = timeline.residentParts;
  const state = getState("resident-chart");
  const isOpen = state ? state === "open" : isNotable;
  const stack = parts
    .map(({ label, values }, i) => ({
      label: label.startsWith("heaptap") ? label : capitalize(label),
      kind: `band ${PART_BANDS[i]}`,
      values,
    }))
    .filter(({ values }) => values.some(Boolean));
  const click = () => changeState({ "resident-chart": isOpen ? "closed" : "open" });
  const toggle = createElement(
    "button",
    { type: "button", "data-key": "resident-chart", "aria-expanded": String(isOpen), click },
    "RSS by part",
  );
  const entries = stack.map(({ kind, label }) =>
    createElement("span", createElement("i", { class: kind }), createElement("span", label)),
  );
  setChildren(
    section,
    createElement("div.legend", toggle, ...(isOpen ? entries : [])),
    isOpen && renderResidentChart(timeline, stack, Math.max(section.clientWidth, 320)),
  );
}
