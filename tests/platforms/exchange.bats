#!/usr/bin/env bats
# Traces of one architecture, read on the other. BUILD is for aarch64, with its libraries in SYSROOT.
load ../cli/common

run_on_aarch64() {
    qemu-aarch64 -L "$SYSROOT" "$@"
}

# assert_same_reports ARCHITECTURE: both commands find the same sites and lines in t.htap.
assert_same_reports() {
    local query='[.processes[0].architecture, .allocated, .peak, .live,
        [.sites[] | select(.stack[0].file // "" | endswith("shop.c")) | [.name, .stack[0].line, .live.bytes]]]'
    "$ROOT/build/heaptap" report --json t.htap | jq -c "$query" | tee x86_64.json
    run_on_aarch64 "$HEAPTAP" report --json t.htap | jq -c "$query" | diff x86_64.json -
    jq -e --arg architecture "$1" '.[0] == $architecture and
        any(.[4][]; .[0] == "log_event" and .[1] > 0 and .[2] == 16384)' x86_64.json
}

@test "a trace from aarch64 is symbolized on x86-64" {
    HEAPTAP_RATE=1 HEAPTAP_OUTPUT=t.htap run_on_aarch64 -E LD_PRELOAD="$LIBRARY" "$PROGRAMS/shop" 1
    assert_same_reports aarch64
}

@test "a trace from x86-64 is symbolized on aarch64" {
    LIBRARY=$ROOT/build/libheaptap.so run_traced 1 t.htap "$ROOT/build/programs/shop" 1
    assert_same_reports x86_64
}
