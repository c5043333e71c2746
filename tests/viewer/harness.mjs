// Starts `heaptap view` and a browser, for the viewer's tests and its benchmark.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { chromium } from "playwright-core";

export const root = resolve(import.meta.dirname, "../..");
export const build = resolve(root, process.env.BUILD ?? "build");
export const tempDirectory = mkdtempSync(join(tmpdir(), "heaptap-viewer-"));

const env = { ...process.env, PATH: `${build}:${process.env.PATH}` };

/** Runs a shell command in the temporary directory, and returns its stdout. */
export function runShell(command) {
  return execFileSync("sh", ["-c", command], {
    cwd: tempDirectory,
    env,
    encoding: "utf8",
    stdio: "pipe",
    maxBuffer: 1 << 28,
  });
}

const formatTracedCommand = (output, settings, command) =>
  `env ${settings} HEAPTAP_OUTPUT=${output} LD_PRELOAD='${build}/libheaptap.so' '${build}/programs/'${command}`;

/** Traces `command`, a program of tests/programs and its arguments, with variables `settings`. */
export function recordTrace(output, settings, command) {
  runShell(formatTracedCommand(output, settings, command));
}

/** Records an exact trace of `viewer_shop 20` whose timeline no stall has distorted. */
export function recordEvenTrace(output) {
  const command = formatTracedCommand(output, "HEAPTAP_RATE=1", "viewer_shop 20");
  runShell(`'${root}/tests/cli/record_evenly' ${output} cache_add ${command}`);
}

export function launchBrowser() {
  return chromium.launch({
    executablePath: runShell("command -v chromium").trim(),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ],
  });
}

/** Starts `heaptap view`. Returns its URL, and a function that stops it and returns its status. */
export async function startViewer(args, environment = {}) {
  const child = spawn("heaptap", ["view", ...args], {
    cwd: tempDirectory,
    env: { ...env, ...environment },
    stdio: ["ignore", "pipe", "ignore"],
  });
  const exited = once(child, "exit");
  const [firstOutput] = await Promise.race([once(child.stdout, "data"), exited]);
  if (!Buffer.isBuffer(firstOutput))
    throw new Error(`heaptap view exited with status ${firstOutput}`);
  const stop = async () => {
    child.kill("SIGINT");
    return (await exited)[0];
  };
  return { url: String(firstOutput).trim(), stop, sendSignal: (signal) => child.kill(signal) };
}

/** Waits until the page has rendered the state in its URL. */
export function waitUntilIdle(page) {
  return page.waitForSelector('main[aria-busy="false"]');
}
