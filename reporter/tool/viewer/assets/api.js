// Data access: requests go to `heaptap view`, or to the responses embedded by the HTML export. The
// types below describe the JSON that ../responses/*.c produce.
import { getElement } from "./dom.js";
import { getQueryEntries } from "./state.js";

/** @typedef {{bytes: number, count: number, error: number, countError: number}} Estimate */
/** @typedef {{peak: Estimate, live: Estimate, allocated: Estimate, shortLived: Estimate, resident: Estimate, pinned: Estimate, spanTime: number}} Stats */
/** @typedef {"peak" | "live" | "allocated" | "shortLived" | "resident" | "pinned"} EstimateKind */
/** @typedef {{name: string, label: string, shortName?: string}} Named */
/** @typedef {Record<number, string | string[]>} Names By id: a string, or [label, name, shortName]. */
/** @typedef {{name: string, argument: string, help: string}} QueryOption */
/**
 * @typedef {object} Session
 * @property {string[]} inputs Dataset titles. The `input` and `base` parameters are indices into it.
 * @property {QueryOption[]} options
 * @property {[string, string][]} initial
 */
/**
 * @typedef {object} Change
 * @property {number} before
 * @property {number} after
 * @property {number} error Of the difference.
 * @property {boolean} significant
 */
/**
 * @typedef {object} Timeline
 * @property {number[]} times
 * @property {number[]} liveBytes After filtering.
 * @property {number[] | null} unfiltered Null if there is no filter.
 * @property {number[]} resident
 * @property {{parts: {label: string, values: number[]}[], isNotable: boolean} | null} residentParts
 *     The parts add up to `resident`. `isNotable`: much of it is not the live heap.
 * @property {Named[]} sites The top sites, each drawn as one band of the stacked chart.
 * @property {boolean} unfreedOnly The bands contain only the blocks that are live at the end.
 * @property {boolean} hasSeries Earlier snapshots add the freed blocks, and answer --live-at.
 * @property {number | null} peakTime Null for several live-mode traces, which have no common
 *     event order. `liveBytes` is then the sum of their timelines.
 * @property {[number, number] | null} range The allocation times that the filters select.
 * @property {number | null} liveAt The time at which the selected blocks are live.
 * @property {{time: number, text: string}[]} annotations
 */
/**
 * @typedef {object} Summary
 * @property {string} metric
 * @property {string[]} metrics Those that the inputs support.
 * @property {string[]} groupings Those that the inputs support, the default first.
 * @property {string[]} tabs Likewise.
 * @property {string[]} filters The query options that the inputs support.
 * @property {{kind: EstimateKind, title: string, hasCount: boolean}[]} tiles
 * @property {{kind: EstimateKind, title: string, unit: "bytes" | "count", isDefault?: boolean}[]} columns
 * @property {{reason: string, metric: string | null} | null} empty If `metricTotal` is 0: why, and
 *     a metric whose total is not.
 * @property {string | null} limitation What the filters could not be applied to.
 * @property {boolean} [isPreview] The peak and the timeline are approximate; `exact` avoids that.
 * @property {string[]} metadata
 * @property {{warning?: boolean, text: string, site?: Named | null}[]} findings
 * @property {Stats} total
 * @property {number} metricTotal
 * @property {Timeline | null} timeline
 * @property {Change | null} diff
 * @property {Record<string, [string, string][]>} choices [value, label] pairs, by filter.
 * @property {string} command
 * @property {string} viewCommand
 */
/** @typedef {number[][]} Bands Live bytes, indexed by top site and then by time step. */

const MAX_CACHED_RESPONSES = 24;
const PROGRESS_POLL_MS = 400;
const PROGRESS_TIMEOUT_MS = 2000;

const embeddedElement = document.getElementById("responses");
/** True if `heaptap view` serves the page, so that filters can be changed. */
export const isServed = !embeddedElement;

/** @type {Promise<{names: Names, responses: Record<string, string>}> | undefined} */
let embeddedData;
/** @type {Map<string, any>} */
const responseCache = new Map();
/** Whether the last summary was a preview. Otherwise the other parts must be exact too. */
let isSummaryPreview = false;

