// DOM helpers. Strings become only text nodes or attribute values, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => void)>} Attributes */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/**
 * @template {Element} T
 * @param {T} target
 * @param {Attributes} attributes Functions become listeners; false and undefined are omitted.
 * @param {Child[]} children
 */
function populateElement(target, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") target.addEventListener(name, value);
    else if (value !== undefined && value !== false) target.setAttribute(name, String(value));
  }
  for (const child of children) if (child) target.append(child);
  return target;
}

/**
 * @param {string} selector A tag name, then any classes: "p.notice.warning".
 * @param {(Attributes | Child)[]} contents The attributes, if there are any, then the children.
 */
export function createElement(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = /** @type {Attributes} */ (
    contents[0]?.constructor === Object ? contents.shift() : {}
  );
  return populateElement(element, attributes, /** @type {Child[]} */ (contents));
}

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export function createShape(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);
}

/**
 * Replaces the children, and restores the focus to the element with the same `data-key`.
 * @param {Element} target
 * @param {Child[]} children
 */
export function setChildren(target, ...children) {
  const active = document.activeElement;
  const key = target.contains(active) && active?.getAttribute("data-key");
  target.replaceChildren();
  populateElement(target, {}, children);
  const replacement = key && target.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (replacement instanceof HTMLElement || replacement instanceof SVGElement)
    replacement.focus({ preventScroll: true });
}

/** @param {string} id */
export function getElement(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {(text: string, click: () => void, attributes?: Attributes) => HTMLElement} */
export function createButton(text, click, attributes = {}) {
  return createElement("button", { type: "button", "data-key": text, click, ...attributes }, text);
}

/**
 * @param {[string, string][]} choices Pairs of value and label.
 * @param {string} selectedValue
 */
export function createOptions(choices, selectedValue) {
  return choices.map(([value, label]) =>
    createElement("option", { value, selected: value === selectedValue }, label),
  );
}

/** @param {string} text */
export function createNote(text) {
  return createElement("p.note", text);
}

/** @param {Child[][]} frames The contents of each item, innermost frame first. */
export function createStackList(frames) {
  const items = frames.map((children) => createElement("li", ...children));
  return items.length ? createElement("ol.calls", ...items) : null;
}

/**
 * Renders the commands that a message quotes in backticks as code.
 * @param {string} text
 */
export function renderMessage(text) {
  return text
    .split(/`(heaptap [^`]*)`/)
    .map((part, index) => (index % 2 ? createElement("code", part) : part));
}

/** @type {(heading: string, ...children: Child[]) => HTMLElement} */
export function createEmptyState(heading, ...children) {
  const title = createElement("h3", ...renderMessage(heading));
  return createElement("div.empty", title, createElement("p", ...children));
}

/** @type {(pointer: {clientX: number, clientY: number}, ...children: Child[]) => void} */
export function showTooltip(pointer, ...children) {
  const tooltip = getElement("tooltip");
  setChildren(tooltip, ...children);
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const left = Math.min(pointer.clientX + 14, document.documentElement.clientWidth - width - 8);
  const below = pointer.clientY + 18;
  const top = below + height > innerHeight - 8 ? pointer.clientY - height - 10 : below;
  tooltip.style.translate = `${Math.max(8, left)}px ${Math.max(8, top)}px`;
}

export function hideTooltip() {
  getElement("tooltip").hidden = true;
}

/** Resolved while no button is pressed. */
let pointerRelease = Promise.resolve();

/** A click is lost if its target moves or is replaced between the press and the release. */
export function waitForPointerRelease() {
  return pointerRelease;
}

/** @param {PointerEvent} press */
export function trackPointerPress(press) {
  // An open <select> or a context menu receives the release instead of the page.
  if (press.button !== 0 || /** @type {Element} */ (press.target).closest("select")) return;
  const listeners = new AbortController();
  pointerRelease = new Promise((resolve) => {
    const release = () => {
      listeners.abort();
      // The click event follows the release.
      setTimeout(resolve);
    };
    for (const type of ["pointerup", "pointercancel", "contextmenu", "blur"])
      addEventListener(type, release, { signal: listeners.signal });
  });
}
