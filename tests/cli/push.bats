#!/usr/bin/env bats
# bats file_tags=sanitized
# `heaptap push` against a mock of Pyroscope on loopback.
# shellcheck disable=SC2154
load common

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    mkdir recorded
    run_traced 1 recorded/app.htap "$PROGRAMS/snapshot_rounds" recorded/app 4
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    export no_proxy=127.0.0.1
    unset PYROSCOPE_CREDENTIALS PYROSCOPE_TENANT_ID
    start_background /usr/bin/python3 -B "$BATS_TEST_DIRNAME/pyroscope_mock.py"
    wait_until test -f port
    URL=http://127.0.0.1:$(<port)
    mkdir out
    touch requests
}

teardown() {
    stop_background
}

# add_snapshots NUMBER...: moves recorded snapshots into out/ by rename, as the library does.
add_snapshots() {
    for number; do
        cp "$BATS_FILE_TMPDIR/recorded/app.snapshot-$number.htap" partial
        mv partial "out/app.snapshot-$number.htap"
    done
}

# get_confirmed_values SITE: [allocated count, bytes, live count, bytes] of each accepted request.
get_confirmed_values() {
    jq -cs --arg site "$1" 'map(select(.status == 200) | .sites[$site])' requests
}

has_requests() {
    [ "$(wc -l <requests)" -ge "$1" ]
}

@test "push sends allocation deltas, absolute live values, labels and the tenant" {
    add_snapshots 1 2 3
    heaptap push out --once --url "$URL/base/" --tenant team-a --label 'region=eu west&ü'
    [ "$(get_confirmed_values keep_blocks)" = '[[100,100000,100,100000],[100,100000,200,200000],[100,100000,300,300000]]' ]
    [ "$(get_confirmed_values churn_blocks)" = '[[50,10000,0,0],[50,10000,0,0],[50,10000,0,0]]' ]
    jq -es 'all(.path == "/base/ingest" and .service == "snapshot_rounds" and .tenant == "team-a"
        and .labels.region == "eu west&ü" and (.labels.pid | tonumber > 0) and .authorization == null
        and .types == ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"]
        and (.time_ns / 1e9 - now | fabs < 3600))' requests
}

