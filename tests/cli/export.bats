#!/usr/bin/env bats
# bats file_tags=sanitized
# The output handling of `export`, and its folded and CSV formats.
load common

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    printf '%s\n' 'main;walk;walk;leaf 5' 'main;load 3' 'main;walk;walk;leaf 2' >stacks
}

@test "folded output is merged, sorted and rewritten" {
    [[ $(heaptap export --format folded stacks) == $'main;load 3\nmain;walk;walk;leaf 7' ]]
    [[ $(heaptap export -f folded --collapse direct --hide load stacks) == $'main 3\nmain;walk;leaf 7' ]]
}

@test "folded output is the same live and offline" {
    run_traced 1 offline.htap "$PROGRAMS/findings"
    HEAPTAP_MODE=live run_traced 1 live.htap "$PROGRAMS/findings"
    for metric in {live,peak,allocated}-{bytes,count}; do
        heaptap export --metric "$metric" -o live.folded live.htap
        heaptap export --metric "$metric" -o offline.folded offline.htap
        cmp live.folded offline.folded
    done
    grep -q ';main;serve;format_reply;xmalloc 4000$' live.folded
    # With no --metric, the blocks that --live-at selects are listed although they were freed.
    heaptap export -f folded --live-at peak offline.htap | grep 'sort_everything;xmalloc 67108864$'
}

@test "a name that ends in a number does not read back as a second weight" {
    echo 'main;worker 2;leaf 5' >numbered
    [[ $(heaptap export -f folded --hide leaf numbered) == 'main;worker_2 5' ]]
}

@test "CSV cells are never formulas" {
    printf '%s\n' '=SUM(A1,"x") 9' '@cmd 4' >formulas
    heaptap export -o sites.CSV formulas
    [[ $(head -n 1 sites.CSV) == function,live_bytes,live_error_bytes,live_count,* ]]
    [[ $(tail -n 2 sites.CSV) == $'"\'=SUM(A1,""x"")",9,0,,9,0,,9,0,\n"\'@cmd",4,0,,4,0,,4,0,' ]]
}

@test "an option that the format would ignore is rejected" {
    run -2 heaptap export --by line -o lines.svg stacks
    [[ $output == *"--by has no effect on svg output"*csv* ]]
    run -2 heaptap diff --by line -o lines.svg stacks stacks
    [[ $output == *"--by has no effect on svg output"* ]]
    run -2 heaptap export --stacks -o sites.csv stacks
    [[ $output == *"--stacks has no effect on csv output"*heapsnapshot* && ! -e lines.svg && ! -e sites.csv ]]
}

@test "a failed export keeps the existing output, and leaves no temporary file" {
    mkdir out
    echo original >out/kept.csv
    run -2 heaptap export --by class -o out/kept.csv stacks
    run -2 heaptap export -o out/kept.csv missing
    run -2 bash -c 'trap "" XFSZ; ulimit -f 0; heaptap export -o out/kept.csv stacks'
    [[ $output == *"File too large"* ]]
    run -2 heaptap export -f folded -o stacks stacks
    [[ $(cat out/kept.csv) == original && $(ls -A out) == kept.csv && $(wc -l <stacks) == 3 ]]
}

@test "no input is overwritten, however it was specified" {
    mkdir traces
    run_traced 1 traces/complete.htap "$PROGRAMS/phases"
    cp traces/complete.htap copy
    run -2 heaptap export --size 64 -o traces/complete.htap traces
    [[ $output == *"is also an input"* ]]
    run -2 heaptap export -f folded --base traces -o traces/complete.htap copy
    # shellcheck disable=SC2094
    run -2 heaptap export --size 64 -o traces/complete.htap - <traces/complete.htap
    cmp copy traces/complete.htap
    gzip -k stacks
    run -2 heaptap export -f folded -o stacks.gz stacks.gz copy
    [[ $output == *"is also an input"* ]]
}

@test "links, modes, pipes and devices are preserved as outputs" {
    heaptap export -o expected.folded stacks
    install -m 640 /dev/null real.folded
    ln -s real.folded link.folded
    heaptap export -o link.folded stacks
    [[ -L link.folded && $(stat -c %a real.folded) == 640 ]]
    cmp real.folded expected.folded

    mkfifo pipe
    heaptap export -f folded -o pipe stacks &
    cmp pipe expected.folded
    echo first >log
    heaptap export -f folded -o /dev/stdout - <stacks >>log
    [[ -p pipe && $(wc -l <log) == 3 ]]
    run -2 heaptap export -f folded -o /dev/full stacks
    [[ $output == *"No space left"* ]]
}

@test "an unknown format, and a filter that matches nothing, are reported" {
    run -2 heaptap export -o out.xyz stacks
    [[ $output == *"cannot infer a format"*"folded svg"* ]]
    run -2 heaptap export --format png stacks
    run -0 heaptap export -f folded --require nobody stacks
    [[ $output == *"matches nothing"* ]]
}
