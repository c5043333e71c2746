# HEAPTAP_SNAPSHOT_AT. scripts/test-cgroups tests real cgroups, in a virtual machine.
load common

teardown() {
    stop_background
}

count_snapshots() {
    find . -name '*.snapshot-*.htap' | wc -l
}

# assert_live_mib TRACE MINIMUM MAXIMUM
assert_live_mib() {
    heaptap report --json "$1" | jq -e ".live.bytes / 1048576 | debug | . >= $2 and . <= $3"
}

@test "an RSS threshold causes one snapshot, and another only after RSS has fallen" {
    heaptap run --snapshot-at 60M -o a.htap -- "$PROGRAMS/ramp" 40 tick 64 a.snapshot-1.htap 70 \
        10 pause tick 64 a.snapshot-2.htap
    [[ $(count_snapshots) == 2 ]]
    assert_live_mib a.snapshot-1.htap 50 65
    assert_live_mib a.snapshot-2.htap 50 65
}

@test "a growth threshold is relative to its last snapshot, and HEAPTAP_KEEP bounds its files" {
    heaptap run --snapshot-at +100% --keep 2 -o a.htap -- "$PROGRAMS/ramp" tick 33 a.snapshot-1.htap \
        74 a.snapshot-2.htap 156 a.snapshot-3.htap 200
    [[ $(echo a.snapshot-*) == "a.snapshot-2.htap a.snapshot-3.htap" ]]
    assert_live_mib a.snapshot-2.htap 55 75
    assert_live_mib a.snapshot-3.htap 115 157
}

@test "periodic snapshots do not displace a threshold snapshot" {
    start_background heaptap run --snapshot-at 2M --interval 20ms --keep 1 -o a.htap -- \
        "$PROGRAMS/ramp" 4 finished
    wait_until compgen -G 'a.snapshot-[0-9][0-9]*.htap'
    touch finished
    wait "$PID"
    [[ $(count_snapshots) == 2 ]]
}

@test "thresholds that are not reached cause no snapshot" {
    heaptap run --snapshot-at ' 100 %, 1.5 TiB,+1G ,' -o a.htap -- "$PROGRAMS/ramp" 30
    [[ $(count_snapshots) == 0 ]]
}

@test "an invalid threshold is rejected with the valid forms" {
    for value in 90 0% 90%% -5% + 2X 1,5G '2G 90%'; do
        run -2 heaptap run --snapshot-at="$value" true
        [[ $output == *"is not a threshold; use an RSS"* ]]
    done
    run -2 heaptap run --snapshot-at 101% true
    [[ $output == *"'101%' is out of range; use 1% to 100%"* ]]
    run -2 heaptap run --snapshot-at 1G,2G,3G,4G,5G,6G,7G,8G,9G true
    [[ $output == *"at most 8 thresholds"* ]]
}
