#!/usr/bin/env bats
# bats file_tags=sanitized
# pprof, memtrace, MessagePack and Chrome exports of programs with known heaps.
# shellcheck disable=SC2154,SC2016
load common

FIXTURES=$ROOT/tests/fixtures
EXACT=$BATS_FILE_TMPDIR/exact.htap
SAMPLED=$BATS_FILE_TMPDIR/sampled.htap

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    run_traced 1 exact.htap "$PROGRAMS/snapshot_rounds" exact 3
    run_traced 256 sampled.htap "$PROGRAMS/snapshot_rounds" sampled 3 14
}

# get_pprof_total PROFILE TYPE
get_pprof_total() {
    go tool pprof -top -unit=B -sample_index="$2" "$1" | sed -n 's/.* of \([0-9]*\)B\? total$/\1/p'
}

# assert_totals_close FIRST SECOND FIELD...: each FIELD differs by less than 2%.
assert_totals_close() {
    { heaptap report --json "$1" && heaptap report --json "$2"; } |
        jq -es 'all(($ARGS.positional[] / ".") as $path | map(getpath($path)); .[0] / .[1] - 1 | fabs < 0.02)' --args "${@:3}"
}

@test "go tool pprof shows the same totals as report" {
    for input in "$EXACT" "$SAMPLED" "$FIXTURES/memtrace/shop.ctf" "$FIXTURES/ruby/storefront.mprof.gz"; do
        heaptap export "$input" -o heap.pb.gz
        for type in alloc_objects alloc_space inuse_objects inuse_space; do
            get_pprof_total heap.pb.gz "$type"
        done >actual
        heaptap report --json "$input" | jq '(.allocated, .live) | .count, .bytes | round' | diff - actual
    done
}

@test "pprof has the period, the mapping, its build id and inlined lines" {
    heaptap export "$SAMPLED" -o heap.pb.gz
    go tool pprof -raw heap.pb.gz >raw
    grep -x 'Period: 256' raw
    grep -F 'inuse_space/bytes[dflt]' raw
    build_id=$(readelf -n "$PROGRAMS/snapshot_rounds" | sed -n 's/.*Build ID: //p')
    grep "^1: .*/snapshot_rounds ${build_id:?}" raw
    line=$(grep -n 'malloc(1000)' "$ROOT/tests/programs/snapshot_rounds.c" | cut -d: -f1)
    grep -A1 "M=.* keep_one .*snapshot_rounds.c:${line}[: ]" raw | grep -E '^ +keep_blocks '
}

@test "pprof keeps brackets in names, and has the coverage gaps as comments" {
    printf '%s\n' 'main;<shop::Cart as core::clone::Clone>::clone 5' 'main;parser::operator() 7' >names.folded
    heaptap export names.folded -o names.pb.gz
    run -0 go tool pprof -top names.pb.gz
    [[ $output == *" parser::operator()"*" <shop::Cart as core::clone::Clone>::clone"* ]]
    head -c -20 "$EXACT" >truncated.htap
    heaptap export truncated.htap -o truncated.pb.gz
    gap=$(heaptap report --json truncated.htap | jq -er '.coverage.gaps[0].message')
    run -0 go tool pprof -comments truncated.pb.gz
    [[ $output == *"$gap"* ]]
}

@test "pprof follows filters and views, and omits metrics that the input lacks" {
    heaptap export "$EXACT" -o heap.pb.gz --require keep_ --hide keep_one --metric peak-bytes
    go tool pprof -top -unit=B heap.pb.gz >top
    grep -x 'Type: peak_space' top
    grep -E '^ +300000B +100% .* keep_blocks$' top
    # keep_one is inlined, and the rest of its frame keeps its address and mapping.
    go tool pprof -raw heap.pb.gz | grep -E '0x[1-9a-f][0-9a-f]* M=1 keep_blocks '
    printf 'a;\xff 2.5\nb 2.5\n' >stacks
    heaptap export stacks -o stacks.pb.gz
    go tool pprof -raw stacks.pb.gz | grep -xF 'alloc_space/bytes inuse_space/bytes[dflt]'
    [ "$(get_pprof_total stacks.pb.gz inuse_space)" = 5 ]
}

