// Histograms of size and lifetime. A click on a bar filters by its range.
import { createElement, createEmptyState, createNote } from "./dom.js";
import { renderClearFiltersButton, renderEmptyResult } from "./empty_states.js";
import {
  METRIC_TITLES,
  formatPercent,
  formatSize,
  formatTime,
  formatValue,
  trimZeros,
} from "./format.js";
import { isServed, requestPart } from "./api.js";
import { changeState } from "./state.js";
/** @import { Summary } from "./api.js" */

/**
 * @param {number[]} values Value i is for 2^(i-1) up to 2^i.
 * @param {string} metric
 * @param {object} axis
 * @param {string} axis.title
 * @param {string} axis.filter
 * @param {string} axis.zeroLabel The label of bucket 0.
 * @param {string} axis.unit The suffix of the filter's bounds.
 * @param {(bound: number) => string} axis.format
 * @param {Record<string, string> | null} axis.changes The other state that a click sets, so that the
 *     page shows the blocks that the bar counts. Null if they cannot be selected.
 */
function renderHistogram(values, metric, { title, filter, zeroLabel, unit, format, changes }) {
  const sum = values.reduce((a, b) => a + b, 0);
  const maxValue = Math.max(...values);
  const bars = values.map((value, bucket) => {
    const [low, high] = [bucket && 2 ** (bucket - 1), 2 ** bucket];
    const click = () => changeState({ ...changes, [filter]: `${low}${unit}..${high - 1}${unit}` });
    return createElement(
      "button",
      {
        type: "button",
        class: "bucket",
        "data-key": `${filter} ${bucket}`,
        disabled: !isServed || !value || !changes,
        click,
      },
      createElement(
        "span",
        bucket ? `${trimZeros(format(low))} – ${trimZeros(format(high))}` : zeroLabel,
      ),
      createElement("i", { style: `--share:${value / maxValue}` }),
      createElement("b", value ? formatValue(value, metric) : ""),
      createElement("small", value ? formatPercent(value, sum) : ""),
    );
  });
  // Empty buckets are shown only between non-empty ones. Bucket 0 does not extend that range.
  const usedBuckets = values.flatMap((value, bucket) => (value && bucket ? [bucket] : []));
  return createElement(
    "div.histogram",
    { id: `by-${filter}` },
    createElement("h3", title),
    ...(sum
      ? bars.filter(
          (_, bucket) =>
            values[bucket] ||
            (bucket > usedBuckets[0] && bucket < usedBuckets[usedBuckets.length - 1]),
        )
      : [createNote("None.")]),
    isServed && !changes && createNote("This file no longer has these blocks, only their totals."),
  );
}

/** @param {Summary} summary */
export async function renderHistogramsPanel(summary) {
  /** @type {{metric: string, size?: number[], lifetime?: number[], freedRange: string | null}} */
  const { metric, size: sizes, lifetime: lifetimes, freedRange } = await requestPart("histograms");
  if (!sizes && !lifetimes)
    return [
      createEmptyState(
        "This file has sizes and lifetimes only as totals, which the filters cannot divide.",
        renderClearFiltersButton(),
      ),
    ];
  if (![sizes, lifetimes].flat().some(Boolean)) return [renderEmptyResult(summary)];
  const unit = metric.endsWith("count") ? "count" : "bytes";
  const freed = unit === "count" ? "Blocks freed" : "Bytes freed";
  return [
    createElement(
      "div.histograms",
      sizes &&
        renderHistogram(sizes, metric, {
          title: `${METRIC_TITLES[metric]}, by size of block`,
          filter: "size",
          zeroLabel: "0 B",
          unit: "",
          format: formatSize,
          changes: freedRange ? {} : { metric: `live-${unit}` },
        }),
      lifetimes &&
        renderHistogram(lifetimes, metric, {
          title: `${freed}, by lifetime`,
          filter: "lifetime",
          zeroLabel: "Under a clock tick",
          unit: "ns",
          format: formatTime,
          changes: freedRange ? { freed: freedRange, metric: `allocated-${unit}` } : null,
        }),
    ),
  ];
}
