# The parts of RSS, compared with what malloc_trim, an allocator's purge and mincore report.
# shellcheck disable=SC2016
load common

teardown() {
    stop_background
}

JQ_DEFINITIONS='def near($expected; $tolerance): (. - $expected | fabs) <= $tolerance;
    def mib: . / 1048576;
    def adds_up: .bytes == .heap_bytes + .slack_bytes + .mapping_bytes + .file_bytes + .heaptap_bytes
        and .slack_bytes >= ([.reclaimable_bytes, .pinned_bytes, .arena_top_bytes, .stack_bytes,
            .static_bytes] | add // 0);'

# assert_report TRACE FILTER [JQ_OPTION...]: the jq FILTER is true of the trace's JSON report.
assert_report() {
    heaptap report --json "$1" >report.json
    jq -c '.resident, .resident_at_end' report.json
    jq -e "${@:3}" "$JQ_DEFINITIONS $2" report.json
}

# assert_prediction SNAPSHOT BYTES: the reclaimable bytes are within 10% of BYTES, or 256 KiB.
assert_prediction() {
    assert_report "$1" '.resident | adds_up and
        (.reclaimable_bytes | near($returned; [$returned / 10, 262144] | max))' --argjson returned "$2"
}

# get_anonymous_bytes PID
get_anonymous_bytes() {
    awk '$1 == "Anonymous:" { printf "%.0f\n", $2 * 1024 }' "/proc/$1/smaps_rollup"
}

@test "reclaimable bytes are what malloc_trim returns, for each pattern of fragmentation" {
    for pattern in arenas spike random small shuffled sparse busy; do
        returned=$(run_traced 64K $pattern.htap "$PROGRAMS/fragmentation" $pattern)
        ((returned > 20000000))
        assert_prediction $pattern.snapshot-1.htap "$returned"
    done
}

@test "malloc_trim is not advised when it would return nothing" {
    for pattern in top pinned none; do
        returned=$(run_traced 4K $pattern.htap "$PROGRAMS/fragmentation" $pattern)
        assert_prediction $pattern.snapshot-1.htap "$returned"
    done
    assert_report none.snapshot-1.htap '.resident | .advice == [] and .pinned_by == []'
    assert_report pinned.snapshot-1.htap '.resident | (.pinned_bytes | near(16000 * 2016; 100000))
        and (.advice | length == 1 and (.[0] | test("long-lived.* 30.8 MiB.*create_session")))'
    assert_report top.snapshot-1.htap '.resident.advice | length == 1 and
        (.[0] | startswith("MALLOC_TRIM_THRESHOLD_=131072 would return 28."))'
    MALLOC_TRIM_THRESHOLD_=131072 run_traced 4K fixed.htap "$PROGRAMS/fragmentation" top
    assert_report fixed.snapshot-1.htap '.resident | .advice == [] and (.bytes | mib) < 10'
}

@test "the report names the pinning site and both remedies, and MALLOC_ARENA_MAX saves what it says" {
    run_traced 2K many.htap "$PROGRAMS/fragmentation" arenas
    MALLOC_ARENA_MAX=1 run_traced 2K one.htap "$PROGRAMS/fragmentation" arenas
    run -0 heaptap report many.snapshot-1.htap
    [[ $output == *"1,536 blocks of 41 to 56 bytes, probably from create_session"*"malloc_trim(0)"* ]]
    [[ $output =~ MALLOC_ARENA_MAX=1\ would\ save\ about\ ([0-9.]+)\ MiB ]]
    saved=${BASH_REMATCH[1]}
    assert_report many.snapshot-1.htap '.resident.arenas | map(select(.reclaimable_bytes > 7e6 and
        .pinned_bytes > 1e6 and .top_block_bytes == 56)) | length == 6'
    assert_report one.snapshot-1.htap '.resident | (.advice | any(test("ARENA_MAX")) | not) and
        ($before - .bytes | mib | near($saved; $saved / 10))' --argjson saved "$saved" \
        --argjson before "$(jq .resident.bytes report.json)"
}

