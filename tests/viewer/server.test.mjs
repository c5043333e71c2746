// Access control and error handling of the viewer's HTTP server.
import assert from "node:assert/strict";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { tempDirectory, runShell, startViewer } from "./harness.mjs";

let viewer, port, token;

function sendRequest(path, { host, method } = {}) {
  return new Promise((resolve, reject) => {
    const options = {
      host: "127.0.0.1",
      port,
      path,
      method,
      agent: false,
      headers: host && { host },
    };
    request(options, async (response) => {
      const body = Buffer.concat(await response.toArray()).toString();
      resolve({ status: response.statusCode, headers: response.headers, body });
    })
      .on("error", reject)
      .end();
  });
}

before(async () => {
  writeFileSync(join(tempDirectory, "a.folded"), "main;secret_name 100\n");
  writeFileSync(
    join(tempDirectory, "browser"),
    '#!/bin/sh\necho "$1" >part && mv part launched\n',
    { mode: 0o755 },
  );
  viewer = await startViewer(["a.folded"], { BROWSER: "./browser" });
  [, port, token] = /^http:\/\/127\.0\.0\.1:(\d+)\/([0-9a-f]{32})\/$/.exec(viewer.url);
});

after(async () => {
  await viewer.stop();
  rmSync(tempDirectory, { recursive: true });
});

test("the server listens on loopback only", () => {
  const hexPort = Number(port).toString(16).toUpperCase().padStart(4, "0");
  const listening = runShell("cat /proc/net/tcp*").match(
    new RegExp(`[0-9A-F]+(?=:${hexPort} \\S+ 0A)`, "g"),
  );
  assert.deepEqual(listening, ["0100007F"]);
});

test("each run has its own token, and nothing is served without it", async () => {
  const otherViewer = await startViewer(["--no-browser", "a.folded"]);
  await otherViewer.stop();
  assert.ok(!otherViewer.url.includes(token));
  const wrongToken = token.slice(0, -1) + (token.endsWith("0") ? "1" : "0");
  for (const prefix of ["", `/${wrongToken}`, `/${token.slice(0, -1)}`])
    for (const path of ["/", "/progress", "/answer?part=flame"])
      assert.equal((await sendRequest(prefix + path)).status, 403);
  assert.match((await sendRequest(`/${token}/answer?part=flame`)).body, /secret_name/);
});

test("a non-local Host header is rejected, and a forwarded port is accepted", async () => {
  for (const host of ["viewer.example", `127.0.0.1.example:${port}`, "localhost:80@example"])
    assert.equal((await sendRequest(`/${token}/`, { host })).status, 403);
  assert.equal((await sendRequest(`/${token}/`, { host: "localhost:9000" })).status, 200);
});

test("no file is served by its path", async () => {
  for (const path of ["a.folded", "../a.folded", "%2e%2e/a.folded", `${tempDirectory}/a.folded`])
    assert.equal((await sendRequest(`/${token}/${path}`)).status, 404);
  assert.equal((await sendRequest(`/${token}/answer?part=flame&input=a.folded`)).status, 400);
  assert.equal((await sendRequest(`/${token}/`, { method: "DELETE" })).status, 405);
});

test("an invalid request returns its error, and the server keeps running", async () => {
  const expectedErrors = {
    "part=nothing": /unknown part/,
    "part=flame&colour=red": /not a filter/,
    "part=flame&base=9": /invalid dataset index '9'/,
    "part=sites&by=moon": /moon/,
    "part=flame&size=%ff%1b": /\\x1b/,
  };
  for (const [query, pattern] of Object.entries(expectedErrors))
    assert.match(JSON.parse((await sendRequest(`/${token}/answer?${query}`)).body).error, pattern);
  for (const query of ["flame&zoom=zz..-1&invert=1", "callers", "bands", "histograms"])
    assert.equal((await sendRequest(`/${token}/answer?part=${query}`)).status, 200);
});

test("the browser's command line contains a single-use URL", async () => {
  while (!existsSync(join(tempDirectory, "launched"))) await setTimeout(10);
  const { pathname } = new URL(readFileSync(join(tempDirectory, "launched"), "utf8"));
  assert.ok(!pathname.includes(token));
  assert.equal((await sendRequest(pathname)).headers.location, viewer.url);
  assert.equal((await sendRequest(pathname)).status, 403);
});

test("a port in use, an invalid port and a missing input are rejected with the cause", () => {
  const matchError = (pattern) => (error) =>
    error.status === 2 && error.stdout === "" && pattern.test(error.stderr);
  assert.throws(
    () => runShell(`heaptap view --no-browser --port ${port} a.folded`),
    matchError(/already in use/),
  );
  assert.throws(
    () => runShell("heaptap view --no-browser --port 70000 a.folded"),
    matchError(/invalid port '70000'/),
  );
  assert.throws(
    () => runShell("heaptap view --no-browser --base gone.htap a.folded"),
    matchError(/gone\.htap/),
  );
});

test("SIGINT stops the server with status 0", async () => {
  assert.equal(await viewer.stop(), 0);
});