@test "push sends nothing twice after a restart, even if old snapshots were deleted" {
    add_snapshots 1 2
    heaptap push out --once --url "$URL"
    heaptap push out --once --url "$URL"
    rm out/*.htap
    add_snapshots 4
    heaptap push out --once --url "$URL"
    add_snapshots 2 3
    heaptap push out --once --url "$URL"
    [ "$(get_confirmed_values keep_blocks | jq -c 'map([.[0], .[2]])')" = '[[100,100],[100,200],[200,400],[0,300]]' ]
}

@test "push keeps separate state for a new process that reuses a file name" {
    add_snapshots 1 2
    heaptap push out --once --url "$URL"
    rm out/*.htap
    run_traced 1 out/app.htap "$PROGRAMS/snapshot_rounds" out/app 1
    heaptap push out --once --url "$URL"
    [ "$(get_confirmed_values keep_blocks | jq -c '.[2:]')" = '[[100,100000,100,100000]]' ]
}

@test "push watches the directory, retries, locks its state, and exits on SIGTERM" {
    echo 503 429 >statuses
    start_background heaptap push out --url "$URL" 2>log
    add_snapshots 1
    wait_until has_requests 3
    run -2 heaptap push out --once --url "$URL"
    [[ $output == *"another heaptap push"* ]]
    add_snapshots 2
    wait_until has_requests 4
    kill "$PID"
    wait "$PID"
    grep -q "returned HTTP 503.*retrying" log
    heaptap push out --once --url "$URL"
    [ "$(jq -cs 'map([.status, .sites.keep_blocks[2]])' requests)" = '[[503,100],[429,100],[200,100],[200,200]]' ]
}

@test "push resends a snapshot whose retries were exhausted" {
    add_snapshots 1 2
    echo 200 503 500 >statuses
    run -2 heaptap push out --once --retries 1 --url "$URL"
    heaptap push out --once --url "$URL"
    [ "$(get_confirmed_values keep_blocks)" = '[[100,100000,100,100000],[100,100000,200,200000]]' ]
}

@test "push continues after a snapshot that stays rate limited" {
    add_snapshots 1 2
    echo 429 429 >statuses
    run -2 heaptap push out --once --retries 1 --url "$URL"
    [ "$(get_confirmed_values keep_blocks)" = '[[200,200000,200,200000]]' ]
}

@test "push does not repeat allocations that the server may have stored" {
    add_snapshots 1 2 3
    echo 200 0 200 504 >statuses
    run -0 heaptap push out --once --url "$URL"
    [[ $output == *"snapshot-2.htap: the server may have stored its allocations"* ]]
    [ "$(jq -cs 'map([.status, .sites.keep_blocks[0, 2]])' requests)" = \
        '[[200,100,100],[0,100,200],[200,0,200],[504,100,300],[200,0,300]]' ]
}

@test "push does not repeat allocations after it is killed during a request" {
    add_snapshots 1 2
    echo 1 >statuses
    start_background heaptap push out --url "$URL"
    wait_until has_requests 1
    kill -KILL "$PID"
    wait "$PID" || true
    heaptap push out --once --url "$URL"
    [ "$(jq -cs 'map(.sites.keep_blocks | [.[0, 2]])' requests)" = '[[100,100],[0,100],[100,200]]' ]
}

@test "push dates a snapshot by its file if the wall clock jumped" {
    add_snapshots 1 2
    touch -d @4000000000 out/app.snapshot-1.htap
    touch -d @1500000000 out/app.snapshot-2.htap
    heaptap push out --once --url "$URL"
    [ "$(jq -cs 'map(.time_ns / 1e9)' requests)" = '[4000000000,1500000000]' ]
}

@test "push continues after a rejected or corrupt snapshot, and carries its allocations over" {
    add_snapshots 1 2 3
    truncate -s -20 out/app.snapshot-2.htap
    echo 400 >statuses
    run -2 heaptap push out --once --url "$URL"
    [[ $output == *"snapshot-1.htap: the server returned HTTP 400: no"* ]]
    [[ $output == *"not sent: out/app.snapshot-2.htap"* ]]
    [ "$(get_confirmed_values keep_blocks)" = '[[300,300000,300,300000]]' ]
}

@test "push sends credentials to the server and never prints them" {
    add_snapshots 1
    printf '\xef\xbb\xbfme:hunter2\r\n' >secret
    echo 401 400 400 >statuses
    run -2 heaptap push out --once --url "$URL" --credentials secret
    [[ $output == *"check the credentials"* ]]
    all_output=$output
    run -2 heaptap push out --once --url "$URL" --credentials secret
    all_output+=$output
    PYROSCOPE_CREDENTIALS=hunter2 run -2 heaptap push out --once --url "$URL"
    all_output+=$output
    run -2 heaptap push out --once --url "${URL/\/\////me:hunter2@}"
    [[ $output == *"contains credentials"* ]]
    all_output+=$output
    run -2 heaptap push out --once --url "$URL" --credentials me:hunter2
    [[ $all_output$output != *hunter2* && $all_output != *bWU6* ]]
    [ "$(jq -cs 'map(.authorization)' requests)" = '["Basic bWU6aHVudGVyMg==","Basic bWU6aHVudGVyMg==","Bearer hunter2"]' ]
}

@test "push preserves totals when a profile exceeds the server's limits" {
    run_traced 1 out/wide.htap "$PROGRAMS/snapshot_rounds" out/wide 1 15
    heaptap push out --once --url "$URL"
    jq -e '.sites | .branch[2] + .["[smaller stacks]"][2] == 32768 and .keep_blocks[2] == 100' requests
}

@test "push stays under the server's burst limit when the names exceed 2 MiB" {
    {
        echo '#include <stdlib.h>'
        for i in {1..700}; do
            printf '[[gnu::constructor]] static void f%04000d(void) { if (!malloc(8)) abort(); }\n' "$i"
        done
    } >names.c
    cc -std=gnu2x -o names names.c "$ROOT/tests/programs/snapshot_rounds.c"
    run_traced 1 out/names.htap ./names out/names 1
    heaptap push out --once --url "$URL"
    jq -e '[.sites | with_entries(select(.key | test("^f0|smaller")))[][2]] | add == 700' requests
}

@test "push rejects invalid options before sending any request" {
    add_snapshots 1
    run -2 heaptap push out --once
    [[ $output == *--url* ]]
    run -2 heaptap push absent --once --url "$URL"
    [[ $output == *"absent: No such file"* ]]
    run -2 heaptap push out --once --url "$URL" --label a=1,b=2
    [[ $output == *"repeat --label"* ]]
    run -2 heaptap push out --once --url "$URL" --tenant $'a\r\nb'
    [[ $output == *"control character"* ]]
    [ ! -s requests ]
}
