#!/usr/bin/env bats
# Recording pointer graphs, and analysing them with `leaks` and `holders`.
# bats file_tags=sanitized
load common

teardown() {
    stop_background
}

# run_with_graph RATE COMMAND...: writes t.htap, with the graph at exit.
run_with_graph() {
    rm -f t.htap
    HEAPTAP_GRAPH=1 run_traced "$1" t.htap "${@:2}"
}

# get_lost_totals FILE [OPTION...]: prints "BYTES BLOCKS".
get_lost_totals() {
    "$HEAPTAP" leaks --json "$@" | jq -r '"\(.bytes) \(.count)"'
}

# start_waiting_program COMMAND...: starts it with its input on descriptor 7, and waits until it is ready.
start_waiting_program() {
    mkfifo input
    # shellcheck disable=SC2016
    start_background bash -c 'HEAPTAP_GRAPH=1 HEAPTAP_OUTPUT=t.htap LD_PRELOAD=$0 exec "$@" <input >out' \
        "$LIBRARY" "$@"
    exec 7>input
    wait_until grep -qs ready out
}

stop_waiting_program() {
    exec 7>&-
    wait "$PID"
}

get_valgrind_lost_totals() {
    valgrind --leak-check=summary --undef-value-errors=no "$@" 2>&1 | tr -d , |
        awk '/(definitely|indirectly) lost:/ { bytes += $4; blocks += $7 } END { print bytes, blocks }'
}

@test "lost bytes equal valgrind's, at any rate" {
    for command in "graph_shapes lists" "graph_shapes stale" "graph_shapes live-threads" graph_containers; do
        read -ra arguments <<<"$PROGRAMS/$command"
        expected=$(get_valgrind_lost_totals "${arguments[@]}")
        for rate in 1 64K; do
            run_with_graph "$rate" "${arguments[@]}"
            [ "$(get_lost_totals t.htap)" = "$expected" ]
        done
    done
}

@test "leaks are the same on other allocators" {
    for allocator in libjemalloc.so.2 libtcmalloc_minimal.so.4 libmimalloc.so; do
        LIBRARY="$LIBRARY $allocator" run_with_graph 4K "$PROGRAMS/graph_shapes" lists
        [ "$(get_lost_totals t.htap)" = "336488 140" ]
    done
}

@test "leaks prints stacks, separates direct from indirect, and exits with 1" {
    run_with_graph 1 "$PROGRAMS/graph_shapes" lists
    run -1 "$HEAPTAP" leaks t.htap
    [[ $output == *"280 B in 7 blocks, 1 direct"$'\n'*"lose_cycle (graph_shapes.c:"* ]] ||
        [[ $output == *"240 B in 6 blocks, indirect"$'\n'*"lose_cycle (graph_shapes.c:"* ]]
    run -1 "$HEAPTAP" leaks --json t.htap
    [ "$(jq -c '[.direct.count, .indirect.count]' <<<"$output")" = "[35,105]" ]
    [ "$(get_lost_totals t.htap --require lose_cycle)" = "280 7" ]
    [ "$(get_lost_totals t.htap --size 1000..1000)" = "30000 30" ]
    run -0 "$HEAPTAP" leaks --require log_event t.htap
}

@test "blocks with no stack are counted by size" {
    run_with_graph 1000G "$PROGRAMS/graph_shapes" lists
    run -1 "$HEAPTAP" leaks --json t.htap
    [ "$(jq -c '.leaks[] | select(.size == 1000) | [.count, .stack]' <<<"$output")" = "[30,[]]" ]
}

@test "--reach filters a report, which shows leaks and holders" {
    run_with_graph 1 "$PROGRAMS/graph_shapes" lists
    [ "$("$HEAPTAP" report --json --reach lost t.htap | jq .live.bytes)" = 336488 ]
    [ "$("$HEAPTAP" report --json --reach reachable t.htap | jq .live.bytes)" = \
        "$("$HEAPTAP" holders --json t.htap | jq .bytes)" ]
    run -0 "$HEAPTAP" report t.htap
    [[ $output == *"Lost: 328.6 KiB in 140 blocks"* && $output == *"audit_log -> 2,000 blocks"* ]]
}

@test "holders folds chains under named globals, at any rate" {
    for rate in 1 64K; do
        run_with_graph "$rate" "$PROGRAMS/graph_shapes" lists
        run -0 "$HEAPTAP" holders t.htap
        [[ ${lines[1]} =~ "audit_log -> 2,000 blocks from log_event (graph_shapes.c:"[0-9]+"): 7.8 MiB" ]]
        [[ $output == *"queue_"????" -> 100 blocks "*": 12.1 KiB, shared with other roots"* ]]
        run -0 "$HEAPTAP" holders --json t.htap
        [ "$(jq '.holders[] | select(.name == "table").retained_bytes' <<<"$output")" = 4194304 ]
        [ "$(jq '.holders[] | select(.name == "interior").retained_bytes' <<<"$output")" = 5000 ]
        jq -e '.bytes == ([.holders[].retained_bytes] | add)' <<<"$output"
    done
}

