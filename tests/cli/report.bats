#!/usr/bin/env bats
# bats file_tags=sanitized
# `report` and `dump` on programs with known heaps.
load common

setup_file() {
    export TRACE=$BATS_FILE_TMPDIR/findings.htap
    "$BATS_TEST_DIRNAME/record_evenly" "$TRACE" log_event \
        env HEAPTAP_RATE=1 HEAPTAP_OUTPUT="$TRACE" LD_PRELOAD="$LIBRARY" "$PROGRAMS/findings"
}

# get_first_row HEADING: the first row of that section of $output.
get_first_row() {
    grep -A1 "^$1" <<<"$output" | tail -n 1
}

@test "report attributes each finding to the user's function, with its line and callers" {
    run -0 heaptap report "$TRACE"
    [[ ${lines[0]} == *"exited with status 0. Values are exact." ]]
    [[ $(get_first_row Peak) == *"64.0 MiB"*"sort_everything (findings.c:"*") < main" ]]
    [[ $(get_first_row "Live at the end") == *"390.6 KiB"*"log_event (findings.c:"*") < serve < main" ]]
    [[ $(get_first_row Short-lived) == *format_reply* ]]
    [[ $(get_first_row "Own mappings") == *"8.0 MiB"*map_arena* ]]
    [[ $output != *xmalloc* && $output != *±* ]]
    ((${#lines[@]} < 40))
}

@test "report --json has exact values per site, and RSS parts that sum to the total" {
    heaptap report --json "$TRACE" >report.json
    jq -e '.complete and .lost_events == 0 and .live.error_bytes == 0' report.json
    jq -e '[.sites[] | [.name, .allocated.count, .live.bytes, .peak.bytes]] == [
        ["log_event", 400, 400000, 10000], ["alloc_settings", 2, 3018, 3018],
        ["sort_everything", 1, 0, 67108864], ["format_reply", 4000, 0, 0]]' report.json
    jq -e '[.sites[0].stack[].function] == ["log_event", "serve", "main"]' report.json
    jq -e '.resident | .bytes == .heap_bytes + .slack_bytes + .mapping_bytes + .file_bytes +
        .heaptap_bytes' report.json
}

@test "report flags a leak as growing, but not start-up allocations" {
    run -0 heaptap report "$TRACE"
    [[ $(get_first_row "Growing steadily") == *log_event* ]]
    heaptap report --json "$TRACE" | jq -e '[.sites[] | select(.growing).name] == ["log_event"]'
}

@test "report --by sums to the total for every grouping" {
    for by in function line file module thread size span process task; do
        heaptap report --json --by "$by" "$TRACE" |
            jq -e '([.sites[].allocated.bytes] | add) == .allocated.bytes'
        run -0 heaptap report --by "$by" "$TRACE"
        [[ ${lines[-1]} == *"393.6 KiB"*total ]]
    done
    heaptap report --json --by size "$TRACE" | jq -e '.sites[0].name == "512..1023"'
}

@test "report --hide attributes blocks to the caller, and --top limits the rows" {
    heaptap report --json --hide log_ --top 1 "$TRACE" | jq -e '[.sites[].name] == ["serve"]'
}

@test "report --callers and --callees split a function's weight" {
    heaptap report --json --metric allocated-count --callers =xmalloc --callees serve "$TRACE" >calls
    jq -e '.callers[0] | .value == 4402 and .calls[0] == {name: "format_reply", value: 4000, error: 0}' calls
    jq -e '[.callees[0].calls[].value] == [4000, 400]' calls
    run -0 heaptap report --callers log_event "$TRACE"
    [[ ${lines[-1]} == *"100%  serve" ]]
    run -2 heaptap report --callers nobody "$TRACE"
    [[ $output == *"no function that matches 'nobody'"* ]]
}

@test "report skips the frames of C++ and Rust containers" {
    run_traced 1 cxx.htap "$PROGRAMS/findings_cxx"
    run -0 heaptap report cxx.htap
    [[ $(get_first_row Short-lived) == *"  shop::Cart::render_labels (findings_cxx.cpp:"* ]]
    rustc -O -g -o findings "$ROOT/tests/programs/findings.rs"
    run_traced 1 rust.htap ./findings
    run -0 heaptap report rust.htap
    [[ $(get_first_row Short-lived) == *"  findings::render_labels (findings.rs:"* ]]
}

@test "report detects a stripped allocator wrapper by its many callers" {
    strip -o stripped "$PROGRAMS/findings"
    run_traced 1 stripped.htap ./stripped
    heaptap report --json stripped.htap |
        jq -e '.sites[0] | (.name | startswith("stripped+0x")) and .allocated.count == 400'
}

@test "report warns about too few samples, and does not show no samples as zero" {
    # About 24 of its blocks are sampled, but only one is ever live.
    run_traced 16K few.htap "$PROGRAMS/findings" 5
    run -0 heaptap report --require format_reply few.htap
    [[ $output == *"oo few samples"* ]]
    run_traced 1T none.htap "$PROGRAMS/findings_cxx"
    run -0 heaptap report none.htap
    [[ $output == *"No allocation was sampled"*"not zero"* ]]
    heaptap report --json none.htap | jq -e '.live.error_bytes > 0'
}

@test "report explains an empty match, a truncated trace and an unsupported query" {
    run -0 heaptap report --require nobody "$TRACE"
    [[ $output == *"The filter matches nothing."* ]]
    head -c $(($(stat -c %s "$TRACE") / 2)) "$TRACE" >truncated.htap
    run -0 --separate-stderr heaptap report truncated.htap
    [[ $(grep -c killed <<<"$output") == 1 && $output == *"is incomplete"* && $stderr == *offset* ]]
    run -2 heaptap report --by class "$TRACE"
    [[ $output == *"records no Ruby objects"* ]]
    run -2 heaptap report --by colour "$TRACE"
    [[ $output == *"'colour' is none of: function line"* ]]
    echo 'main;load 5' >stacks
    run -2 heaptap report --by thread stacks
    heaptap report --json stacks | jq -e '.live.bytes == 5 and .live.count == null'
}

@test "report, dump and export escape control characters in names" {
    printf 'main;\033[2Jbad\302\233\377 5\n' >stacks
    for command in report "report --by function" "report --json" dump "dump --json" \
        "export -f csv" "export -f folded" "report --callers bad"; do
        # shellcheck disable=SC2086
        run -0 heaptap $command stacks
        [[ $output == *bad* ]]
        run -1 env LC_ALL=C grep -P '[^\x20-\x7e]' <<<"$output"
    done
}

@test "dump prints the same events as text and as JSON" {
    heaptap dump "$TRACE" >text
    heaptap dump --json "$TRACE" >json
    [[ $(wc -l <text) == $(jq -s length json) ]]
    [[ $(grep -c ' alloc .* task=0 .* size=1000 source=heap stack=.*main;serve;log_event;xmalloc$' text) == 400 ]]
    jq -se '[.[] | select(.event == "free")] | length == 4001' json
    jq -se '.[-1] | .event == "end" and .how == "exit"' json
    heaptap dump --json --size 1M.. --source heap --hide xmalloc "$TRACE" |
        jq -se '[.[] | select(.event == "alloc").stack[-1]] == ["sort_everything"]'
}

@test "report does not show the heap of a built-in allocator as empty" {
    run_traced 1 untraced.htap "$PROGRAMS/builtin_allocator"
    run -0 heaptap report untraced.htap
    [[ $output == *"its own built-in allocator"* && $output != *"Nothing was allocated"* ]]
    heaptap report --json untraced.htap | jq -e '.peak == null and .processes[0].own_allocator'
    run -2 heaptap check --max-peak 1M untraced.htap
}

@test "report infers neither heap size nor duration from a trace with no events" {
    run_traced 64K complete.htap "$PROGRAMS/findings"
    # Find the shortest prefix of the file that identifies the process.
    for ((bytes = 32; bytes < 1000; bytes += 8)); do
        head -c "$bytes" complete.htap >truncated.htap
        run heaptap report truncated.htap
        [[ $output == *"findings (pid"* ]] && break
    done
    [[ $output == *"ran at least"*"the program's memory use is unknown"* ]]
    [[ $output != *"probably under"* ]]
}

@test "report explains summed live bytes that exceed the peak of several processes" {
    mkdir runs
    for i in 1 2; do
        run_traced 1 "runs/$i.htap" "$PROGRAMS/findings"
    done
    run -0 heaptap report --require log_event runs
    [[ $output == *"Peak: 390.6 KiB"*"Live at each process's end, summed: 781.3 KiB"* ]]
    run -0 heaptap report --require log_event --by process runs
    [[ $output == *"Live bytes are measured at each process's end"* ]]
}

@test "run's summary mentions mappings only if they exceed the heap" {
    run -0 heaptap run --rate 1 "$PROGRAMS/mapper"
    [[ $output == *"Own mappings (mmap), outside the heap: 48.0 MiB"* ]]
    run -0 heaptap run --rate 1 "$PROGRAMS/findings"
    [[ $output != *"Own mappings"* ]]
}
