// Usage: node --allow-natives-syntax --expose-gc javascript_workload.cjs SECONDS MAX_SAMPLES PREFIX
//   [MIN_SAMPLES]
// Allocates blocks of distinct sizes on three threads, while scripts are compiled, optimized,
// deoptimized and collected. Appends each size and V8's own stack to the file PREFIX.THREAD_ID.
"use strict";
const fs = require("node:fs");
const vm = require("node:vm");
const { Worker, isMainThread, threadId, workerData } = require("node:worker_threads");

const FIRST_SIZE = 100_001;
const STEP_COUNT = 6;
const WORKER_LIFETIME_MS = 2000;
const settings = workerData ?? {
  startTime: Date.now(),
  durationMs: process.argv[2] * 1000,
  maxSamples: Number(process.argv[3]),
  prefix: process.argv[4],
  minSamples: Number(process.argv[5] ?? 0),
  counters: new Int32Array(new SharedArrayBuffer(8)),
};
const [SAMPLE_COUNTER, SCRIPT_COUNTER] = [0, 1];

const callRuntime = (name) => vm.runInThisContext(`(target) => %${name}(target)`);
const prepareForOptimization = callRuntime("PrepareFunctionForOptimization");
const deoptimize = callRuntime("DeoptimizeFunction");
const tierChanges = [
  () => {},
  callRuntime("CompileBaseline"),
  callRuntime("OptimizeMaglevOnNextCall"),
  callRuntime("OptimizeFunctionOnNextCall"),
];
const chooseIndex = (count) => Math.floor(Math.random() * count);
const chooseItem = (items) => items[chooseIndex(items.length)];

Error.stackTraceLimit = Infinity;
Error.prepareStackTrace = (error, callSites) => callSites;
let records = [];

function formatCallSite(site) {
  const line = site.getLineNumber();
  const name = site.getFunctionName();
  if (line === null) return `${name} 0 `;
  const isAnonymous = !name || (site.isEval() && name === "eval");
  return `${isAnonymous ? "(anonymous)" : name} ${line} ${site.getScriptNameOrSourceURL() || "<anonymous>"}`;
}

function takeSample() {
  const { counters, maxSamples, startTime, durationMs } = settings;
  if (counters[SAMPLE_COUNTER] > (maxSamples * (Date.now() - startTime)) / durationMs) return 0;
  const size = FIRST_SIZE + 2 * Atomics.add(counters, SAMPLE_COUNTER, 1); // V8's own are even
  const [, error] = [size % 16 === 1 ? new ArrayBuffer(size) : Buffer.allocUnsafeSlow(size), new Error()];
  const sites = error.stack.filter((site) => !site.isAsync());
  records.push([size, ...sites.map(formatCallSite)].join(";") + "\n");
  return 1;
}

const listVariables = (count) => Array.from({ length: count }, (_, index) => `v${index}`);
// Each returns the body of a function that calls `next`.
const BODIES = [
  ...Array(6).fill((next) => `const result =\n${next}(value);\nreturn result + 1;`),
  (next) => `return [value].map(${next})[0];`,
  (next) => `return [value].map((item) =>\n${next}(item))[0];`,
  (next) => `return new (class Holder { constructor() {\nthis.result = ${next}(value); } })().result;`,
  (next) => `return { get result() {\nreturn ${next}(value); } }.result;`,
  (next) => `function* generate() {\nyield ${next}(value); }\nreturn generate().next().value;`,
  (next) => `return JSON.parse("1", () =>\n${next}(value));`,
  (next) => `return +"a".replace(/a/, () =>\n${next}(value));`,
  (next) => `const holder = {};\nholder.inferred = function () {\nreturn ${next}(value); };\nreturn holder.inferred();`,
  (next) => `const key = "[computed]";\nreturn { [key]() {\nreturn ${next}(value); } }[key]();`,
  (next) => `return eval("\\n${next}(value)");`,
  (next) => `try { throw value; } catch (thrown) {\nreturn ${next}.bind(null)(thrown); }`,
  // Wide operands, and a scope whose variables are in a hash table.
  (next) => `let ${listVariables(300).map((name) => `${name} = value`)};\nv299 += v298;\nreturn ${next}(v297);`,
  (next) => `let ${listVariables(80)};\nglobalThis.closure = () => [${listVariables(80)}];\nreturn ${next}(value);`,
];

