#!/usr/bin/env bats
# Each label that a view shows is distinct, and matches as a NAME.
load common

FIXTURES=$ROOT/tests/fixtures/htap

write_templates() {
    cat >names.folded <<'END'
main;llvm::PassManager<llvm::Module, llvm::AnalysisManager<llvm::Module> >::run(llvm::Module&) 1
main;llvm::PassManager<llvm::Function, llvm::AnalysisManager<llvm::Function> >::run(llvm::Function&) 2
main;Table::insert(int) 4
main;Table::insert(std::basic_string<char, std::char_traits<char> > const&) 8
main;<app::Row as core::fmt::Debug>::fmt 16
main;<app::Row as core::fmt::Display>::fmt 32
main;app::grow::h0123456789abcdef 64
main;app::grow::hfedcba9876543210 128
main;void sort<Key<Outer<Inner<int> > >, AVeryLongComparatorTypeName<AnotherVeryLongTypeName> >(int) 256
main;void sort<Key<Outer<Inner<long> > >, AVeryLongComparatorTypeName<AnotherVeryLongTypeName> >(int) 512
END
}

get_live_bytes() {
    heaptap report --json "$@" | jq .live.bytes
}

# list_labels GROUPING INPUT: prints the last column of each row, without the total.
list_labels() {
    heaptap report --by "$1" --top all "$2" | sed -n "/  $1\$/,/  total\$/p" | sed '1d;$d;s/.*  //'
}

@test "a shortened name matches every instantiation in --require, --forbid, --hide and --callers" {
    write_templates
    for name in llvm::PassManager::run =llvm::PassManager::run PassManager::run 'llvm::Pa...er::run'; do
        [[ $(get_live_bytes --require "$name" names.folded) == 3 ]]
        [[ $(get_live_bytes --forbid "$name" names.folded) == 1020 ]]
        [[ $(heaptap export --format folded --hide "$name" names.folded | head -1) == 'main 3' ]]
        [[ $(heaptap report --json --callers "$name" names.folded | jq -c '[.callers[].value]') == '[2,1]' ]]
    done
    [[ $(get_live_bytes --require =app::Row::fmt names.folded) == 48 ]]
    [[ $(get_live_bytes --require =PassManager::run names.folded) == 0 ]]
}

