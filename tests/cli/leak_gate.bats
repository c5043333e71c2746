#!/usr/bin/env bats
# The exit status of `leaks`, suppressions, and the limits and output formats of `check`.
# bats file_tags=sanitized
load common

# record_suite RATE [ARGUMENT...]: writes t.htap.
record_suite() {
    rm -f t.htap
    HEAPTAP_GRAPH=1 run_traced "$1" t.htap "$PROGRAMS/leak_suite" "${@:2}"
}

# get_suppressed_bytes PATTERN: applies that one rule to t.htap.
get_suppressed_bytes() {
    heaptap leaks --json --suppressions <(echo "leak:$1") t.htap | jq .suppressed.bytes
}

@test "a rule suppresses its blocks and those that they point to, and no other leak" {
    printf '%s\n' '# Known leaks' leak:vendor_init leak:removed_function >leaks.supp
    record_suite 1
    run -0 heaptap leaks --suppressions leaks.supp t.htap
    [[ $output == *"30.1 KiB in 101 blocks: leak:vendor_init"* ]]
    [[ $output == *"leak:removed_function (leaks.supp:3) matches nothing"* ]]
    record_suite 1 regress
    run -1 heaptap leaks --json --suppressions leaks.supp t.htap
    [ "$(jq -c '[.outcome, .whole, .bytes, .suppressed.bytes, .suppressed.rules[].count]' <<<"$output")" = \
        '["found",true,200,30800,101,0]' ]
}

