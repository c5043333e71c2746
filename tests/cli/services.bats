# Running process trees, and series of snapshots.
load common

MIB=1048576

teardown() {
    stop_background
}

# start_service MODE
start_service() {
    mkdir traces
    start_background env HEAPTAP_RATE=1 HEAPTAP_MODE="$1" HEAPTAP_OUTPUT=traces/ \
        LD_PRELOAD="$LIBRARY" "$PROGRAMS/service" workers
    wait_until test -e ready
}

# assert_report JQ_CONDITION ARGUMENT...; `mib` rounds down to whole MiB.
assert_report() {
    heaptap report --json "${@:2}" | jq -e "def mib: .bytes / $MIB | floor; $1" >/dev/null
}

# assert_running_service MODE
assert_running_service() {
    start_service "$1"
    wait_until assert_report '(.live | mib) == 5 and (.exited | mib) == 20' traces
    assert_report '.warnings == [] and ([.processes[] | select(.running)] | length) == 3
        and [.coverage.gaps[].kind] == [range(3) | "incomplete_trace"]' traces
    run -0 heaptap report traces
    [[ $output == *"is still running"*"Live in the running processes: 5.0 MiB"* ]]
    [[ $output == *"Exited processes: 20 of 23; at their ends, summed: 20.0 MiB"* ]]
    [[ $output != *"no end record"* && $output != *incomplete* ]]
    run -2 heaptap check --max-live 1G traces
    [[ $output == *"is still running"* ]]
    run -1 heaptap check --max-live 4M traces
    # The snapshot is then the latest state of its process, which still runs.
    heaptap snapshot "$PID"
    assert_report '(.live | mib) == 5' traces
    run -2 heaptap check --max-live 1G --process "$PID" traces
}

@test "live bytes of a running service are those of its running processes" {
    assert_running_service stream
    stop_background
    wait_until assert_report '(.live | mib) == 25 and .exited == null' traces
}

@test "the same holds in live mode" {
    assert_running_service live
}

@test "snapshot --children prints a directory with every descendant, and shared blocks once" {
    start_service live
    run -0 --separate-stderr heaptap snapshot --children "$PID"
    [[ $output == "$PWD/heaptap.$PID.tree-1" && $stderr == "Next: heaptap report $output" ]]
    assert_report '(.live | mib) == 5 and (.processes | length) == 3 and .coverage.complete' "$output"
    heaptap check --max-live 6M "$output"
    [[ $(heaptap snapshot --children "$PID") == *.tree-2 ]]
    heaptap diff --json "heaptap.$PID".tree-{1,2} | jq -e .coverage.complete
}

@test "a descendant that does not respond is a gap" {
    start_service live
    worker=$(head -n 1 workers)
    kill -STOP "$worker"
    run -0 --separate-stderr heaptap snapshot --children "$PID"
    [[ $stderr == *"process $worker is stopped"* ]]
    run -2 heaptap check --max-live 1G "$output"
    run -0 heaptap top --children --count 1 --delay 50ms "$PID"
    [[ ${lines[0]} == *"2 processes"*"1 more did not respond" ]]
}

@test "top --children shows the whole tree" {
    start_service live
    run -0 heaptap top --children --count 1 --delay 200ms "$PID"
    [[ ${lines[0]} == "service ($PID), 3 processes, at "*": live 5.0 MiB, growth "* ]]
    [[ ${lines[2]} == *"4.0 MiB"*" 0 B/s"*open_session && ${lines[3]} == *"1.0 MiB"*load_configuration ]]
}

@test "--children explains an untraced or absent process, and leaves no directory" {
    start_background sleep 60
    for command in snapshot top; do
        run -2 heaptap $command --children "$PID"
        [[ $output == *"is not traced"* ]]
        run -2 heaptap $command --children 2147483647
        [[ $output == *"no process 2147483647 is running" ]]
    done
    [[ -z $(find . -name '*.tree-*') ]]
}

# Checks each snapshot's time in the directory "series".
assert_live_at_each_snapshot() {
    local number time_ns
    for number in 1 2 3 4 5 6 7 8; do
        time_ns=$(heaptap report --json "series/s.snapshot-$number.htap" | jq .duration_ns)
        assert_report "(.peak | mib) == $((number + (number >= 3 && number <= 5 ? 60 : 0)))" \
            --live-at "${time_ns}ns" series
    done
}

@test "--live-at in a directory of snapshots gives the nearest one" {
    mkdir series
    HEAPTAP_MODE=live run_traced 1 series/s.htap "$PROGRAMS/service" series
    assert_live_at_each_snapshot
    time_ns=$(heaptap report --json series/s.snapshot-5.htap | jq .duration_ns)
    assert_report "(.live | mib) == 65 and .sites[0].name == \"run_batch\"
        and .snapshot_ns == [$time_ns, $time_ns]" --live-at "$((time_ns - 1000000))ns" series
    run -0 heaptap report --live-at "${time_ns}ns" series
    [[ $output == *"nearest snapshot, at"* ]]
    [[ $(heaptap export --format folded --live-at "${time_ns}ns" series) == *"run_batch $((60 * MIB))"* ]]
    run -2 heaptap report --live-at "${time_ns}ns" series/s.htap
}

@test "snapshots answer --live-at for the period that a size limit dropped" {
    mkdir series
    run_traced 1 series/s.htap "$PROGRAMS/service" series
    assert_live_at_each_snapshot
    rm series/*
    HEAPTAP_MAX_SIZE=200K run_traced 1 series/s.htap "$PROGRAMS/service" series
    assert_report '.events_since_ns > 0' series
    assert_live_at_each_snapshot
}
