#!/usr/bin/env bats
# A process that dies loses no event: the rest of its trace is recovered from the journal.
# bats file_tags=sanitized
load common

teardown() {
    stop_background
}

# print_totals INPUT [OPTION...]: the figures of a report that do not depend on timing.
print_totals() {
    heaptap report --json "$@" | jq -c '[.complete, .lost_events,
        (., (.sites | sort_by(.name)[]) | .name, (.allocated, .live, .peak | .bytes?, .count?))]'
}

# assert_same_as_exit HOW STEP_COUNT [child]: with any HEAPTAP_ settings of the caller.
assert_same_as_exit() {
    rm -rf exited died
    run_traced 1 exited/ "$PROGRAMS/sudden_death" exit "${@:2}"
    run run_traced 1 died/ "$PROGRAMS/sudden_death" "$@"
    [[ -z $(find exited -name '.*') && -n $(find died -name '.*.journal') ]]
    local options
    for options in '' '--by span' '--by task' '--source mmap --metric live-bytes'; do
        # shellcheck disable=SC2086
        diff <(print_totals exited $options) <(print_totals died $options)
    done
    [[ $(print_totals died) == '[true,0,'* ]]
}

@test "each kind of death leaves the same figures as an exit" {
    ulimit -c 0
    for how in kill term abort fault exit_group; do
        for mode in stream live; do
            HEAPTAP_MODE=$mode assert_same_as_exit "$how" 100
        done
    done
}

@test "recovery resumes after many commits, cached stacks and restarts of the log" {
    for mode in stream live; do
        HEAPTAP_MODE=$mode assert_same_as_exit kill 400000
    done
    HEAPTAP_MAX_SIZE=100K assert_same_as_exit kill 100000
}

# bats test_tags=aarch64
@test "a killed child's trace is recovered, with the blocks that it inherited" {
    for mode in stream live; do
        HEAPTAP_MODE=$mode assert_same_as_exit kill 20000 child
    done
}

@test "recovery applies the filter that the process had" {
    for filter in '--require allocate_large' '--size 100..2K --span outer' '--live-at peak' \
        '--allocated joined..' '--thread sudden_death' '--live-at end'; do
        echo "$filter"
        HEAPTAP_FILTER=$filter assert_same_as_exit kill 200000
    done
}

@test "a kill at a random moment leaves a complete trace of consistent events" {
    RANDOM=1
    for round in $(seq "${KILLS:-8}"); do
        mode=stream
        ((round % 2)) || mode=live
        HEAPTAP_MODE=$mode start_background env HEAPTAP_RATE=1 HEAPTAP_OUTPUT=t.htap \
            LD_PRELOAD="$LIBRARY" "$PROGRAMS/sudden_death" exit 1000000000
        wait_until test -s t.htap
        sleep "$(printf 0.%03d $((50 + RANDOM % 300)))"
        kill -KILL "$PID"
        wait "$PID" || true
        # Each step frees the block of one of 4096 slots before it allocates the next.
        heaptap report --json --require =run_workload t.htap |
            jq -e '.complete and .lost_events == 0 and .peak.count <= 4096'
        rm t.htap
    done
}

@test "run records the wait status, and leaves one file" {
    for case in kill:137:signal:9 exit_group:7:exit:7; do
        IFS=: read -r how exit_status reason detail <<<"$case"
        mkdir "$how"
        run "-$exit_status" heaptap run --rate 1 -o "$how/t.htap" "$PROGRAMS/sudden_death" "$how" 100
        [[ $(ls -A "$how") == t.htap ]]
        heaptap report --json "$how/t.htap" | jq -e --arg reason "$reason" --argjson detail "$detail" \
            '.complete and .processes[0].ending == $reason and .processes[0].ending_detail == $detail'
    done
}

@test "symbolize and export make one complete file; a copy without the journal is incomplete" {
    run run_traced 1 t.htap "$PROGRAMS/sudden_death" kill 100
    expected=$(print_totals t.htap)
    heaptap report --json t.htap | jq -e '.processes[0].ending == "unknown"'
    cp t.htap copy.htap
    [[ $(print_totals copy.htap) == '[false,'* ]]
    heaptap export --format htap -o exported.htap t.htap
    [[ $(print_totals exported.htap) == "$expected" ]]
    heaptap symbolize t.htap
    [[ ! -e .t.htap.journal && $(print_totals t.htap) == "$expected" ]]
}

@test "the journal of a running process is left alone" {
    start_background env HEAPTAP_OUTPUT=t.htap LD_PRELOAD="$LIBRARY" sleep 60
    wait_until test -s t.htap
    [[ $(print_totals t.htap) == '[false,'* ]]
    run -2 heaptap symbolize t.htap
    [[ $output == *"still writing"* && -e .t.htap.journal ]]
}

@test "symbolize leaves a running trace alone even where it cannot take a lease" {
    share_test_directory
    start_background run_as_nobody env HEAPTAP_OUTPUT=t.htap LD_PRELOAD="$PWD/bin/libheaptap.so" sleep 60
    wait_until test -s t.htap
    run -2 setpriv --bounding-set -lease heaptap symbolize t.htap
    [[ $output == *"still writing"* ]]
}