// Node.js makes a string of this length external.
const externalText = Buffer.alloc(2 << 20, "/external/file/").toString("latin1");
const FILE_NAMES = [
  (id) => `/a/concatenated/path/${id}` + `/to/the/script${id}.js`,
  (id) => `/a/sliced/path/to/script${id}.js, and a suffix`.slice(0, -14),
  (id) => `/двухбайтовый/путь/𠀀/${id}` + "/café/script.js",
  (id) => externalText.slice(15 * id, 15 * id + 20 + (id % 20)),
  (id) => Object.keys({ [(globalThis.thin = `/an/internalized/${id}` + "/script.js")]: 0 }) && globalThis.thin,
];

// Function `step_ID_N` calls `step_ID_N+1`, which javascript_stacks.py checks in all stacks.
function compileSteps() {
  const id = Atomics.add(settings.counters, SCRIPT_COUNTER, 1) % 200;
  const names = Array.from({ length: STEP_COUNT }, (_, index) => `${id % 7 ? "" : "函数"}step_${id}_${index}`);
  const functions = names.map((name, index) =>
    `function ${name}(value) {\n${chooseItem(BODIES)(names[index + 1] ?? "finish")}\n}`);
  const padding = "// comment\n".repeat(chooseItem([0, 1, 2000]));
  const source = `${padding}(finish) => {\n${functions.join("\n")}\nreturn [${names}]; }`
    .replaceAll("\n", chooseItem(["\n", "\n", "\r\n", "\r", "\u2028"]));
  const options = { filename: FILE_NAMES[id % FILE_NAMES.length](id), lineOffset: id % 3 };
  const suffix = id % 11 ? "" : `\n//# sourceURL=mapped${id}.js`;
  return vm.runInThisContext(source + suffix, options)(finishSteps);
}

let steps = [];
let isSampling = false;
let survivors = [];

function finishSteps(value) {
  survivors[chooseIndex(20_000)] = new Array(200).fill(value);
  if (!isSampling) return 0;
  if (chooseIndex(50) === 0) deoptimize(chooseItem(steps));
  if (chooseIndex(100) === 0) globalThis.gc({ type: chooseIndex(20) ? "minor" : "major" });
  return takeSample() + takeSample();
}

function runScript() {
  steps = compileSteps();
  isSampling = false;
  steps.forEach(prepareForOptimization);
  for (let count = 0; count < 20; count++) steps[0](count);
  for (const step of steps) chooseItem(tierChanges)(step);
  isSampling = true;
  // The last values have new types, which deoptimizes code eagerly.
  for (let count = 0; count < 30; count++) steps[0](count < 26 ? count : chooseItem([0.5, "text"]));
  if (chooseIndex(200) === 0) survivors = [];
}

async function runUntil(endTime) {
  while (Date.now() < endTime || Atomics.load(settings.counters, SAMPLE_COUNTER) < settings.minSamples) {
    runScript();
    await new Promise((resolve) => setImmediate(() => resolve(runScript())));
    fs.appendFileSync(`${settings.prefix}.${threadId}`, records.join(""));
    records = [];
  }
}

const endTime = settings.startTime + settings.durationMs;

function startWorker() {
  if (Date.now() < endTime) new Worker(__filename, { workerData: settings }).on("exit", startWorker);
}

for (let count = 0; isMainThread && count < 2; count++) startWorker();
runUntil(isMainThread ? endTime : Math.min(endTime, Date.now() + WORKER_LIFETIME_MS));
