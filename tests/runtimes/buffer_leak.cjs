// Leaks 64 MiB of Buffers in cacheResponse, through a dependency, and 16 MiB in appendChunk.
"use strict";
const { copyBytes } = require("@example/byte.pool");

const leaked = [];
const source = Buffer.alloc(64 << 10);

function cacheResponse() {
  leaked.push(copyBytes(source));
}

function appendChunk() {
  leaked.push(Buffer.concat([source.subarray(0, 16 << 10)], 16 << 10));
}

function handleRequest() {
  cacheResponse();
  appendChunk();
}

for (let count = 0; count < 1024; count++) setImmediate(handleRequest);
setImmediate(() => process.exit());