@test "another trace's journal is ignored, and replaced by the next process" {
    run run_traced 1 t.htap "$PROGRAMS/sudden_death" kill 100
    run_traced 1 other.htap "$PROGRAMS/sudden_death" exit 5
    expected=$(print_totals other.htap)
    mv other.htap t.htap
    [[ $(print_totals t.htap) == "$expected" ]]
    rm t.htap
    run_traced 1 t.htap "$PROGRAMS/sudden_death" exit 5
    [[ $(ls -A) != *journal* ]]
}

@test "a corrupt journal gives a warning or a trace, never a crash" {
    RANDOM=2
    for mode in stream live; do
        HEAPTAP_MODE=$mode run run_traced 1 $mode.htap "$PROGRAMS/sudden_death" kill 30
        truncate -s 256K .$mode.htap.journal
        cp .$mode.htap.journal original
        for _ in {1..25}; do
            cp original .$mode.htap.journal
            for _ in {1..6}; do
                printf '%b' "\\x$(printf %x $((RANDOM % 256)))" | dd of=.$mode.htap.journal bs=1 \
                    seek=$((RANDOM % 8 * 16384 + RANDOM % 400)) conv=notrunc status=none
            done
            heaptap dump $mode.htap >/dev/null
        done
        head -c 20000 original >.$mode.htap.journal
        run -0 heaptap report $mode.htap
        [[ $output == *"cannot recover its last events"* ]]
    done
}

# patch_file FILE OFFSET BYTES: BYTES has printf's escapes.
patch_file() {
    printf '%b' "$3" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}

@test "a journal of an unknown format is reported and kept" {
    run run_traced 1 t.htap "$PROGRAMS/sudden_death" kill 100
    patch_file .t.htap.journal 7 9
    run -0 heaptap report t.htap
    [[ $output == *"needs a newer heaptap"* ]]
    run -2 heaptap symbolize t.htap
    [[ -e .t.htap.journal ]]
}

@test "a merge that was interrupted before it deleted the journal can be repeated" {
    run run_traced 1 t.htap "$PROGRAMS/sudden_death" kill 400000
    cp --sparse=always .t.htap.journal saved
    heaptap symbolize t.htap
    expected=$(print_totals t.htap)
    mv saved .t.htap.journal
    [[ $(print_totals t.htap 2>&1) == "$expected" ]]
    heaptap symbolize t.htap
    [[ ! -e .t.htap.journal && $(print_totals t.htap) == "$expected" ]]
}

@test "a record with a corrupt timestamp counts as a loss, and earlier records are kept" {
    run run_traced 1 t.htap "$PROGRAMS/sudden_death" kill 100
    expected_count=$(heaptap report --json t.htap | jq .allocated.count)
    # Sets the timestamp of the latest record in any ring (docs/trace-format.md) to 2^63 - 1.
    /usr/bin/python3 - <<'PYTHON'
import struct
with open(".t.htap.journal", "r+b") as file:
    journal, records = file.read(2 << 20), []
    for segment in range(16384, len(journal), 16384):
        channel, _, begin, end = struct.unpack_from("<4Q", journal, segment)
        offset = segment + 64
        while channel >> 48 and offset < segment + 64 + end - begin:
            length, timestamp = struct.unpack_from("<2xH4xQ", journal, offset)
            records.append((timestamp, offset))
            offset += length
    file.seek(max(records)[1] + 8)
    file.write(struct.pack("<Q", 2**63 - 1))
PYTHON
    heaptap report --json t.htap | jq -e --argjson expected "$expected_count" \
        '.lost_events == 1 and .allocated.count >= $expected - 1 and .duration_ns > 0 and .duration_ns < 1e12'
}

@test "without a journal, the trace is flushed as the heap grows" {
    # The limit on file sizes is below what a journal needs.
    for mode in stream live; do
        (
            ulimit -f 1024
            HEAPTAP_MODE=$mode run -137 run_traced 1 $mode.htap "$PROGRAMS/growth_and_kill"
        )
        [[ ! -e .$mode.htap.journal ]]
        heaptap report --json --size 50000000.. $mode.htap | jq -e '.live.count == 1 and (.complete | not)'
    done
}

@test "a kill during a snapshot with a pointer graph loses nothing" {
    for delay in 0.00{1..9} 0.0{1..3}; do
        rm -f t.* .t.*
        start_background env HEAPTAP_GRAPH=1 HEAPTAP_RATE=1 HEAPTAP_OUTPUT=t.htap HEAPTAP_INTERVAL=10ms \
            LD_PRELOAD="$LIBRARY" "$PROGRAMS/sudden_death" exit 1000000000
        wait_until test -e t.snapshot-1.htap
        sleep "$delay"
        kill -KILL "$PID"
        wait "$PID" || true
        heaptap report --json t.htap | jq -e '.complete and .lost_events == 0'
    done
}