/** @param {string} base64 */
function decodeEmbeddedData(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

/** @param {URLSearchParams} parameters */
async function readEmbeddedResponse(parameters) {
  const { names, responses } = await (embeddedData ??= decodeEmbeddedData(
    embeddedElement?.textContent ?? "",
  ));
  const metric = parameters.get("metric") ?? embeddedElement?.dataset.metric;
  const variant = parameters.get("invert") ?? parameters.get("by") ?? "";
  const part = parameters.get("part");
  const text = responses[`${part} ${metric} ${variant}`] ?? responses[`${part}  `];
  if (!text) throw new Error("This file does not contain that view; use `heaptap view`");
  const response = JSON.parse(text);
  if (response.error) throw new Error(response.error);
  return { ...response, names };
}

/**
 * Shows the server's progress, or that it does not respond, until `finished` is aborted.
 * @param {AbortSignal} finished
 */
async function pollProgress(finished) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, PROGRESS_POLL_MS));
    if (finished.aborted) return;
    getElement("main").classList.add("slow");
    const { progress } = await fetch("progress", {
      signal: AbortSignal.timeout(PROGRESS_TIMEOUT_MS),
    })
      .then((response) => response.json())
      .catch(() => ({}));
    if (finished.aborted) return;
    getElement("stalled").hidden = progress !== undefined;
    if (progress === undefined) continue;
    getElement("progress").textContent =
      progress < 1 ? `Reading… ${Math.floor(progress * 100)}%` : "Merging…";
    getElement("progress-bar").style.width = `${progress * 100}%`;
  }
}

/** @type {(parameters: URLSearchParams, signal?: AbortSignal) => Promise<any>} */
async function fetchResponse(parameters, signal) {
  const url = `answer?${parameters}`;
  if (responseCache.has(url)) return responseCache.get(url);
  const polling = new AbortController();
  pollProgress(polling.signal);
  const body = await fetch(url, { signal })
    .then((response) => response.json())
    .catch(() => ({ error: "`heaptap view` does not respond. Restart it and open its new URL" }));
  polling.abort();
  getElement("stalled").hidden = true;
  if (signal?.aborted) return null;
  if (body.error) throw new Error(body.error);
  if (body.isInterrupted) return fetchResponse(parameters, signal);
  // The purpose of a summary in the background is its effect on the server's cache.
  if (body.isPreview || (signal && parameters.get("part") === "summary")) return body;
  responseCache.set(url, body);
  if (responseCache.size > MAX_CACHED_RESPONSES) responseCache.delete([...responseCache.keys()][0]);
  return body;
}

/**
 * Requests one part of the page for the current inputs, metric and filters.
 * @param {string} part
 * @param {Record<string, string>} extraParameters They override the state. Empty values are omitted.
 * @param {AbortSignal} [signal] Makes it a background request, which other requests do not wait for.
 *     Its result is null if it is aborted.
 * @returns {Promise<any>}
 */
export async function requestPart(part, extraParameters = {}, signal = undefined) {
  const queryEntries = part === "session" ? [] : getQueryEntries();
  const parameters = new URLSearchParams([["part", part], ...queryEntries]);
  for (const [key, value] of Object.entries(extraParameters)) if (value) parameters.set(key, value);
  if (!isServed) return readEmbeddedResponse(parameters);
  if (signal) parameters.set("background", "1");
  if (part !== "summary" && !isSummaryPreview) parameters.set("exact", "1");
  const response = await fetchResponse(parameters, signal);
  if (part === "summary" && !signal) isSummaryPreview = !!response.isPreview;
  return response;
}

/** @type {(names: Names, id: number) => Named} */
export function resolveName(names, id) {
  const entry = names[id] ?? "";
  return typeof entry === "string"
    ? { label: entry, name: entry }
    : { label: entry[0], name: entry[1], shortName: entry[2] };
}

/**
 * Searches data that is already loaded, ignoring case. "=NAME" matches only a complete text.
 * @type {(search: string, ...texts: string[]) => boolean}
 */
export function matchesSearch(search, ...texts) {
  const pattern = search.toLowerCase();
  const candidates = texts.map((text) => text.toLowerCase());
  return pattern.startsWith("=")
    ? candidates.includes(pattern.slice(1))
    : candidates.some((text) => text.includes(pattern));
}

/** @typedef {Named & {source: string}} Call */
/** @typedef {Call & {stack: Call[], selector?: [string, string]}} Row `stack` is innermost first. */
/**
 * @typedef {object} Table
 * @property {any[]} rows Those that match the search.
 * @property {number} loadedCount The number of rows that were sent.
 * @property {number} count Includes the rows that were not sent.
 * @property {number} limit This many of the largest rows of each column were sent.
 */

/**
 * Requests a table, and resolves the string ids in its rows.
 * @type {(part: string, parameters: Record<string, string>) => Promise<Table>}
 */
export async function requestTable(part, parameters) {
  const { rows, count, limit, names } = await requestPart(part, parameters);
  const resolveRow = (/** @type {{id: number, calls?: number[][]}} */ row) => {
    const stack = (row.calls ?? []).map(([name, source]) => ({
      ...resolveName(names, name),
      source: resolveName(names, source).name,
    }));
    return { ...row, ...resolveName(names, row.id), stack, source: stack[0]?.source ?? "" };
  };
  // A server has already applied the search.
  const isMatch = (/** @type {Row} */ row) =>
    isServed ||
    (part === "paths" ? row.stack : [row]).some(({ name, label, shortName = "" }) =>
      matchesSearch(parameters.search, name, label, shortName),
    );
  return { rows: rows.map(resolveRow).filter(isMatch), loadedCount: rows.length, count, limit };
}