@test "functions with one shortened name get distinct labels, and each selects only its row" {
    write_templates
    mapfile -t labels < <(list_labels function names.folded)
    [[ ${#labels[@]} == 10 ]]
    [[ ${labels[0]} =~ ^sort\ #[0-9a-f]{6}$ ]]
    [[ ${labels[6]} == 'Table::insert(basic_string const&)' ]]
    [[ ${labels[9]} == 'llvm::PassManager<Module>::run' ]]
    for index in "${!labels[@]}"; do
        [[ $(get_live_bytes --require "${labels[index]}" names.folded) == $((512 >> index)) ]]
        [[ $(get_live_bytes --require "=${labels[index]}" names.folded) == $((512 >> index)) ]]
    done
    run -0 heaptap report --callees main names.folded
    [[ $output == *'llvm::PassManager<Function>::run'* ]]
    run -0 heaptap report names.folded
    [[ $output == *'llvm::PassManager<Function>::run < main'* ]]
}

@test "labels with a file, line or module match, and cause no warning" {
    for grouping in line file module; do
        mapfile -t labels < <(list_labels "$grouping" "$FIXTURES/stream.htap")
        mapfile -t sizes < <(heaptap report --json --by "$grouping" "$FIXTURES/stream.htap" |
            jq '.sites[].allocated.bytes')
        ((${#labels[@]} > 0))
        for index in "${!labels[@]}"; do
            heaptap report --json --require "${labels[index]}" "$FIXTURES/stream.htap" >report.json
            jq -e ".allocated.bytes == ${sizes[index]} and .warnings == []" report.json
            heaptap report --metric allocated-bytes --callers "${labels[index]}" "$FIXTURES/stream.htap"
        done
    done
}

@test "an identifier matches no file or program, and a line matches no longer line number" {
    for name in demo demo.c:1 emo.c 'main (other.c)'; do
        heaptap report --json --require "$name" "$FIXTURES/stream.htap" | jq -e '.allocated.bytes == 0'
    done
}

@test "a process's label selects one image, whose peak is its peak_bytes" {
    for mode in stream live; do
        # shellcheck disable=SC2016
        heaptap run --rate 1 --mode "$mode" -o "$mode.htap" -- \
            bash -c 'text=$(printf %300000s); (: "$text"); exec bash -c "ls /; :"' >/dev/null
        heaptap report --json "$mode.htap" >all.json
        mapfile -t labels < <(jq -r '.processes[].name' all.json)
        [[ $(printf '%s\n' "${labels[@]}" | grep -c '^bash (pid [0-9]*, #[12])$') == 2 ]]
        for index in "${!labels[@]}"; do
            heaptap report --json --by process --process "${labels[index]}" "$mode.htap" >one.json
            jq -e --slurpfile all all.json --argjson index "$index" '
                .peak.bytes == $all[0].processes[$index].peak_bytes and .warnings == [] and
                ([.processes[].peak_bytes | values] | length) == 1 and
                (.sites | map(.name) - [$all[0].processes[$index].name]) == []' one.json
        done
        run -0 heaptap report --process "${labels[0]}" "$mode.htap"
        [[ ${lines[0]} == 'bash (pid '* ]]
    done
}

@test "processes are ranked by their own peaks, not by their shares of the combined peak" {
    heaptap run --rate 1 -o tree.htap -- bash -c \
        'dd bs=8M count=1 </dev/zero; dd bs=4M count=1 </dev/zero; :' >/dev/null
    run -0 heaptap report --by process --metric peak-bytes tree.htap
    [[ ${lines[1]} == '  own peak '* && ${lines[2]} == '   8.0 MiB '* ]]
    [[ ${lines[3]} =~ ^\ +4.0\ MiB\ +0\ B\ .*dd\ \(pid ]]
    run -0 heaptap report tree.htap
    [[ $output == *$'Largest processes: each at its own peak\n  '*'8.0 MiB  dd (pid '* ]]
}

@test "in a diff of two runs, an id or label selects the same process or thread on both sides" {
    for size in 4 6; do
        heaptap run --rate 1 -o "$size.htap" -- bash -c \
            "dd bs=1M count=1 </dev/zero; dd bs=${size}M count=1 </dev/zero; :" >/dev/null
    done
    for input in 4.htap 6.htap; do
        pid=$(heaptap report --json "$input" | jq '.processes | max_by(.peak_bytes).pid')
        for filter in "--process=$pid" "--process=dd (pid $pid)" "--thread=$pid" "--thread=dd (thread $pid)"; do
            run -0 --separate-stderr heaptap diff --json --metric peak-bytes "$filter" 4.htap 6.htap
            [[ $(jq .total.delta <<<"$output") == $((2 << 20)) && -z $stderr ]]
        done
    done
    run -0 heaptap check --base 4.htap --metric peak-bytes --max-growth 60% --process "$pid" 6.htap
}

@test "an estimated block count has one notation in every section" {
    run -0 heaptap report "$FIXTURES/sampled.htap"
    [[ $output =~ Short-lived:\ ~[0-9,]+\ blocks\ ±[0-9]+%\ \( ]]
}

@test "a removed and an added function with one shortened name have distinct labels in a diff" {
    echo 'main;Table::insert(int) 4' >old.folded
    echo 'main;Table::insert(long) 8' >new.folded
    run -0 heaptap diff old.folded new.folded
    [[ $output == *'8 B  Table::insert(long) < main'*'0 B  Table::insert(int) < main'* ]]
}

@test "a filter in the traced process accepts the same labels as a report" {
    heaptap run --rate 1 -o all.htap -- "$PROGRAMS/findings"
    label=$(list_labels line all.htap | head -1)
    heaptap run --rate 1 --filter "--require '$label'" -o filtered.htap -- "$PROGRAMS/findings"
    expected=$(get_live_bytes --require "$label" all.htap)
    [[ $label == *' (findings.c:'* && $expected -gt 0 && $(get_live_bytes filtered.htap) == "$expected" ]]
}
