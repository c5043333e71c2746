// The top of the page: the findings and the totals.
import { createElement, getElement, renderMessage, setChildren } from "./dom.js";
import { formatChange, formatError, formatPlural, formatSize, formatValue } from "./format.js";
import { showInspector } from "./inspector.js";
/** @import { Summary } from "./api.js" */

/** @typedef {Summary["findings"][number]} Finding */

/**
 * Renders the text of a finding, with the name of its site as a link to the inspector.
 * @param {Finding} finding
 * @param {boolean} isFunction
 */
function renderFinding({ text, site }, isFunction) {
  const offset = site ? text.indexOf(site.label) : -1;
  if (!site || offset < 0) return renderMessage(text);
  const selectSite = () => showInspector({ name: site.name, isFunction });
  // A <button> element would not wrap with the surrounding text.
  const keydown = (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && selectSite();
  return [
    text.slice(0, offset),
    createElement(
      "span.site",
      { role: "button", tabindex: 0, title: site.name, click: selectSite, keydown },
      site.label,
    ),
    text.slice(offset + site.label.length),
  ];
}

/**
 * @param {string} id
 * @param {string} title
 * @param {string} value
 * @param {string} margin
 * @param {string} detail
 */
function renderTile(id, title, value, margin = "", detail = "") {
  return createElement(
    "div.tile",
    { id: `total-${id}` },
    createElement("dt", title),
    createElement("dd", createElement("b", value), margin && createElement("small", margin)),
    createElement("dd.detail", detail),
  );
}

/** @param {Summary} summary */
function renderTiles({ diff, metric, tiles, total }) {
  if (diff) {
    const margin = diff.error ? `± ${formatValue(diff.error, metric)}` : "";
    return [
      renderTile("before", "Before", formatValue(diff.before, metric)),
      renderTile("after", "After", formatValue(diff.after, metric)),
      renderTile("change", "Change", formatChange(diff.after - diff.before, metric), "", margin),
    ];
  }
  return tiles.map(({ kind, title, hasCount }) => {
    const { bytes, count, error, countError } = total[kind];
    const blocks = `${formatPlural(count, "block")} ${formatError(countError, count)}`.trim();
    const margin = formatError(error, bytes);
    return renderTile(kind, title, formatSize(bytes), margin, hasCount ? blocks : "");
  });
}

/** @param {Summary} summary */
export function showHeadline(summary) {
  const warnings = summary.findings.filter(({ warning }) => warning);
  const [first, ...others] = summary.findings.filter(({ warning }) => !warning);
  const hasFunctions = summary.tabs.includes("functions");
  setChildren(getElement("metadata"), summary.metadata.join(" · "));
  setChildren(
    getElement("headline"),
    first && createElement("h1", ...renderFinding(first, hasFunctions)),
    createElement(
      "div.findings",
      ...others.map((finding) => createElement("p", ...renderFinding(finding, hasFunctions))),
    ),
    createElement("dl.tiles", ...renderTiles(summary)),
    ...warnings.map(({ text }) => createElement("p.notice.warning", ...renderMessage(text))),
    summary.limitation && createElement("p.notice.limitation", summary.limitation),
  );
}
