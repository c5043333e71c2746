// Number formatting, identical to shared/core/units.c, for values that the page computes itself:
// axis ticks and search totals. tests/viewer/format.test.mjs compares the two implementations.

const SIZE_UNITS = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/** @type {Record<string, string>} */
export const METRIC_TITLES = {
  "peak-bytes": "Bytes at the peak",
  "live-bytes": "Live bytes",
  "allocated-bytes": "Bytes allocated",
  "peak-count": "Blocks at the peak",
  "live-count": "Live blocks",
  "allocated-count": "Blocks allocated",
  "resident-bytes": "Resident bytes",
  "pinned-bytes": "Pinned free bytes",
  "span-time": "Time in spans",
};

/** @param {number} bytes Not negative. */
export function formatSize(bytes) {
  if (Math.round(bytes) < 1024) return `${Math.round(bytes)} B`;
  let tenths = (bytes * 10) / 1024;
  let unit = 0;
  for (; Math.round(tenths) >= 10240 && unit + 1 < SIZE_UNITS.length; unit++) tenths /= 1024;
  return `${(Math.round(tenths) / 10).toFixed(1)} ${SIZE_UNITS[unit]}`;
}

/** @param {number} count */
export function formatCount(count) {
  return String(Math.round(count)).replace(/\B(?=(\d{3})+$)/g, ",");
}

/** @param {number} ns */
export function formatTime(ns) {
  const seconds = Math.floor(ns / 1e9);
  const formatTwoDigits = (/** @type {number} */ part) =>
    String(Math.floor(part) % 60).padStart(2, "0");
  if (ns === 0) return "0 s";
  if (ns < 1e3) return `${Math.floor(ns)} ns`;
  if (ns < 1e6) return `${Math.floor(ns / 1e3)} us`;
  if (ns < 1e9) return `${(Math.floor(ns / 1e5) / 10).toFixed(1)} ms`;
  if (seconds < 60) return `${(Math.floor(ns / 1e7) / 100).toFixed(2)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${formatTwoDigits(seconds)}s`;
  return `${Math.floor(seconds / 3600)}h ${formatTwoDigits(seconds / 60)}m`;
}

/**
 * Removes trailing zeros: "2.0 MiB" becomes "2 MiB".
 * @param {string} text
 */
export function trimZeros(text) {
  return text
    .replace(/(\.\d*?)0+ /, "$1 ")
    .replace(". ", " ")
    .replace(/ 00[sm]$/, "");
}

/** @type {(value: number, metric: string) => string} */
export function formatValue(value, metric) {
  if (metric === "span-time") return formatTime(value);
  return metric.endsWith("count") ? formatCount(value) : formatSize(value);
}

/** @type {(change: number, metric: string) => string} */
export function formatChange(change, metric) {
  const sign = change > 0 ? "+" : change < 0 ? "−" : "";
  return sign + formatValue(Math.abs(change), metric);
}

/** @type {(part: number, total: number) => string} */
export function formatPercent(part, total) {
  const percent = total > 0 ? (100 * part) / total : 0;
  if (percent > 0 && percent < 0.05) return "<0.1%";
  return `${percent.toFixed(percent >= 99.95 || percent === 0 ? 0 : 1)}%`;
}

/**
 * Formats the 95% margin of error relative to the value, or "" when it is exact.
 * @param {number} error
 * @param {number} value
 */
export function formatError(error, value) {
  if (!error || !value) return "";
  const percent = Math.min(Math.max((100 * error) / value, 0.1), 999);
  return `±${percent.toFixed(percent < 0.95 ? 1 : 0)}%`;
}

/** @param {string} text */
export function capitalize(text) {
  return text[0].toUpperCase() + text.slice(1);
}

/** @type {(count: number, noun: string) => string} */
export function formatPlural(count, noun) {
  return `${formatCount(count)} ${noun}${Math.round(count) === 1 ? "" : "s"}`;
}

/**
 * Removes leading qualifiers until `label` fits, since the last component is the most specific.
 * @param {string} label
 * @param {number} maxLength
 */
export function fitLabel(label, maxLength) {
  const parts = label.split("::");
  while (parts.length > 1 && parts.join("::").length > maxLength) parts.shift();
  return parts.join("::");
}
