// A smoke test of the page, the HTML export and the SVG in Firefox. Playwright drives only its own
// build of Firefox, so this uses WebDriver BiDi directly.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { recordEvenTrace, runShell, startViewer, tempDirectory } from "./harness.mjs";

const TIMEOUT_MS = 60000;
/** No background networking. The pages need no name resolution, so it is disabled as well. */
const PREFERENCES = {
  "network.dns.disabled": true,
  "network.trr.mode": 5,
  "network.captive-portal-service.enabled": false,
  "network.connectivity-service.enabled": false,
  "app.normandy.enabled": false,
  "app.update.enabled": false,
  "browser.newtabpage.enabled": false,
  "browser.region.network.url": "",
  "browser.safebrowsing.malware.enabled": false,
  "browser.safebrowsing.phishing.enabled": false,
  "datareporting.policy.dataSubmissionEnabled": false,
  "dom.push.connection.enabled": false,
  "extensions.update.enabled": false,
  "media.gmp-manager.updateEnabled": false,
  "toolkit.telemetry.enabled": false,
};

let firefox, exited, socket, context;
let nextId = 0;
const pendingCommands = new Map();
const scriptErrors = [];

async function sendCommand(method, params) {
  const { promise, resolve } = Promise.withResolvers();
  pendingCommands.set(++nextId, resolve);
  socket.send(JSON.stringify({ id: nextId, method, params }));
  const response = await promise;
  assert.equal(response.type, "success", `${method}: ${response.message}`);
  return response.result;
}

function handleMessage({ data }) {
  const message = JSON.parse(data);
  pendingCommands.get(message.id)?.(message);
  if (message.method === "log.entryAdded" && message.params.level === "error")
    scriptErrors.push(message.params.text);
  if (message.method === "browsingContext.userPromptOpened")
    sendCommand("browsingContext.handleUserPrompt", { context, accept: true, userText: "cache" });
}

async function startFirefox() {
  const profile = join(tempDirectory, "firefox");
  mkdirSync(profile);
  const lines = Object.entries(PREFERENCES).map(
    ([name, value]) => `user_pref("${name}", ${JSON.stringify(value)});\n`,
  );
  writeFileSync(join(profile, "user.js"), lines.join(""));
  const options = ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"];
  firefox = spawn("firefox-esr", [...options, "about:blank"], {
    env: { ...process.env, HOME: tempDirectory },
    stdio: ["ignore", "ignore", "pipe"],
  });
  exited = once(firefox, "exit");
  for await (const line of createInterface(firefox.stderr)) {
    const [url] = /ws:\/\/127\.0\.0\.1:\d+/.exec(line) ?? [];
    if (!url) continue;
    firefox.stderr.resume();
    return url;
  }
  throw new Error(`firefox-esr exited with status ${(await exited)[0]}`);
}

before(async () => {
  recordEvenTrace("shop.htap");
  socket = new WebSocket(`${await startFirefox()}/session`);
  socket.addEventListener("message", handleMessage);
  await once(socket, "open");
  const alwaysMatch = { unhandledPromptBehavior: { default: "ignore" } };
  await sendCommand("session.new", { capabilities: { alwaysMatch } });
  const events = ["log.entryAdded", "browsingContext.userPromptOpened"];
  await sendCommand("session.subscribe", { events });
  ({ context } = await sendCommand("browsingContext.create", { type: "tab" }));
});

after(async () => {
  socket?.close();
  firefox?.kill();
  await exited;
  rmSync(tempDirectory, { recursive: true, maxRetries: 5 });
});

async function evaluateExpression(expression) {
  const parameters = { expression, target: { context }, awaitPromise: false };
  return (await sendCommand("script.evaluate", parameters)).result;
}

/** Waits until the page is idle, and the text of the first match of `selector` matches `pattern`. */
async function expectText(selector, pattern) {
  const element = `document.querySelector(${JSON.stringify(selector)})`;
  const expression = `!document.querySelector('[aria-busy="true"]') && ${element}?.textContent || ""`;
  let text = "";
  for (const deadline = Date.now() + TIMEOUT_MS; !pattern.test(text) && Date.now() < deadline;) {
    await setTimeout(20);
    text = (await evaluateExpression(expression)).value;
  }
  assert.match(text, pattern);
  assert.deepEqual(scriptErrors, []);
}

function performActions(type, actions) {
  return sendCommand("input.performActions", { context, actions: [{ type, id: type, actions }] });
}

function typeText(text) {
  const listEvents = (value) => ["keyDown", "keyUp"].map((type) => ({ type, value }));
  return performActions("key", [...text].flatMap(listEvents));
}

/** Clicks the first match of `selector` whose text starts with `text`. */
async function clickElement(selector, text) {
  const { sharedId } = await evaluateExpression(
    `[...document.querySelectorAll(${JSON.stringify(selector)})].find((element) => element.textContent.startsWith("${text}"))`,
  );
  await evaluateExpression("scrollTo(0, 0)");
  await performActions("pointer", [
    { type: "pointerMove", x: 0, y: 0, origin: { type: "element", element: { sharedId } } },
    { type: "pointerDown", button: 0 },
    { type: "pointerUp", button: 0 },
  ]);
}

async function openUrl(url) {
  const viewport = { width: 1280, height: 900 };
  await sendCommand("browsingContext.setViewport", { context, viewport });
  await sendCommand("browsingContext.navigate", { context, url, wait: "complete" });
}

function openExport(output) {
  runShell(`heaptap export --metric peak-bytes -o ${output} shop.htap`);
  return openUrl(pathToFileURL(join(tempDirectory, output)).href);
}

async function expectWorkingPage() {
  await expectText("h1", /Peak.*load_index/);
  await expectText("#timeline .legend", /^load_indexcache_add/);
  await clickElement(".frame", "load_index");
  await expectText(".controls", /Reset zoom/);
  await clickElement("#tabs button", "Sites");
  await expectText("tbody tr", /^load_index.*4\.0 MiB/);
  await typeText("/cache");
  await expectText("tbody tr", /^cache_add/);
}

test("the served page works in Firefox", async () => {
  const viewer = await startViewer(["--no-browser", "shop.htap"]);
  try {
    await openUrl(viewer.url);
    await expectWorkingPage();
    await clickElement("tbody tr", "cache_add");
    await clickElement("#inspector button", "Require");
    await expectText("#total-allocated .detail", /^800 blocks/);
    await evaluateExpression("history.back()");
    await expectText("#total-allocated .detail", /^2,\d{3} blocks/);
  } finally {
    await viewer.stop();
  }
});

test("the HTML export works in Firefox", async () => {
  await openExport("shop.html");
  await expectWorkingPage();
});

test("the SVG zooms and searches in Firefox", async () => {
  await openExport("shop.svg");
  await expectText("#search", /Click to zoom/);
  await clickElement("#frames g", "serve_request");
  await expectText('#frames g[display="none"]', /^\w/);
  await typeText("/");
  await expectText("#search", /^(At least )?\d\.\d% in matching frames/);
});