@test "pinning blocks that were not sampled are named by size, with a rate" {
    run_traced 1000G t.htap "$PROGRAMS/fragmentation" arenas
    run -0 heaptap report t.snapshot-1.htap
    [[ $output == *"of 41 to 56 bytes (none was sampled; record with --rate 4096)"* ]]
}

@test "reclaimable bytes are what the purge of jemalloc, tcmalloc or mimalloc returns" {
    for allocator in libjemalloc.so.2 libtcmalloc_minimal.so.4 libmimalloc.so; do
        [[ -z $(LD_PRELOAD=$allocator env true 2>&1) ]] || skip "needs $allocator"
        returned=$(LIBRARY="$LIBRARY $allocator" MALLOC_CONF=dirty_decay_ms:-1 MIMALLOC_DECOMMIT_DELAY=100000 \
            MIMALLOC_PURGE_DELAY=100000 run_traced 64K $allocator.htap "$PROGRAMS/fragmentation" spike)
        ((returned > 5000000))
        assert_prediction $allocator.snapshot-1.htap "$returned"
        jq -e '.resident.advice[0] | test("purge|ReleaseFreeMemory|mi_collect")' report.json
    done
    run -2 heaptap report --metric pinned-bytes "$allocator.snapshot-1.htap"
    [[ $output == *"only for glibc's malloc"* ]]
}

@test "reclaimable bytes are what MEMORY PURGE returns in redis-server" {
    command -v redis-server || skip "needs redis-server"
    start_background env MALLOC_CONF=dirty_decay_ms:-1 HEAPTAP_OUTPUT=redis.htap LD_PRELOAD="$LIBRARY" \
        redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes
    wait_until redis-cli -s socket ping
    redis-cli -s socket debug populate 60000 key 1000
    redis-cli -s socket eval "for i = 0, 59999 do if i % 50 > 0 then redis.call('del', 'key:' .. i) end end" 0
    snapshot=$(heaptap snapshot "$PID")
    before=$(get_anonymous_bytes "$PID")
    redis-cli -s socket memory purge
    returned=$((before - $(get_anonymous_bytes "$PID")))
    ((returned > 20000000))
    assert_prediction "$snapshot" $returned
    jq -e '.resident.pinned_bytes > 1e6' report.json
}

@test "reclaimable bytes are what malloc_trim returns in a threaded Python program" {
    python=$(python3 -c 'import sys; print(sys.executable)')
    start_background env HEAPTAP_OUTPUT=python.htap LD_PRELOAD="$LIBRARY" "$python" -B \
        "$ROOT/tests/workloads/fragmenting_threads.py"
    wait_until test -e ready
    snapshot=$(heaptap snapshot "$PID")
    touch trim
    wait_until test -s returned
    (($(<returned) > 20000000))
    assert_prediction "$snapshot" "$(<returned)"
}

@test "resident bytes by site agree with mincore: exactly at rate 1, else within sampling error" {
    for rate in 1 24K; do
        run_traced $rate $rate.htap "$PROGRAMS/residency" sites >expected.json
        # Three times the 95% interval is 5.9 standard errors.
        assert_report $rate.snapshot-1.htap '[.sites[] | select($expected[0][.name]) | .name as $name |
            .resident | .error_bytes as $error | .bytes | near($expected[0][$name]; 3 * $error)] ==
            [true, true, true]' --slurpfile expected expected.json
    done
}

@test "stacks, static data, mappings and shared memory have their own rows, of resident pages only" {
    run run_traced 64K t.htap "$PROGRAMS/residency" regions
    ((status != 77)) || skip "cannot reserve a terabyte"
    assert_report t.snapshot-1.htap '.resident | adds_up and (.heap_bytes | mib | near(8; 0.3)) and
        (.static_bytes | mib | near(6; 0.3)) and (.stack_bytes | mib | near(3; 0.3)) and
        (.mapping_bytes | mib | near(5; 0.1)) and (.shared_bytes | mib | near(4; 0.1))'
    heaptap export --source mmap --metric resident-bytes -o mapped.folded t.snapshot-1.htap
    [[ $(awk '{ sum += $NF } END { print sum }' mapped.folded) == $((9 << 20)) ]]
}

