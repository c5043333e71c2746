#!/usr/bin/env bats
# HEAPTAP_MAX_SIZE keeps the latest events, and bounds the files of a whole process tree.
# bats file_tags=sanitized
load common

teardown() {
    stop_background
}

# print_value FILTER INPUT [OPTION...]
print_value() {
    heaptap report --json "${@:2}" | jq -r "$1"
}

# assert_right_totals INPUT: its bytes are those that `rolling` allocates in as many blocks as it
# counts, which it stores in COUNT.
assert_right_totals() {
    local figures
    figures=$(print_value '"\(.allocated.count) \(.allocated.bytes) " +
        "\(.sites[] | select(.name == "keep_block").live.bytes)"' "$1")
    COUNT=${figures%% *}
    [[ ${figures#* } == "$("$PROGRAMS/rolling" sum "$COUNT")" ]]
}

get_disk_kib() {
    du -sk "$1" | cut -f 1
}

@test "past the limit the latest events remain, with the totals of the whole run" {
    HEAPTAP_MAX_SIZE=1M run_traced 1 t.htap "$PROGRAMS/rolling" run 1000000
    (($(stat -c %s t.htap) <= 1 << 20))
    assert_right_totals t.htap
    ((COUNT == 1000000))
    since=$(print_value 'select(.complete and .coverage.complete).events_since_ns' t.htap)
    ((since > 0))
    heaptap report t.htap | grep 'Events are kept from'
    recent_count=$(print_value 'select(.coverage.complete).allocated.count' t.htap \
        --allocated "${since}ns..")
    ((recent_count > 150000))
    (($(heaptap dump --allocated "${since}ns.." t.htap | grep -cw alloc) == recent_count))
    [[ $(print_value .live.count t.htap --freed never) == 1000 ]]

    for copy in 'export --output copy.htap' symbolize; do
        # shellcheck disable=SC2086
        heaptap $copy t.htap
    done
    for trace in copy.htap t.htap; do
        assert_right_totals $trace
        [[ $(print_value .events_since_ns $trace) == "$since" ]]
        [[ $(print_value .allocated.count $trace --allocated "${since}ns..") == "$recent_count" ]]
    done
}

@test "a question about dropped events is refused, or has a gap" {
    HEAPTAP_MAX_SIZE=500K run_traced 1 t.htap "$PROGRAMS/rolling" run 1000000
    for filter in '--live-at 1ms' '--allocated ..1ms' '--freed 0s..1ms'; do
        # shellcheck disable=SC2086
        run ! heaptap report $filter t.htap
        [[ $output == *"size limit dropped the events before"* ]]
    done
    for filter in '--lifetime ..1ms' '--allocated 1ms..' '--size 100..'; do
        # shellcheck disable=SC2086
        [[ $(print_value '.coverage.gaps[].kind' t.htap $filter) == dropped_history ]]
    done
    run -2 heaptap check --size 100.. --max-allocated 100G t.htap
    run --separate-stderr heaptap dump t.htap --size 1
    [[ $stderr == *"size limit dropped the events before"* ]]
}

@test "below the limit, a trace of several sections has every event" {
    HEAPTAP_MAX_SIZE=2M run_traced 1 t.htap "$PROGRAMS/rolling" run 500000
    (($(stat -c %s t.htap) > 700000))
    [[ $(print_value '"\(.events_since_ns) \(.allocated.count)"' t.htap --size 1..) == '0 500000' ]]
    [[ $(print_value '.sites | length' t.htap --by thread) == 1 ]]
}

# ALL_KILL_POINTS=1 tries every call of the first rotations.
@test "SIGKILL at each system call of a rotation leaves a complete trace" {
    strace -o /dev/null true || skip "needs strace and ptrace"
    points=(pwrite64:{1..3} lseek:1 ftruncate:1 write:12)
    [[ ! $ALL_KILL_POINTS ]] || points=(pwrite64:{1..40} lseek:{1..8} ftruncate:{1..8} write:{6..50})
    for point in "${points[@]}"; do
        echo "$point"
        rm -f t.htap
        run -137 strace -f -o /dev/null -P "$PWD/t.htap" -e "trace=${point%:*}" \
            -e "inject=${point%:*}:signal=KILL:when=${point#*:}" -E HEAPTAP_RATE=1 \
            -E HEAPTAP_MAX_SIZE=300K -E HEAPTAP_OUTPUT=t.htap -E "LD_PRELOAD=$LIBRARY" \
            "$PROGRAMS/rolling" run 50000000 progress
        [[ $(print_value '.complete and .lost_events == 0' t.htap) == true ]]
        assert_right_totals t.htap
        progress=$(od -An -td8 progress)
        ((COUNT == progress || COUNT == progress + 1))
    done
}

@test "a trace can be read while it rotates" {
    start_background env HEAPTAP_RATE=1 HEAPTAP_MAX_SIZE=500K HEAPTAP_OUTPUT=t.htap \
        LD_PRELOAD="$LIBRARY" "$PROGRAMS/rolling" run 30000000
    has_rotated() {
        [[ $(print_value '.events_since_ns > 0' t.htap 2>/dev/null) == true ]]
    }
    wait_until has_rotated
    for _ in 1 2 3; do
        assert_right_totals t.htap
    done
}

@test "the limit covers concurrent children" {
    HEAPTAP_MAX_SIZE=2M run_traced 1 traces/ "$PROGRAMS/rolling" fork 1000000 4 4
    (($(get_disk_kib traces) <= 2048 * 5 / 4))
    [[ $(print_value .allocated.count traces) == 4000000 ]]
}

@test "the oldest exited children are removed in either mode, and their totals remain" {
    read -r child_bytes _ < <("$PROGRAMS/rolling" sum 100)
    for mode in stream live; do
        HEAPTAP_MODE=$mode HEAPTAP_MAX_SIZE=200K run_traced 1 $mode/ "$PROGRAMS/rolling" fork 100 100 2
        (($(get_disk_kib $mode) <= 220 && $(find $mode -type f | wc -l) > 30))
        [[ $(print_value '"\(.allocated.count) \(.allocated.bytes) \(.coverage.gaps[].kind)"' $mode) == \
            "10000 $((100 * child_bytes)) dropped_history" ]]
        (($(print_value .young.count $mode) > 9000))
    done
}

@test "run's limit covers executed programs, and removes no other file" {
    run_traced 1 traces/ "$PROGRAMS/rolling" fork 100 3 1
    earlier=(traces/*)
    # shellcheck disable=SC2016
    heaptap run --rate 1 --max-size 200K -o traces/ sh -c '"$0" run 100
        cp "$(ls -t traces/*rolling* | head -n 1)" traces/saved.htap
        for i in $(seq 40); do "$0" run 5000; done' "$PROGRAMS/rolling"
    ls "${earlier[@]}" traces/saved.htap traces/*.removed-*.htap
    (($(get_disk_kib traces) <= 260))
}
