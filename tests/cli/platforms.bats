#!/usr/bin/env bats
# What differs between processors.
load common

# bats test_tags=aarch64
@test "the unsampled paths of malloc and free take at most three more instructions than on x86-64" {
    run run_traced 1G traces/ "$PROGRAMS/count_instructions"
    ((status != 77)) || skip "ptrace is denied"
    read -r malloc_count free_count <<<"$output"
    [[ $(uname -m) == x86_64 ]] && allowance=0 || allowance=3
    ((malloc_count > 0 && malloc_count <= 5 + allowance))
    ((free_count > 0 && free_count <= 6 + allowance))
}

# bats test_tags=aarch64
@test "python3, jq and sqlite3 are profiled with whole stacks" {
    printf 'def build():\n    return bytearray(3000001)\nbuild()\n' >script.py
    run_traced 4K python.htap /usr/bin/python3 -S script.py
    run_traced 4K jq.htap jq -n '"x" * 3000001 | length'
    run_traced 4K sqlite.htap sqlite3 :memory: 'SELECT length(randomblob(3000001))'
    for program in python:=build jq:jv_ sqlite:=sqlite3_step; do
        heaptap report --json --size 3000000.. --require "${program#*:}" --require __libc_start_main \
            "${program%:*}.htap" | jq -e '.complete and .peak.bytes > 3000000'
    done
}

@test "a heap whose pointers have memory tags gives the same totals and leaks" {
    grep -qw mte /proc/cpuinfo || skip "the processor has no memory tagging extension"
    GLIBC_TUNABLES=glibc.mem.tagging=3 "$PROGRAMS/graph_shapes" threads ||
        skip "memory tagging fails untraced, as in QEMU 7.2"
    for tagging in 0 3; do
        GLIBC_TUNABLES=glibc.mem.tagging=$tagging HEAPTAP_GRAPH=1 \
            run_traced 1 "$tagging.htap" "$PROGRAMS/graph_shapes" threads
        "$HEAPTAP" leaks --json "$tagging.htap" | jq -c '[.bytes, .count]' >"$tagging.txt"
        "$HEAPTAP" report --json "$tagging.htap" | jq -c '[.allocated, .live]' >>"$tagging.txt"
    done
    [ "$(head -n 1 3.txt)" = '[3396,6]' ]
    diff 0.txt 3.txt
}
