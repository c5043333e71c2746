# The library's side of attach and detach, and what reports say about an attached process.
load common

run_scenario() {
    timeout 60 "$PROGRAMS/self_attach" "$LIBRARY" "$@"
}

# get_live_bytes TRACE FUNCTION [OPTION...]: the live bytes that were allocated below FUNCTION.
get_live_bytes() {
    heaptap report --json --require "$2" "${@:3}" "$1" 2>/dev/null | jq .live.bytes
}

find_library() {
    "$(command -v ldconfig || echo /sbin/ldconfig)" -p | awk -v name="$1" '$1 == name { print $NF; exit }'
}

check_cycles() {
    run_scenario cycles "$1"
    for ((cycle = 1; cycle <= $1; cycle++)); do
        [ "$(get_live_bytes $cycle.htap leak_block)" = $((5 * (100 + cycle))) ]
    done
}

@test "each attachment sees exactly its own leak, on busy and on idle threads" {
    check_cycles 6
}

@test "an attach forwards to the allocator that the process uses" {
    local name allocator
    for name in libjemalloc.so.2 libtcmalloc_minimal.so.4 libmimalloc.so; do
        allocator=$(find_library $name)
        [ -n "$allocator" ] || skip "needs $name"
        rm -f ./*.htap
        LD_PRELOAD=$allocator check_cycles 2
    done
}

@test "repeated attachments do not grow the process" {
    read -r size_kib resident_kib < <(run_scenario growth 30)
    ((size_kib == 0 && resident_kib <= 32))
}

@test "an attach rebinds libc, lazy imports, dlsym, later modules and pointers in static data" {
    run_scenario bindings
    [ "$(get_live_bytes bindings.htap leak_through_libc)" = 9 ]
    [ "$(get_live_bytes bindings.htap leak_through_lazy_binding)" = 640 ]
    [ "$(get_live_bytes bindings.htap leak_through_dlsym)" = 77 ]
    [ "$(get_live_bytes bindings.htap leak_through_plugin)" = 555 ]
    [ "$(get_live_bytes bindings.htap leak_mapping --source mmap)" = 1048576 ]
    heaptap report --json --require allocate_and_free bindings.htap |
        jq -e '.allocated.count == 200 and .live.count == 0'
    # These are freed by an exit handler from before the attach, and by a destructor.
    heaptap report --json --require allocate_until_exit bindings.htap |
        jq -e '.allocated.count == 2 and .live.count == 0 and .processes[0].ending == "exit"'
}

@test "a fork is traced, an exec is not, and a child that is forked after the detach can be attached" {
    run_scenario children
    [ "$(find tree -name '*.htap' | wc -l)" = 2 ]
    for trace in tree/*.htap; do get_live_bytes "$trace" leak_block; done | sort -n | xargs >sizes
    [ "$(<sizes)" = "1000 1020" ]
    [ "$(get_live_bytes child.htap leak_block)" = 300 ]
}

@test "a detach ends heaptap's threads and restores the snapshot signal" {
    run_scenario state
    [ "$(get_live_bytes state.snapshot-1.htap leak_block)" = 10 ]
    heaptap report --json state.htap | jq -e '.live.bytes == 10 and .processes[0].ending == "detach"'
    heaptap report --json own_signal.htap | jq -e '.live.bytes == 20'
    [ ! -e second.htap ]
    [ -z "$(find . -name '.*journal*')" ]
}

@test "a failed attach names the cause, prints nothing in the process, and permits another" {
    local setting expected
    while IFS='|' read -r setting expected; do
        rm -f retry.htap
        run -0 --separate-stderr run_scenario failure "$setting"
        [[ $output == *"$expected"* && -z $stderr ]]
        [ "$(get_live_bytes retry.htap leak_block)" = 10 ]
    done <<'END'
HEAPTAP_GRAPH=1|--graph needs every block since the start
HEAPTAP_RATE=0|HEAPTAP_RATE: the rate must be
HEAPTAP_FILTER=--unknown|'--unknown' is not a filter
HEAPTAP_OUTPUT=/proc/none/trace|cannot create /proc/none/trace
END
    [ ! -e failed.htap ]
}

@test "an attach obeys a seccomp filter that was installed while detached" {
    run -0 run_scenario sandbox
    [[ $output == *"seccomp filter denies"* ]]
}

@test "a preloaded process can be detached and attached, and then executes programs untraced" {
    timeout 60 env HEAPTAP_OUTPUT=first.htap HEAPTAP_RATE=4K LD_PRELOAD="$LIBRARY" \
        "$PROGRAMS/self_attach" "$LIBRARY" preloaded
    [ "$(get_live_bytes first.htap leak_block)" = 1048576 ]
    [ "$(get_live_bytes again.htap leak_block)" = 30 ]
    [ "$(echo ./*.htap)" = "./again.htap ./first.htap" ]
}

@test "a pointer to free that cannot be rebound is a gap, and one that was rebound is none" {
    local location
    for location in heap stack; do
        rm -f pointer.htap
        run_scenario pointer $location
        heaptap report --json pointer.htap 2>/dev/null | jq -e '.coverage.gaps[] |
            select(.kind == "untraced_allocator") | .too_high[0] == "live" and (.message | test("saved the address"))'
    done
    run_scenario bindings
    heaptap report --json bindings.htap 2>/dev/null | jq -e '[.coverage.gaps[].kind] == ["before_attach"]'
}

@test "an allocator in the executable is refused if it defines malloc, and otherwise a gap" {
    local archive
    archive=$(cc -print-file-name=libjemalloc_pic.a)
    [ -e "$archive" ] || skip "needs libjemalloc-dev"
    cc -std=gnu2x -D_GNU_SOURCE -fno-builtin -I"$ROOT/include" -c -o main.o "$ROOT/tests/programs/self_attach.c"
    cc -o builtin main.o "$archive" -lm
    run -1 ./builtin "$LIBRARY" bindings
    [[ $output == *"its allocator is linked into the executable"* && ! -e bindings.htap ]]
    echo 'const char message[] = "<jemalloc>: Error";' >message.c
    cc -o prefixed main.o message.c
    ./prefixed "$LIBRARY" bindings
    heaptap report --json bindings.htap 2>/dev/null | jq -e '.processes[0].own_allocator'
}

@test "reports say how much memory predates the attach, and gates claim nothing about it" {
    run_scenario earlier
    heaptap report --json earlier.htap 2>/dev/null | jq -e '
        .processes[0].pre_attach_bytes as $bytes | $bytes >= 64 * 1048576 and $bytes < 70 * 1048576 and
        .processes[0].attached and .live.bytes == 100000 and .resident.high_water_bytes < 80 * 1048576 and
        [.coverage.gaps[] | [.kind, .max_bytes]] == [["before_attach", $bytes]]'
    run -0 heaptap report earlier.htap
    [[ $output == *"Memory from before the attach is not seen"* && $output == *"when heaptap detached"* ]]
    [[ $output == *"memory from before the attach, and slack"* && $output != *"Between two samples"* ]]
    run -2 heaptap check --max-live 1M earlier.htap
    run -1 heaptap check --max-live 10K earlier.htap
    run -0 heaptap check --max-live 100M --max-allocations 10 earlier.htap
    run -0 heaptap check --max-live 1M --allocated 1ns.. earlier.htap
    run -2 heaptap leaks earlier.htap
    [[ $output == *"leaks are unknown after an attach"* ]]
    run -2 heaptap check --max-leaked 1G earlier.htap
    heaptap export -o copy.htap earlier.htap
    heaptap report --json copy.htap 2>/dev/null | jq -e '.processes[0].pre_attach_bytes > 0'
}

@test "the detach of a process that was started with --graph writes its graph" {
    run -0 timeout 60 env HEAPTAP_OUTPUT=graph.htap HEAPTAP_GRAPH=1 HEAPTAP_RATE=1 LD_PRELOAD="$LIBRARY" \
        "$PROGRAMS/self_attach" "$LIBRARY" graph
    [[ $output == *"started with --graph"* ]]
    heaptap leaks --json graph.htap | jq -e '.bytes == 3000'
}