@test "names of globals stay in a symbolized trace when the program is gone" {
    cp "$PROGRAMS/graph_containers" app
    run_with_graph 64K ./app
    "$HEAPTAP" symbolize t.htap
    rm app
    run -0 "$HEAPTAP" holders t.htap
    [[ ${lines[1]} == "  shop::open_store -> "* ]]
}

# bats test_tags=aarch64
@test "stacks, registers and thread-local storage hold blocks until their thread exits" {
    start_waiting_program "$PROGRAMS/graph_shapes" threads wait
    snapshot=$("$HEAPTAP" snapshot "$PID")
    stop_waiting_program
    for file in "$snapshot" t.htap; do
        [ "$(get_lost_totals "$file")" = "3396 6" ]
        run -0 "$HEAPTAP" holders "$file"
        [[ $output == *"stack of thread "+([0-9])" (holder) -> 1 block "* ]]
        [[ $output == *"thread-local storage of thread "+([0-9])" (holder)"* ]]
        [[ $output == *"thread-local storage of thread $PID (graph_shapes)"* ]]
        [[ $output == *"registers of thread "* ]]
    done
}

@test "an exited thread holds its argument and result only until it is joined or detached" {
    run_with_graph 1 "$PROGRAMS/graph_shapes" exited
    [ "$(get_lost_totals t.htap)" = "15000 10" ]
}

@test "the stack of an exited main thread holds nothing" {
    run_with_graph 1 "$PROGRAMS/graph_shapes" main-exited
    [ "$(get_lost_totals t.htap)" = "888 1" ]
}

@test "guard pages inside a mapping or a block leave the graph complete" {
    run run_with_graph 1 "$PROGRAMS/graph_shapes" guards
    ((status != 77)) || skip "the kernel has no MADV_GUARD_INSTALL"
    [ "$(get_lost_totals t.htap)" = "99 1" ]
}

@test "no pointer is missed in mappings, a block's padding or a coroutine" {
    start_waiting_program "$PROGRAMS/graph_shapes" hidden-roots wait
    [ "$(get_lost_totals "$("$HEAPTAP" snapshot "$PID")")" = "99 1" ]
    # The program's madvise settings are restored.
    [ "$(grep -c '^VmFlags:.* \(dc\|wf\) ' "/proc/$PID/smaps")" -ge 2 ]
    stop_waiting_program
    [ "$(get_lost_totals t.htap)" = "99 1" ]
}

@test "a snapshot during realloc reports no false leak" {
    start_waiting_program "$PROGRAMS/graph_shapes" realloc wait
    for _ in {1..10}; do
        "$HEAPTAP" leaks "$("$HEAPTAP" snapshot "$PID")"
    done
    stop_waiting_program
}

# bats test_tags=aarch64
@test "a stop does not affect the program's system calls, and it sees no child process" {
    start_waiting_program "$PROGRAMS/graph_waits"
    snapshot_and_check_timeout() {
        echo >&7
        snapshot=$("$HEAPTAP" snapshot "$PID") && grep -q "timed out" out
    }
    for _ in 1 2 3; do snapshot_and_check_timeout || true; done
    wait_until snapshot_and_check_timeout
    "$HEAPTAP" leaks "$snapshot"
    stop_waiting_program
    [ "$(tail -n 1 out)" = ok ]
}

@test "each process of a tree has its own graph" {
    mkdir tree
    HEAPTAP_GRAPH=1 run_traced 1 tree "$PROGRAMS/graph_shapes" fork
    [ "$(get_lost_totals tree)" = "30 2" ]
    run -0 "$HEAPTAP" holders tree
    [ "$(grep -c 'audit_log in graph_shapes (pid .*) -> 10 blocks from log_event' <<<"$output")" = 2 ]
}

@test "no block is reported as lost when threads cannot be stopped" {
    # A process has one tracer at most. With one thread, the graph at exit needs no stop.
    run_under_strace() {
        rm -f t.htap
        strace -f -o /dev/null -e trace=none -E HEAPTAP_GRAPH=1 -E HEAPTAP_OUTPUT=t.htap \
            -E "LD_PRELOAD=$LIBRARY" "$PROGRAMS/graph_shapes" "$1"
    }
    run_under_strace lists
    [ "$(get_lost_totals t.htap)" = "336488 140" ]
    run_under_strace threads
    run -2 "$HEAPTAP" leaks t.htap
    [[ $output == *"ptrace was refused"* ]]
    run -2 "$HEAPTAP" report --reach lost t.htap
    run -0 "$HEAPTAP" holders t.htap
    [[ $output == *"Leaks are unknown"* ]]
}

