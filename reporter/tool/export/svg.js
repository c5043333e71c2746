// Zoom and search for the SVG flame graph. All geometry is read from the document.
(() => {
  const CHARACTER_PIXELS = 6.7;
  const TOLERANCE_PIXELS = 0.002;
  const status = /** @type {Element} */ (document.getElementById("search"));
  const frames = [...document.querySelectorAll("#frames g")].map((group) => {
    const box = group.children[1];
    const [x, y, width] = ["x", "y", "width"].map((name) => Number(box.getAttribute(name)));
    const title = group.children[0].textContent ?? "";
    return {
      group,
      box,
      x,
      y,
      width,
      title,
      name: title.slice(0, title.lastIndexOf(" (")),
      shortNames: group.getAttribute("data-labels") ?? "",
      label: group.children[2],
    };
  });
  const [root] = frames;
  if (!root) return;
  let matchIndex = -1;

  /** @param {typeof root} top */
  function zoomToFrame(top) {
    const scale = root.width / top.width;
    for (const frame of frames) {
      const [outer, inner] = frame.y < top.y ? [frame, top] : [top, frame];
      const visible =
        inner.x > outer.x - TOLERANCE_PIXELS &&
        inner.x + inner.width < outer.x + outer.width + TOLERANCE_PIXELS;
      frame.group.setAttribute("display", visible ? "inline" : "none");
      if (!visible) continue;
      const x = root.x + (frame === inner ? (frame.x - top.x) * scale : 0);
      const width = frame === inner ? frame.width * scale : root.width;
      frame.box.setAttribute("x", String(x));
      frame.box.setAttribute("width", String(width));
      frame.group.children[2]?.remove();
      const maxLength = Math.floor((width - 6) / CHARACTER_PIXELS);
      if (top === root && frame.label) frame.group.append(frame.label);
      if (top === root || maxLength < 3) continue;
      const label = document.createElementNS("http://www.w3.org/2000/svg", "text");
      label.setAttribute("x", String(x + 3));
      label.setAttribute("y", String(frame.y + 13));
      label.textContent =
        frame.title.length <= maxLength
          ? frame.title
          : frame.name.length <= maxLength
            ? frame.name
            : `${frame.name.slice(0, maxLength - 1)}…`;
      frame.group.append(label);
    }
  }

  /** @param {string} text */
  function highlightMatches(text) {
    let matchedWidth = 0;
    // Frames are in depth-first order, so descendants of a match start before `matchEnd`.
    let matchEnd = 0;
    for (const frame of frames) {
      const names = [frame.name, frame.shortNames].map((name) => name.toLowerCase());
      const match =
        !!text && frame !== root && names.some((name) => name.includes(text.toLowerCase()));
      frame.group.classList.toggle("match", match);
      if (!match || frame.x < matchEnd - TOLERANCE_PIXELS) continue;
      matchedWidth += frame.width;
      matchEnd = frame.x + frame.width;
    }
    const bound = document.querySelector("#frames.pruned") ? "At least " : "";
    const percent = (100 * matchedWidth) / root.width;
    status.textContent = text
      ? `${bound}${(bound ? Math.floor(percent * 10) / 10 : percent).toFixed(1)}% in matching frames`
      : "Click to zoom, / to search, n for the next match";
    matchIndex = -1;
  }

  function zoomToNextMatch() {
    const matches = frames.filter(({ group }) => group.classList.contains("match"));
    matches.sort((first, second) => second.width - first.width);
    if (!matches.length) return;
    const match = matches[++matchIndex % matches.length];
    zoomToFrame(match);
    match.group.scrollIntoView({ block: "nearest" });
  }

  const promptForSearch = () => highlightMatches(prompt("Search for") ?? "");
  for (const frame of frames) frame.group.addEventListener("click", () => zoomToFrame(frame));
  status.addEventListener("click", promptForSearch);
  addEventListener("keydown", (event) => {
    if (event.key === "/") {
      // Firefox would also open its Quick Find bar.
      event.preventDefault();
      promptForSearch();
    }
    if (event.key === "n") zoomToNextMatch();
    if (event.key !== "Escape") return;
    zoomToFrame(root);
    highlightMatches("");
  });
  highlightMatches("");
})();
