// DevTools' own loader and VS Code's parser read the output of `export` and `assemble`.
import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { createReadStream, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { parse } from 'heap-snapshot-toolkit';

const { decode_bytes: decodeAsVsCode } = createRequire(import.meta.url)('@vscode/v8-heap-parser');
const root = join(import.meta.dirname, '../..');
const build = process.env.BUILD ?? join(root, 'build');
const heaptap = join(build, 'heaptap');
const outputDirectory = mkdtempSync(join(tmpdir(), 'heaptap-'));
process.on('exit', () => rmSync(outputDirectory, { recursive: true }));

let fileCount = 0;
const makeOutputPath = (suffix) => join(outputDirectory, `${fileCount++}.${suffix}`);

function recordTrace(rate, program, ...args) {
  const output = makeOutputPath('htap');
  const env = {
    HEAPTAP_GRAPH: '1',
    HEAPTAP_RATE: rate,
    HEAPTAP_OUTPUT: output,
    LD_PRELOAD: join(build, 'libheaptap.so'),
    PYTHONMALLOC: 'malloc',
  };
  execFileSync(program.startsWith('/') ? program : join(build, 'programs', program), args, { env });
  return output;
}

function runJsonCommand(...args) {
  return JSON.parse(spawnSync(heaptap, [...args, '--json', '--top', 'all'], { maxBuffer: 1 << 28 }).stdout);
}

function writeSnapshot(command, ...args) {
  const output = makeOutputPath('heapsnapshot');
  execFileSync(heaptap, [command, '-o', output, ...args], { stdio: 'pipe' });
  return output;
}

const loadAsDevTools = (file) => parse(createReadStream(file, 'utf-8'));

function getRetainedSizesByRoot(snapshot) {
  const sizes = new Map();
  for (const edges = snapshot.rootNode().edges(); edges.hasNext(); edges.next()) {
    const node = edges.edge.node();
    sizes.set(node.name(), (sizes.get(node.name()) ?? 0) + node.retainedSize());
  }
  return sizes;
}

for (const run of [
  ['1', 'graph_shapes', 'lists'],
  ['64K', 'graph_shapes', 'threads'],
  ['64K', 'graph_shapes', 'huge'],
  ['4K', 'graph_containers'],
  ['64K', '/usr/bin/python3', '-c', 'import json, os; os._exit(0)'],
]) {
  test(`retained sizes equal DevTools' for ${run.slice(1, 3).join(' ')}`, async () => {
    const input = recordTrace(...run);
    const [holders, leaks] = [runJsonCommand('holders', input), runJsonCommand('leaks', input)];
    const file = writeSnapshot('export', input);
    const snapshot = await loadAsDevTools(file);
    assert.equal(snapshot.totalSize, holders.bytes + leaks.bytes);

    const expected = new Map([['(lost: no root reaches these)', leaks.bytes]]);
    for (const { name, retained_bytes: bytes } of holders.holders.filter((holder) => !holder.shared)) {
      expected.set(name, (expected.get(name) ?? 0) + bytes);
    }
    const getNonzeroEntries = (sizes) => [...sizes].filter(([, bytes]) => bytes > 0).sort();
    assert.deepEqual(getNonzeroEntries(getRetainedSizesByRoot(snapshot)), getNonzeroEntries(expected));

    const groups = decodeAsVsCode(readFileSync(file)).get_class_groups(0, 1e6, false);
    assert.equal(groups.reduce((sum, group) => sum + Number(group.self_size), 0), snapshot.totalSize);
  });
}

test('blocks are named by site, and --stacks adds allocation stacks', async () => {
  const snapshot = await loadAsDevTools(writeSnapshot('export', '--stacks', recordTrace('1', 'graph_shapes', 'lists')));
  const named = Object.values(snapshot.aggregatesWithFilter({})).find(({ name }) => name.startsWith('log_event ('));
  assert.deepEqual([named.count, named.self], [2000, 2000 * 4096]);
  const top = snapshot.allocationTracesTops().find(({ name }) => name === 'log_event');
  assert.deepEqual([top.count, top.size, top.liveCount], [2000, 2000 * 4096, 2000]);
  const stack = snapshot.allocationStack(named.idxs[0]).map((frame) => frame.functionName);
  assert.deepEqual(stack.slice(0, 3), ['log_event', 'create_lists', 'main']);
});

test('both parsers load an assembled file with invalid UTF-8 and escapes', async () => {
  const file = writeSnapshot('assemble', join(root, 'tests/fixtures/julia/bytes'));
  assert.equal((await loadAsDevTools(file)).nodeCount, 3001);
  assert.ok(decodeAsVsCode(readFileSync(file)).get_class_groups(0, 10, false).length > 0);
});
