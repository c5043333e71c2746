# Files, directories, stdin and gzip as inputs, and invalid inputs.
# bats file_tags=sanitized
load common

get_totals() {
    "$HEAPTAP" report --json "$@" | jq -c '[.complete, .allocated.bytes, .live.bytes, .peak.bytes]'
}

@test "a trace reads the same from a file, a pipe, gzip and a directory, and counts once" {
    mkdir traces
    run_traced 1 traces/a.htap "$PROGRAMS/phases"
    local expected
    expected=$(get_totals traces/a.htap)
    [[ $expected == "[true,11"* ]]
    gzip -c traces/a.htap >a.gz
    "$HEAPTAP" export traces --format folded -o traces/a.folded
    "$HEAPTAP" export traces --size 64 -o traces/part.htap
    [ "$(get_totals - <traces/a.htap)" = "$expected" ]
    [ "$(gzip -c traces/a.htap | get_totals -)" = "$expected" ]
    [ "$(get_totals <(cat traces/a.htap))" = "$expected" ]
    [ "$(get_totals a.gz)" = "$expected" ]
    [ "$(get_totals traces traces/a.htap a.gz)" = "$expected" ]
}

@test "the error for an unreadable input has its name and the cause" {
    run_traced 1 newer.htap "$PROGRAMS/phases"
    printf '\011' | dd of=newer.htap bs=1 seek=8 conv=notrunc status=none
    : >empty.htap
    mkdir empty_directory
    cp "$PROGRAMS/phases" program
    local name cause
    while read -r name cause; do
        run -2 "$HEAPTAP" report "$name"
        [[ $output == *"$name: "*"$cause"* ]]
    done <<'END'
missing.htap No such file
empty.htap empty
program not a trace
newer.htap newer
empty_directory no traces
END
}

@test "a truncated file or gzip stream is reported with the offset; a bad file in a directory is skipped" {
    mkdir traces
    run_traced 1 traces/complete.htap "$PROGRAMS/phases"
    head -c -10 traces/complete.htap >truncated.htap
    gzip -c traces/complete.htap | head -c -40 >truncated.gz
    for name in truncated.htap truncated.gz; do
        run -0 --separate-stderr "$HEAPTAP" report --json "$name"
        [ "$(jq .complete <<<"$output")" = false ]
        # shellcheck disable=SC2154
        [[ $stderr == *"$name: "*"offset "[0-9]* ]]
    done
    : >traces/empty.htap
    run -0 --separate-stderr get_totals traces
    [ "$output" = "$(get_totals traces/complete.htap)" ]
    [[ $stderr == *"empty.htap: the file is empty"* ]]
}

@test "a directory may hold more files than the descriptor limit" {
    mkdir traces
    for ((i = 1; i <= 2000; i++)); do
        echo "main;work 5" >"traces/$i"
    done
    ulimit -n 64
    run -0 "$HEAPTAP" export traces --format folded --metric peak-bytes
    [ "$output" = "main;work 10000" ]
}

@test "another tool's profile has the same totals and sites after an export to htap" {
    for fixture in memtrace/shop.ctf ruby/storefront.mprof.gz folded/shop-unmerged.folded.gz; do
        "$HEAPTAP" export "$ROOT/tests/fixtures/$fixture" -o copy.htap
        diff <("$HEAPTAP" report --json "$ROOT/tests/fixtures/$fixture" | jq '.allocated, .live, .peak, .sites') \
            <("$HEAPTAP" report --json copy.htap | jq '.allocated, .live, .peak, .sites')
    done
    run -2 "$HEAPTAP" report copy.htap --lifetime ..1s
    [[ $output == *"has no times"* ]]
}