@test "no block is reported as lost when a plugin bypasses the hooks" {
    run_with_graph 64K "$PROGRAMS/../hazards/bin/deepbind"
    run -2 "$HEAPTAP" leaks t.htap
    [[ $output == *RTLD_DEEPBIND* ]]
}

@test "an ordinary process is forked once for a graph" {
    strace -f -o calls -e trace=clone -E HEAPTAP_GRAPH=1 -E "LD_PRELOAD=$LIBRARY" \
        "$PROGRAMS/graph_shapes" lists
    [ "$(grep -c CLONE_VFORK calls)" = 1 ]
}

@test "under an inherited seccomp filter, ptrace is used only if it is harmless" {
    for action in allow kill; do
        "$PROGRAMS/graph_sandbox" "$action" env HEAPTAP_GRAPH=1 "HEAPTAP_OUTPUT=$action.htap" \
            "LD_PRELOAD=$LIBRARY" "$PROGRAMS/graph_shapes" threads
    done
    [ "$(get_lost_totals allow.htap)" = "3396 6" ]
    run -2 "$HEAPTAP" leaks kill.htap
    [[ $output == *"ptrace was refused"* ]]
}

@test "a trace with no graph, or a truncated one, is refused with the remedy" {
    run_traced 64K plain.htap "$PROGRAMS/graph_shapes" lists
    for command in leaks holders "export --format heapsnapshot" "report --reach lost"; do
        # shellcheck disable=SC2086
        run -2 "$HEAPTAP" $command plain.htap
        [[ $output == *"no pointer graph"*HEAPTAP_GRAPH=1* ]]
    done
    run_with_graph 1G "$PROGRAMS/graph_shapes" lists
    head -c -150 t.htap >truncated.htap
    run -2 "$HEAPTAP" leaks truncated.htap
    [[ $output == *"the file is truncated"* ]]
}

@test "python3 and sqlite3 have no leaks" {
    PYTHONMALLOC=malloc run_with_graph 64K /usr/bin/python3 -c 'import json, os; json.dumps([1]); os._exit(0)'
    "$HEAPTAP" leaks t.htap
    run_with_graph 64K sqlite3 :memory: 'create table t(a); insert into t values (1)'
    "$HEAPTAP" leaks t.htap
}

# get_leak_classes FILE: prints the bytes and blocks that are lost, then those possibly lost.
get_leak_classes() {
    "$HEAPTAP" leaks --json "$1" | jq -r '[., .possibly_lost | .bytes, .count] | join(" ")'
}

@test "a block that only a tagged, unaligned or end pointer reaches is possibly lost" {
    for allocator in "" libjemalloc.so.2; do
        LIBRARY="$LIBRARY $allocator" run_with_graph 1 "$PROGRAMS/graph_pointers" ambiguous
        [ "$(get_leak_classes t.htap)" = "77 1 309045 11" ]
    done
    run -0 "$HEAPTAP" leaks --forbid lose_block t.htap
    [[ $output == *"Possibly lost: 301.8 KiB in 11 blocks"*create_ambiguous_pointers* ]]
    [ "$("$HEAPTAP" report --json --reach lost t.htap | jq .live.bytes)" = 77 ]
    "$HEAPTAP" export -o t.heapsnapshot t.htap
    jq -e '(.strings | index("(possibly lost)")) and (.edges | length) == 3 * .snapshot.edge_count' t.heapsnapshot
}

@test "epoll data, timer data and the alternate signal stack are roots" {
    start_waiting_program "$PROGRAMS/graph_pointers" kernel wait
    snapshot=$("$HEAPTAP" snapshot "$PID")
    stop_waiting_program
    for file in "$snapshot" t.htap; do
        [ "$(get_leak_classes "$file")" = "77 1 0 0" ]
        run -0 "$HEAPTAP" holders "$file"
        [[ $output == *"epoll data -> 500 blocks"* ]]
    done
}

@test "a closed descriptor and an exited thread's signal stack hold nothing" {
    run_with_graph 1 "$PROGRAMS/graph_pointers" released
    [ "$(get_leak_classes t.htap)" = "50177 3 0 0" ]
}

@test "a block that only an io_uring entry reaches is possibly lost" {
    run run_with_graph 1 "$PROGRAMS/graph_pointers" ring
    ((status != 77)) || skip "io_uring is unavailable"
    [ "$(get_leak_classes t.htap)" = "77 1 500 1" ]
}

@test "memory from sbrk and brk is a root, on any allocator" {
    for allocator in "" libjemalloc.so.2 libtcmalloc_minimal.so.4; do
        LIBRARY="$LIBRARY $allocator" run_with_graph 1 "$PROGRAMS/graph_pointers" sbrk
        [ "$(get_leak_classes t.htap)" = "77 1 0 0" ]
        run -0 "$HEAPTAP" holders --json t.htap
        [ "$(jq '.holders[] | select(.name == "memory from sbrk").retained_bytes' <<<"$output")" = 51000 ]
    done
}