@test "an untouched block is not counted at the highest sample, in either mode" {
    for mode in stream live; do
        HEAPTAP_MODE=$mode run_traced 64K $mode.htap "$PROGRAMS/residency" untouched
        assert_report $mode.htap '(.resident | adds_up and (.heap_bytes | mib) < 1 and
            (.mapping_bytes | mib | near(16; 1)) and .reclaimable_bytes == null) and
            .resident.time_ns < .resident_at_end.time_ns and
            (.resident_at_end | adds_up and .mapping_bytes == 0 and (.static_bytes | mib) >= 6)'
    done
}

@test "a snapshot after a spike is nearly all slack, and has its own time" {
    run_traced 64K t.htap "$PROGRAMS/fragmentation" spike
    assert_report t.snapshot-1.htap '.resident.time_ns == .duration_ns and
        (.resident | .heap_bytes < 1e6 and .slack_bytes > 0.85 * .bytes)'
}

@test "free memory is measured at exit, but not in a process with little slack" {
    for mode in stream live; do
        HEAPTAP_MODE=$mode run -0 heaptap run -o $mode.htap "$PROGRAMS/fragmentation" arenas exit
        [[ $output == *"malloc_trim(0) would return 42."* ]]
        assert_report $mode.htap '.complete and (.resident_at_end.reclaimable_bytes | mib) > 42'
    done
    run_traced 4K none.htap "$PROGRAMS/fragmentation" none exit
    assert_report none.htap '.resident_at_end | .reclaimable_bytes == null and .heap_bytes > 25e6'
    run -2 heaptap report --metric resident-bytes "$ROOT/tests/fixtures/htap/snapshot.htap"
    [[ $output == *"use \`heaptap snapshot\`"* ]]
}

@test "the RSS of a process tree is its sum, and PSS counts shared pages once, in either mode" {
    for mode in stream live; do
        heaptap run --mode $mode -o $mode.htap "$PROGRAMS/residency" workers
        assert_report $mode.htap '.resident | adds_up and (.bytes | mib | near(153; 10)) and
            (.heap_bytes | mib | near(140; 8)) and (.pss_bytes | mib | near(65; 8))'
    done
}