@test "a native trace keeps its stacks and totals as memtrace" {
    heaptap export "$EXACT" -o exact.ctf
    for metric in allocated-bytes live-bytes peak-count; do
        heaptap export --format folded --metric "$metric" --require _blocks "$EXACT" >expected
        grep -q keep_one expected
        heaptap export --format folded --metric "$metric" --require _blocks --source external exact.ctf | diff expected -
    done
    heaptap export "$SAMPLED" -o sampled.ctf
    assert_totals_close "$SAMPLED" sampled.ctf allocated.bytes live.bytes
}

@test "a native trace keeps its totals as MessagePack" {
    heaptap export "$EXACT" -o exact.mprof
    heaptap report --json --by class exact.mprof |
        jq -e '.sites[] | select(.name == "churn_blocks") | [.allocated.count, .allocated.bytes, .live.count] == [150, 30000, 0]'
    heaptap export "$SAMPLED" -o sampled.mprof
    assert_totals_close "$SAMPLED" sampled.mprof allocated.bytes allocated.count live.bytes live.count
}

@test "a block that several processes inherited is listed once" {
    for mode in stream live; do
        HEAPTAP_MODE=$mode run_traced 1 "$mode/" "$BUILD/hazards/bin/fork_inherits"
    done
    for input in stream "live --live-at end"; do
        read -ra arguments <<<"$input"
        heaptap report --json --require inject_leak "${arguments[@]}" | jq -c '[.allocated.count, .live.count]' >expected
        for format in memtrace msgpack; do
            heaptap export -f "$format" --require inject_leak "${arguments[@]}" | heaptap report --json - |
                jq -c '[.allocated.count, .live.count]' | diff expected -
        done
    done
    heaptap export -f chrome live | jq -e '[.traceEvents[].name] | index("sum of each process\u0027s heap") and (index("live heap") | not)'
}

@test "a trace that has only mappings exports them" {
    run_traced 1 mapper.htap "$PROGRAMS/mapper"
    heaptap export --source mmap -o mappings.htap mapper.htap
    heaptap export -o mappings.mprof mappings.htap
    assert_totals_close mappings.htap mappings.mprof live.bytes
}

@test "an export that needs data the input lacks fails, and keeps the existing output" {
    echo original | tee kept.ctf kept.mprof >kept.json
    run -2 heaptap export "$FIXTURES/ruby/storefront.mprof.gz" -o kept.ctf
    [[ $output == *"needs the time of each block"* ]]
    run -2 heaptap export "$FIXTURES/ruby/storefront.mprof.gz" -o kept.json
    [[ $output == *"has no times"* ]]
    run -2 heaptap export "$FIXTURES/folded/shop-unmerged.folded.gz" -o kept.mprof
    [[ $output == *"needs the size of each block"* ]]
    run -2 heaptap export "${EXACT%htap}snapshot-2.htap" -o kept.ctf
    [[ $output == *"add --live-at end"* ]]
    [ "$(cat kept.*)" = $'original\noriginal\noriginal' ]
    heaptap export "${EXACT%htap}snapshot-2.htap" -o kept.ctf --live-at end
    heaptap report --json --require keep_ kept.ctf | jq -e '.live.bytes == 200000'
}

@test "a Chrome trace has the counters and the snapshots" {
    heaptap export "$EXACT" --format chrome --require _blocks | jq -e '.traceEvents
        | (map(select(.name == "live heap")) | (map(.ts) | . == sort)
           and (map(.args.bytes) | max == 300200 and last == 300000))
        and any(.name == "RSS" and .args.bytes > 300000)
        and any(.name == "process_name" and .args.name == "snapshot_rounds")
        and map(select(.ph == "i") | .name) == ["snapshot 1", "snapshot 2", "snapshot 3"]'
}

@test "a Chrome trace has spans and marks, and follows a task across threads" {
    run_traced 1 spans.htap "$PROGRAMS/timeline"
    heaptap export spans.htap --format chrome | jq -c '.traceEvents[] | select(.ph | test("[BEbei]"))' >events
    jq -es 'map([.ph, .name]) == [["B", "outer"], ["i", "\"quoted\"\n\ufffd"], ["B", "inner"],
        ["E", "inner"], ["E", "outer"], ["b", "request"], ["e", "request"]]
        and .[-2].id2 == .[-1].id2 and .[-2].tid != .[-1].tid' events
}
