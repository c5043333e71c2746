#!/usr/bin/env bats
# bats file_tags=sanitized
# Traces that users have kept: every version must read them. If a test here fails, fix the reader,
# and never the trace.
load common

setup() {
    cd "$BATS_TEST_TMPDIR" && cp -r "$ROOT"/tests/fixtures/htap/*.htap .
}

# get_totals INPUT [OPTION...]: bytes and blocks allocated, bytes at the peak, and bytes live.
get_totals() {
    heaptap report --json "$@" |
        jq -r '[.allocated.bytes, .allocated.count, .peak.bytes, .live.bytes] | join(" ")'
}

@test "the fixture traces are unmodified" {
    [[ $(cat {after-snapshot,graph,killed,live,sampled,snapshot,spans,stream}.htap \
        tree.htap/tree{,.1}.htap | sha256sum) == 3bcf9415b5f8cdfe* ]]
}

@test "each kind of trace has the program's totals, functions and lines" {
    for kind in stream:exit live:exit graph:exit snapshot:snapshot killed:none; do
        trace=${kind%:*}.htap
        [[ $(get_totals "$trace") == "1125000 154 1100000 115000" ]]
        heaptap report --json "$trace" | jq -e --arg ending "${kind#*:}" '
            .complete == ($ending != "none") and [.processes[].ending] == [$ending] and
            [.sites[] | [.name, .stack[0].line, .allocated.count, .live.bytes]] == [
                ["remember", 13, 100, 100000], ["lose", 30, 3, 15000],
                ["spike", 25, 1, 0], ["churn", 21, 50, 0]]'
    done
}

@test "a stream has each event" {
    heaptap dump stream.htap >events
    [[ $(grep -c ' alloc ' events) == 154 && $(grep -c ' free ' events) == 51 ]]
    [[ $(grep -c ' size=200 source=heap stack=.*main;churn$' events) == 50 ]]
}

@test "samples keep their weights and error" {
    [[ $(get_totals sampled.htap) == "2044507 1090 1078478 1031916" ]]
    heaptap report --json sampled.htap | jq -e '.rate_bytes == 4096 and .live.error_bytes == 119559'
}

@test "a snapshot and its trace are one process" {
    [[ $(get_totals snapshot.htap after-snapshot.htap) == "1145000 174 1100000 135000" ]]
    heaptap diff --json snapshot.htap after-snapshot.htap |
        jq -e '[.sites[] | [.name, .delta]] == [["remember", 20000]]'
}

@test "a graph has its leaks and its named holder" {
    run -1 heaptap leaks --json graph.htap
    jq -e '.whole and .bytes == 15000 and .direct.count == 3' <<<"$output"
    heaptap holders --json graph.htap |
        jq -e '[.holders[] | [.name, .retained_bytes, .retained_count]] == [["cache", 100000, 100]]'
}

@test "spans, marks and tasks select their blocks" {
    heaptap report --json --by span spans.htap | jq -e '.sites[] | select(.name == "request") |
        .live.bytes == 20000 and .spans == {count: 4, self_ns: 23483}'
    heaptap report --json --by task spans.htap |
        jq -e '.sites[] | select(.name == "client") | .live.bytes == 20000'
    [[ $(get_totals --allocated warm.. spans.htap) == "20000 20 20000 20000" ]]
}

@test "a forked tree counts inherited blocks once" {
    [[ $(get_totals tree.htap) == "1155000 184 1100000 145000" ]]
    heaptap report --json tree.htap |
        jq -e '.processes | sort_by(.pid) | length == 2 and .[1].parent_pid == .[0].pid'
}

@test "version 2: a rotated trace, and a tree with removed processes" {
    cp -r "$ROOT"/tests/fixtures/htap/v2/*.htap .
    [[ $(cat rotated.htap removed.htap/* | sha256sum) == cf63d3867eb5e29e* ]]
    [[ $(get_totals rotated.htap) == "307392796 150000 293361 289267" ]]
    heaptap report --json --allocated 107.1ms.. rotated.htap |
        jq -e '.events_since_ns == 107100000 and .allocated.count == 56789 and .coverage.complete'
    heaptap report --json removed.htap | jq -e '.allocated.bytes == 2074690 and
        any(.sites[]; .name == "[removed processes]" and .allocated.count == 800)'
}
