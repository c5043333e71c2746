#!/usr/bin/env bats
# heaptap's own memory and CPU time follow what is live, and a snapshot delays no thread.
load common

teardown() {
    stop_background
}

# start_stages [VARIABLE=VALUE...] ARGUMENT...: runs `footprint` at rate 1 up to its first stage.
start_stages() {
    local variables=()
    while [[ $1 == *=* ]]; do
        variables+=("$1")
        shift
    done
    start_background env HEAPTAP_RATE=1 HEAPTAP_OUTPUT=t.htap "${variables[@]}" \
        LD_PRELOAD="$LIBRARY" "$PROGRAMS/footprint" "$@"
    wait_until test -e stage-1
}

run_to_stage() {
    touch "continue-$(($1 - 1))"
    wait_until test -e "stage-$1"
}

get_rss_kib() {
    awk '/^VmRSS/ { print $2 }' "/proc/$PID/status"
}

is_rss_below() {
    (($(get_rss_kib) < $1))
}

is_journal_below() {
    (($(du -k .t.htap.journal | cut -f 1) < $1))
}

kill_program() {
    kill -KILL "$PID"
    wait "$PID" || true
}

# print_counts INPUT FUNCTION [OPTION...]: its allocated and live blocks, if nothing was lost.
print_counts() {
    heaptap report --json --require "$2" "${@:3}" "$1" |
        jq -r 'select(.lost_events == 0) | "\(.allocated.count) \(.live.count)"'
}

check_spike() {
    start_stages "$@" spike 2000000 5000
    local initial_kib
    initial_kib=$(get_rss_kib)
    run_to_stage 2
    run ! is_rss_below $((initial_kib + 100000))
    run_to_stage 3
    # 400 blocks keep 1.6 MiB of the heap resident, and as much of heaptap's.
    wait_until is_rss_below $((initial_kib + 8192))
    wait_until is_journal_below 1024
    run_to_stage 4
    kill_program
    [[ $(print_counts t.htap allocate_spike) == "2200000 200200" ]]
}

@test "memory and disk blocks are returned after a spike, and the remaining blocks are tracked" {
    check_spike
}

@test "memory and disk blocks are returned after a spike in live mode" {
    check_spike HEAPTAP_MODE=live
}

@test "an idle thread costs at most 8 KiB, and loses nothing when it resumes" {
    start_background "$PROGRAMS/footprint" threads 2000
    run_to_stage 2
    untraced_kib=$(get_rss_kib)
    kill_program
    rm stage-* continue-*

    start_stages threads 2000
    run_to_stage 2
    wait_until is_rss_below $((untraced_kib + 2000 * 8))
    wait_until is_journal_below 2048
    # A copy is not locked, so it reads as if the process had been killed.
    kill -STOP "$PID"
    wait_until is_stopped "$PID"
    mkdir copy
    cp t.htap .t.htap.journal copy
    kill -CONT "$PID"
    [[ $(print_counts copy/t.htap allocate_in_thread) == "2000 2000" ]]
    run_to_stage 3
    kill_program
    [[ $(print_counts t.htap allocate_in_thread) == "6000 4000" ]]
}

@test "the reporter does not check each idle thread every second" {
    strace -o /dev/null true || skip "cannot run strace"
    start_stages threads 1000
    run_to_stage 2
    wait_until is_journal_below 1024
    reporter_tid=$(grep -lx heaptap "/proc/$PID"/task/*/comm | cut -d / -f 5)
    # Counts for at least 14 of the reporter's waits, and one liveness check.
    call_count=$(strace -o /dev/stdout -e trace=tgkill,futex -p "$reporter_tid" 2>/dev/null |
        awk '/tgkill/ { count++ } /FUTEX_WAIT,/ && ++waits >= 14 && count { print count; exit }')
    [[ $call_count ]] || skip "cannot attach strace"
    ((call_count < 1000))
}

@test "threads that have ended keep no memory, and the stream still tells them apart" {
    growth=$(run_traced 1 t.htap "$PROGRAMS/footprint" churn 40000)
    ((${growth#growth_kib } < 3072))
    [[ $(print_counts t.htap allocate_in_thread) == "40000 0" ]]
    heaptap report --json --by thread --top 1 --require allocate_in_thread t.htap |
        jq -e '.sites[0].allocated.count <= 2'
}

@test "no event is lost while threads become idle and the sample map is compacted" {
    expected=$(run_traced 1 t.htap "$PROGRAMS/footprint" pauses 2)
    live_count=${expected#live_count }
    [[ $(print_counts t.htap allocate_in_thread) == "$((live_count * 51)) $live_count" ]]
}

@test "malloc and fork continue while a snapshot is being encoded" {
    for mode in stream live; do
        mkdir $mode
        HEAPTAP_MODE=$mode run_traced 1 $mode/%p.htap "$PROGRAMS/blocked_snapshot" 500000
        snapshot=$(echo $mode/*.snapshot-2.htap)
        parent=${snapshot/.snapshot-2/}
        child=$(find $mode -name '*.htap' ! -path "${parent%.htap}.*")
        [[ $(print_counts "$parent" allocate_during) == "1000000 1000000" ]]
        [[ $(print_counts "$parent" allocate_before) == "500000 0" ]]
        [[ $(print_counts "$child" allocate_during) == *" 1000000" ]]
        # In live mode the blocked encoding may be that of a periodic checkpoint instead.
        [[ $mode == live ]] || [[ $(print_counts "$snapshot" allocate_before) == "500000 500000" ]]
    done
}
