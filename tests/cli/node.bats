#!/usr/bin/env bats
# JavaScript frames. OTHER_NODES may list more builds of Node.js, separated by spaces.
load common

STRESS_SCRIPT=$ROOT/tests/stress/javascript_stacks.py

@test "a leak of Buffers is attributed to the application's functions, past node_modules" {
    [[ ! -v WITHOUT_NODE ]] || skip "needs Node.js 26"
    mkdir -p node_modules/@example/byte.pool
    echo 'exports.copyBytes = (source) => Buffer.from(source);' >node_modules/@example/byte.pool/index.js
    cp "$ROOT/tests/runtimes/buffer_leak.cjs" server.cjs
    run_traced 64K t.htap node server.cjs
    heaptap report --json t.htap >report.json
    jq -r '.sites[:2][].stack[0] | "\(.function) \(.file):\(.line) \(.via)"' report.json >actual
    printf '%s\n' "cacheResponse $PWD/server.cjs:9 @example/byte.pool" "appendChunk $PWD/server.cjs:13 buffer" |
        diff - actual

    HEAPTAP_RUNTIMES=none run_traced 64K none.htap node server.cjs
    run -0 heaptap export --format folded none.htap
    [[ $output == *uv_run* && $output != *cacheResponse* ]]
}

@test "JavaScript stacks equal Error.stack under collection, deoptimization and worker threads" {
    [[ ! -v WITHOUT_NODE ]] || skip "needs Node.js 26"
    BUILD=$BUILD "$STRESS_SCRIPT" 2 --max-samples 3000 --min-samples 300
}

@test "JavaScript stacks equal Error.stack in OTHER_NODES" {
    [[ ! -v WITHOUT_NODE ]] || skip "needs Node.js 26"
    [[ -n ${OTHER_NODES:-} ]] || skip "OTHER_NODES is not set"
    local node
    for node in $OTHER_NODES; do
        BUILD=$BUILD "$STRESS_SCRIPT" 5 --node "$node"
    done
}

@test "builtins, C++ callbacks and WebAssembly are frames, and a collection has no function names" {
    [[ ! -v WITHOUT_NODE ]] || skip "needs Node.js 26"
    cat >main.mjs <<'END'
// (module (import "m" "f" (func)) (func (export "run") call 0))
const bytes = Buffer.from("0061736d01000000010401600000020701016d01660000030201000707010372756e00010a0601040010000b", "hex");
function createBuffer() { globalThis.kept = new ArrayBuffer(700_001); }
function decodeText() { Buffer.alloc(2_000_003).toString("latin1", 2); }
function collectGarbage() { gc(); }
const { exports } = new WebAssembly.Instance(new WebAssembly.Module(bytes), { m: { f: createBuffer } });
[1].forEach(function callWasm() { exports.run(); });
decodeText();
collectGarbage();
END
    run_traced 4K t.htap node --expose-gc main.mjs
    export_stacks() { heaptap export --format folded --metric allocated-bytes "$@" t.htap; }
    run -0 export_stacks --frames script --size 700001..700001
    [[ $output == *';forEach;callWasm'*';(WebAssembly);createBuffer'*';ArrayBuffer 700001' ]]
    run -0 export_stacks --frames script --size 2000001..2000001
    [[ $output == *';decodeText;toString;'*'latin1Slice 2000001' ]]
    run -0 export_stacks --require GCExtension::GC --require PerformGarbageCollection
    [[ $output == *node::Start*';[unnamed];'*';(garbage collector);'* && $output != *collectGarbage* ]]
}

@test "an unknown V8 gets no JavaScript frames, and the reason" {
    cc -rdynamic -o unknown -x c - <<'END'
#include <stdlib.h>
int v8dbg_SmiTag;
const char *_ZN2v82V810GetVersionEv(void) { return "99.1.2"; }
void *volatile block;
int main(void) { block = malloc(1234); }
END
    run_traced 1 t.htap ./unknown
    run -0 heaptap report t.htap
    [[ $output == *"does not know the structures of its V8"* ]]
}
