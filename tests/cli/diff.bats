#!/usr/bin/env bats
# bats file_tags=sanitized
# `diff` and `check`, across a rebuild in another directory with shifted lines.
load common

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    { printf '\n\n\n' && cat "$ROOT/tests/programs/findings.c"; } >findings.c
    cc -O1 -g -fno-builtin -fno-inline -o findings findings.c
    run_traced 1 old.htap "$PROGRAMS/findings" 10
    run_traced 1 same.htap ./findings 10
    run_traced 1 doubled.htap ./findings 20
    run_traced 16K old-sampled.htap "$PROGRAMS/findings" 1000
    run_traced 16K same-sampled.htap ./findings 1000
    run_traced 16K doubled-sampled.htap ./findings 2000
}

setup() {
    cd "$BATS_TEST_TMPDIR" && cp "$BATS_FILE_TMPDIR"/*.htap .
}

@test "diff reports no change between two builds of the same source" {
    for by in function line file module thread process size; do
        run -0 heaptap diff --by "$by" --metric allocated-bytes old.htap same.htap
        [[ ${lines[-1]} == "No site changed." ]]
    done
}

@test "diff lists the site that grew first, with its exact delta" {
    run -0 heaptap diff old.htap doubled.htap
    [[ ${lines[2]} == *"+390.6 KiB"*"log_event (findings.c:"*") < serve < main" ]]
    heaptap diff --json --by line doubled.htap old.htap |
        jq -e '[.sites[] | [.delta, .error, .significant]] == [[-400000, 0, true]]'
}

@test "diff distinguishes significant changes from sampling error" {
    heaptap diff --json old-sampled.htap doubled-sampled.htap |
        jq -e '.sites[0] | .name == "log_event" and .significant and .error > 0'
    # Recorded exactly in OLD, and too small to be sampled in NEW.
    run_traced 1T unsampled.htap "$PROGRAMS/findings" 10
    heaptap diff --json old.htap unsampled.htap | jq -e '.total.delta < 0 and all(.sites[]; .significant | not)'
}

@test "diff matches functions despite Rust hashes and GCC clone suffixes" {
    printf '%s\n' 'main;app::load::h0123456789abcdef 10' 'main;parse.isra.0 7' >old
    printf '%s\n' 'main;app::load::hfedcba9876543210 10' 'main;parse.constprop.1 9' 'main;new 1' >new
    heaptap diff --json old new | jq -e '[.sites[].delta] == [2, 1]'
    run -0 heaptap diff --format folded old new
    [[ $output == $'main;app::load 10 10\nmain;new 0 1\nmain;parse 7 9' ]]
    echo "$output" >both
    heaptap diff --json both | jq -e '.total.before == 17 and .total.after == 20'
    heaptap export --format folded both | cmp - both
    run -2 heaptap diff old
    run -2 heaptap diff old.htap
    run -2 heaptap diff -o change.csv old new
}

@test "check compares exact traces with limits to the byte" {
    heaptap check --max-live 403018 --max-allocations 4403 --max-peak 65M old.htap
    run -1 heaptap check --max-live 403017 old.htap
    [[ $output == FAIL*"over by 1 B"*log_event* ]]
    run -1 heaptap check --max-allocations 4402 old.htap
    run -1 heaptap check --max-peak "64 MiB" old.htap
}

@test "check --max-growth fails a doubled leak and passes a rebuild" {
    for kind in "" -sampled; do
        heaptap check --base "old$kind.htap" --max-growth 10% "same$kind.htap"
        run -1 heaptap check --base "old$kind.htap" --max-growth 10% "doubled$kind.htap"
        [[ $output == *FAIL*log_event* ]]
    done
    heaptap check --base old.htap --max-growth 100% doubled.htap
}

@test "check exits with 2 for a truncated trace or invalid limits" {
    head -c -20 old.htap >truncated.htap
    run -2 heaptap check --max-peak 1G truncated.htap
    run -2 heaptap check old.htap
    run -2 heaptap check --max-growth 10% old.htap
    for growth in 0.1 -5% ten% 1e3% 10%%; do
        run -2 heaptap check --base old.htap --max-growth "$growth" same.htap
        [[ $output == *"expected a value like 10%"* ]]
    done
}

@test "check rejects a name filter that matches nothing, except with --max-allocations 0" {
    for filter in --require --span --thread --process; do
        run -2 heaptap check --max-live 0 $filter log_evnet old.htap
        [[ $output == *"no block matches the names"* && $output != *ok* ]]
        heaptap check --max-allocations 0 $filter log_evnet old.htap
    done
    run -2 heaptap check --base old.htap --max-growth 10% --require log_evnet doubled.htap
    run -2 heaptap check --max-live 0 --require log_evnet "$ROOT/tests/fixtures/htap/spans.htap"
    HEAPTAP_FILTER='--require log_evnet' run_traced 1 filtered.htap "$PROGRAMS/findings" 1
    run -2 heaptap check --max-live 0 filtered.htap
}

@test "check passes when the blocks that a filter selects no longer exist" {
    heaptap check --max-peak 0 --size 1G.. old.htap
    heaptap check --max-peak 0 --require log_event --size 1M.. old.htap
    heaptap check --max-live 0 --require format_reply --freed never old.htap
    run_traced 1 fixed.htap "$PROGRAMS/findings" 0
    heaptap check --base old.htap --max-growth 0 --require log_event fixed.htap
}

@test "diff warns when OLD is a later snapshot than NEW" {
    fixtures=$ROOT/tests/fixtures/htap
    run -0 heaptap diff "$fixtures/after-snapshot.htap" "$fixtures/snapshot.htap"
    [[ $output == *"pass the older input first"* ]]
    run -0 heaptap diff "$fixtures/snapshot.htap" "$fixtures/after-snapshot.htap"
    [[ $output != *"older input first"* ]]
    run -0 heaptap diff doubled.htap old.htap
    [[ $output != *"older input first"* ]]
}