@test "patterns match functions, files and modules, with LeakSanitizer's operators" {
    record_suite 1 regress
    while read -r pattern expected; do
        [ "$(get_suppressed_bytes "$pattern")" = "$expected" ]
    done <<'CASES'
se_head 200
^parse_header$ 200
^arse_header 0
parse_heade$ 0
^parse$ 0
^p*_*r$ 200
header*parse 0
e_header$ 200
parse.header 0
create_entry 30000
parse_header(int,std::function<void()>) 200
^parse_header( 200
parse(int) 0
parse_header()::{lambda 0
*(int) 0
^main$ 31000
leak_suite.c$ 31000
programs/leak_suite$ 31000
libc.so 31000
* 31000
CASES
}

@test "a block counts for the rule of its innermost matching frame, across files" {
    record_suite 1 regress
    echo 'leak:^main$' >first.supp
    echo 'leak:parse_header' >second.supp
    run -0 heaptap leaks --json --suppressions first.supp --suppressions second.supp t.htap
    [ "$(jq -c '[.suppressed.rules[] | .file, .bytes]' <<<"$output")" = '["first.supp",30800,"second.supp",200]' ]
}

@test "a suppression file may have a BOM, CRLF and blanks; other errors name their line" {
    record_suite 1
    printf '\xef\xbb\xbf# Known\r\n\r\n \tleak: ^vendor_init$ \t\r\n  ' >leaks.supp
    run -0 heaptap leaks --suppressions leaks.supp t.htap
    printf '\n{\n' >leaks.supp
    run -2 heaptap leaks --suppressions leaks.supp t.htap
    [[ $output == *"leaks.supp:2: expected leak:PATTERN"*valgrind* ]]
    echo leak: >leaks.supp
    run -2 heaptap leaks --suppressions leaks.supp t.htap
    [[ $output == *"leaks.supp:1: the pattern is empty"* ]]
    echo leak:main | iconv -t UTF-16 >leaks.supp
    run -2 heaptap leaks --suppressions leaks.supp t.htap
    [[ $output == *UTF-16* ]]
    for path in missing.supp .; do
        run -2 heaptap leaks --suppressions $path t.htap
        [[ $output == *"--suppressions: $path: "* ]]
    done
}

@test "leaks is inconclusive if a filter or a rule needs a stack that was not sampled" {
    record_suite 1000G regress
    echo leak:vendor_init >leaks.supp
    for option in --forbid=vendor_init --suppressions=leaks.supp; do
        run -2 heaptap leaks "$option" t.htap
        [[ $output == Inconclusive*"--rate 1"* ]]
        run -2 heaptap leaks --json "$option" t.htap
        [ "$(jq -c '[.whole, .bytes, .unevaluated.bytes]' <<<"$output")" = '[false,0,31000]' ]
    done
    run -1 heaptap leaks --process leak_suite t.htap
    run -0 heaptap leaks --forbid vendor_init --size 1M.. t.htap
}

@test "a process that aborts makes leaks inconclusive, unless it is excluded or a leak is found" {
    # shellcheck disable=SC2016
    heaptap run --graph --rate 1 -o tree -- sh -c '"$0" regress abort; "$0"; /bin/true' "$PROGRAMS/leak_suite"
    echo leak:vendor_init >leaks.supp
    run -2 heaptap leaks --suppressions leaks.supp --size 100.. tree
    [[ $output == Inconclusive*"leak_suite (pid "*"has no graph"* ]]
    run -1 heaptap leaks tree
    run -0 heaptap leaks --process true tree
}

@test "the entries that --top omits are totalled" {
    record_suite 1 regress
    run -1 heaptap leaks --json --top 1 t.htap
    [ "$(jq -c '[.leak_count, .leaks[].bytes, .omitted.bytes, .omitted.count]' <<<"$output")" = '[3,30000,1000,2]' ]
}

@test "--max-leaked counts the bytes that are lost and not suppressed" {
    record_suite 1 regress
    echo leak:vendor_init >leaks.supp
    run -0 heaptap check --max-leaked 200 --suppressions leaks.supp t.htap
    [[ $output == "ok     leaked bytes: 200 B, limit 200 B"*"101 blocks: leak:vendor_init" ]]
    run -1 heaptap check --max-leaked 199 --suppressions leaks.supp t.htap
    [[ $output == "FAIL   leaked bytes: 200 B, limit 199 B, over by 1 B"*parse_header* ]]
    run -2 heaptap check --max-peak 1G --suppressions leaks.supp t.htap
    run_traced 1 plain.htap "$PROGRAMS/leak_suite"
    run -2 heaptap check --max-leaked 1G plain.htap
    [[ $output == *"no pointer graph"* ]]
}

@test "--max-leaked is inconclusive only if the unevaluated blocks could exceed the limit" {
    record_suite 1000G regress
    echo leak:vendor_init >leaks.supp
    run -0 heaptap check --max-leaked 31000 --suppressions leaks.supp t.htap
    run -2 --separate-stderr heaptap check --json --max-leaked 30999 --suppressions leaks.supp t.htap
    [ "$(jq -c '[.status, .coverage.gaps[].kind]' <<<"$output")" = '["inconclusive","unsampled_blocks"]' ]
}

@test "--max-rss counts touched memory, also in a process that exits at once" {
    # shellcheck disable=SC2016
    run_traced 64K t.htap perl -e 'vec($text, 64 << 20, 8) = 1'
    run -0 heaptap check --max-rss 100M t.htap
    run -1 heaptap check --max-rss 60M t.htap
    [[ $output == "FAIL   peak RSS: "* ]]
    echo 'main;work 100' >stacks.folded
    run -2 heaptap check --max-rss 60M stacks.folded
    [[ $output == *"no RSS samples"* ]]
}

@test "check --json has the value, limit and sites of each check" {
    run_traced 1 base.htap "$PROGRAMS/leak_suite"
    record_suite 1 regress
    run -1 --separate-stderr heaptap check --json --max-peak 1M --max-leaked 0 --base base.htap \
        --max-growth 0 --metric live-bytes t.htap
    jq -e '.status == "failed" and .leaks.bytes == 31000 and
        [.checks[] | [.option, .status, .value, .limit, .delta]] == [["max-peak", "ok", 31000, 1048576, null],
            ["max-leaked", "failed", 31000, 0, null], ["max-growth", "failed", 31000, null, 200]] and
        .checks[1].sites[0].value == 30000 and .checks[2].sites[0].delta == 200' <<<"$output"
    run -2 heaptap check --json --markdown --max-peak 1M t.htap
}

# shellcheck disable=SC2016
@test "function names are code spans in Markdown" {
    echo 'main 1' >old.folded
    printf '%s\n' 'main;operator|@user 300' 'main;a``b*c* 200' $'main;red\e[31m 100' >new.folded
    for command in "diff old.folded" "check --max-live 1" "check --base old.folded --max-growth 0"; do
        # shellcheck disable=SC2086
        run --separate-stderr heaptap $command new.folded --markdown
        [[ $output == *'| `operator\|@user` | '* && $output == *'| ``` a``b*c* ``` | '* ]]
        [[ $output == *'| `red\x1b[31m` | '* ]]
    done
    run -2 heaptap diff --markdown --json old.folded new.folded
}