@test "a child that exits at once has the resident heap that it inherited, without untouched blocks" {
    run_traced 64K t.htap "$PROGRAMS/residency" brief
    rm t.snapshot-1.htap
    children=(t.*.htap)
    ((${#children[@]} == 1))
    assert_report "${children[0]}" '.resident_at_end | adds_up and (.heap_bytes | mib | near(33; 0.5))'
}

@test "--max-rss sees a spike between two samples" {
    for mode in stream live; do
        HEAPTAP_MODE=$mode run_traced 64K $mode.htap "$PROGRAMS/residency" spike
        run -1 heaptap check --max-rss 64M $mode.htap
        run -0 heaptap check --max-rss 70M $mode.htap
    done
}

@test "diff reports the change in RSS by part, and the metrics work in check and the exports" {
    SNAPSHOT_FIRST=1 run_traced 1 t.htap "$PROGRAMS/fragmentation" arenas
    run -0 heaptap diff t.snapshot-{1,2}.htap
    [[ $output == *"RSS: "*"+42."*"reclaimable free memory"*"+6.1 MiB"*"pinned free"*"malloc_trim"* ]]
    run -0 heaptap diff --markdown t.snapshot-{1,2}.htap
    [[ $output == *"| reclaimable free memory | +42."* ]]
    heaptap diff --json --metric pinned-bytes t.snapshot-{1,2}.htap | jq -e "$JQ_DEFINITIONS"'
        (.resident.delta | adds_up) and (.resident.delta.pinned_bytes | mib | near(6.1; 0.1)) and
        (.sites[0] | .name == "create_session" and (.delta | mib | near(6; 0.2)))'
    run -1 heaptap check --base t.snapshot-1.htap --max-growth 10% --metric pinned-bytes t.snapshot-2.htap
    [[ $output == *"pinned bytes"*create_session* ]]
    heaptap export --metric pinned-bytes -o t.csv t.snapshot-2.htap
    [[ $(head -n 2 t.csv) == *',pinned_bytes,pinned_error_bytes'*'"create_session"'*,6[0-9]*,0 ]]
    heaptap export -o copy.htap t.snapshot-2.htap
    diff <(heaptap report --json t.snapshot-2.htap | jq .resident) <(heaptap report --json copy.htap | jq .resident)
}

@test "top shows resident and pinned bytes" {
    start_background env HEAPTAP_RATE=1 HEAPTAP_OUTPUT=t.htap LD_PRELOAD="$LIBRARY" \
        "$PROGRAMS/fragmentation" arenas wait
    wait_until test -e ready
    run -0 heaptap top --metric pinned-bytes --delay 50ms --count 1 "$PID"
    [[ ${lines[1]} == *PINNED* && ${lines[2]} == *" 6."?" MiB"*create_session ]]
    run -0 heaptap top --metric resident-bytes --delay 50ms --count 1 "$PID"
    [[ ${lines[1]} == *RESIDENT* && $output == *"72.0 KiB"*create_session* ]]
}

@test "a scan changes nothing in the process, and starts no process under glibc" {
    start_background env HEAPTAP_OUTPUT=t.htap LD_PRELOAD="$LIBRARY" "$PROGRAMS/fragmentation" sparse wait
    wait_until test -e ready
    before=$(get_anonymous_bytes "$PID")
    heaptap snapshot "$PID"
    difference=$(($(get_anonymous_bytes "$PID") - before))
    ((difference > -65536 && difference < 1048576))
    # The page faults of children that were waited for.
    [[ $(cut -d ' ' -f 11 "/proc/$PID/stat") == 0 ]]
}

@test "a scan survives a seccomp filter that kills on one of its system calls" {
    ulimit -c 0
    [[ -z $(LD_PRELOAD=libjemalloc.so.2 env true 2>&1) ]] || skip "needs libjemalloc.so.2"
    for setup in clone memfd_create {clone,wait4,madvise,prctl}:libjemalloc.so.2; do
        IFS=: read -r call allocator <<<"$setup"
        LIBRARY="$LIBRARY $allocator" KILL_ON=$call run run_traced 64K "$call$allocator.htap" \
            "$PROGRAMS/fragmentation" random exit
        ((status != 77)) || skip "cannot install seccomp filters"
        ((status == 0))
        assert_report "$call$allocator.htap" '.complete and (.resident_at_end | adds_up)'
    done
    assert_report clone.htap '.resident_at_end.reclaimable_bytes > 30e6'
    assert_report clonelibjemalloc.so.2.htap '.resident_at_end.reclaimable_bytes == null'
}

@test "a process that is killed during a scan leaves its whole trace and no process" {
    [[ -z $(LD_PRELOAD=libjemalloc.so.2 env true 2>&1) ]] || skip "needs libjemalloc.so.2"
    start_background env HEAPTAP_RATE=1 HEAPTAP_OUTPUT=t.htap LD_PRELOAD="$LIBRARY libjemalloc.so.2" \
        "$PROGRAMS/fragmentation" random wait
    wait_until test -e ready
    parent=$PID
    start_background bash -c 'while heaptap snapshot "$0"; do :; done' "$parent"
    copy=$(timeout 30 bash -c 'until read -r copy _ < <(cat /proc/"$0"/task/*/children); [[ $copy ]]; do :; done
        kill -KILL "$0"; echo "$copy"' "$parent")
    wait "$parent" || true
    has_exited() { [[ $(ps -o state= -p "$copy") != [RSDT] ]]; }
    wait_until has_exited
    assert_report t.htap '.allocated.count >= 6000 and .lost_events == 0'
}
