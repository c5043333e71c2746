#!/usr/bin/env bats
# bats file_tags=sanitized
# Ruby dumps and folded stacks against their own tools' results, and in each text encoding.
# memtrace is tested in tests/unit/tool/import/memtrace.c.
# shellcheck disable=SC2154,SC2016
load common

FIXTURES=$ROOT/tests/fixtures
RUBY=$FIXTURES/ruby

# assert_matches_gem_report DUMP EXPECTED: totals, every row of every grouping, and repeated strings.
assert_matches_gem_report() {
    for grouping in gem:Gem file:File line:Location class:Class; do
        heaptap report "$1" --json --by "${grouping%:*}" >report.json
        jq -e --slurpfile gem "$2" --arg title "By ${grouping#*:}" '
            def rows(metric): [.sites[] | [.name, metric.bytes, metric.count] | select(.[2] > 0)] | sort;
            $gem[0] as $gem
            | {size: .allocated.bytes, count: .allocated.count} == $gem.total_allocated
            and {size: .live.bytes, count: .live.count} == $gem.total_retained
            and rows(.live) == ($gem.retained[$title] | sort)
            and rows(.allocated) == (($gem.all // $gem.retained)[$title] | sort)' report.json
    done
    heaptap report "$1" --json --by value >report.json
    jq -e --slurpfile gem "$2" '
        def strings_match(metric; $strings):
            [.sites[] | {text: .name, size: metric.bytes, count: metric.count} | select(.count > 0)]
            | length == $strings.distinct_values and (map(.size) | add) == $strings.size
            and (map(.count) | add) == $strings.count
            and ($strings.top | map(select(.text) | del(.rows))) - . == [];
        strings_match(.live; $gem[0].retained["Strings By Gem"])
        and strings_match(.allocated; ($gem[0].all // $gem[0].retained)["Strings By Gem"])' report.json
}

# assert_stacks_match FILE EXPECTED. Folded output has no line of weight 0, and no
# name that ends in a space.
assert_stacks_match() {
    heaptap export --format folded - <"$1" >merged
    jq -eRn --slurpfile expected "$2" '
        ([inputs | capture("(?<key>.*) (?<value>[0-9.]+)$") | .value |= tonumber] | from_entries) as $actual
        | $expected[0].merged | map(select(.[-1] > 0))
        | length == ($actual | length) and all(($actual[.[0] | sub(" $"; "_")] - .[-1] | fabs) < 1e-6)' merged
    heaptap report --json "$1" | jq -e --slurpfile expected "$2" '
        [.live, .peak, .allocated] | all((.bytes - $expected[0].total | fabs) <= 0.5)'
}

# Each encoding and line terminator yields the same output, and no warning.
assert_encoding_independent() {
    heaptap export --format folded "$1" >clean
    [ -s clean ]
    sed 's/$/\r/' "$1" >saved.crlf
    tr '\n' '\r' <"$1" >saved.cr
    { printf '\xef\xbb\xbf' && cat "$1"; } >saved.bom
    sed 's/^/\n \t\n/' "$1" >saved.blanks
    sed 's/$/ \t/' "$1" >saved.padded
    head -c -1 "$1" >saved.unfinished
    iconv -f UTF-8 -t UTF-16 saved.crlf >saved.utf16
    iconv -f UTF-8 -t UTF-16BE saved.bom >saved.utf16be
    gzip <saved.utf16 >saved.gz
    for file in saved.*; do
        heaptap export --format folded - <"$file" 2>&1 | cmp - clean
    done
}

@test "a Ruby heap dump and its conversion match the gem's report" {
    assert_matches_gem_report "$RUBY/storefront.heap.json.gz" "$RUBY/storefront.heap.expected.json"
    assert_matches_gem_report "$RUBY/storefront.heap.mprof.gz" "$RUBY/storefront.heap.expected.json"
}

@test "the gem's dump matches its report, also after a round trip through export" {
    assert_matches_gem_report "$RUBY/storefront.mprof.gz" "$RUBY/storefront.mprof.expected.json"
    heaptap export "$RUBY/storefront.mprof.gz" -o again.mprof
    assert_matches_gem_report again.mprof "$RUBY/storefront.mprof.expected.json"
}

@test "malformed lines of a heap dump are skipped and counted" {
    assert_matches_gem_report "$RUBY/damaged.heap.json" "$RUBY/damaged.heap.expected.json"
    run --separate-stderr -0 heaptap report --json "$RUBY/damaged.heap.json"
    [[ $stderr == *"damaged.heap.json: skipped 3 lines, first line 8: it is not one complete JSON"* ]]
    jq -e '.complete == false' <<<"$output"
}

@test "only the top-level keys of a heap dump line are read" {
    cat >heap <<'END'
{"memsize":1, "flags":{"memsize":99, "deep":[[{"file":"x"}], [], {}]}, "value":"\"}, \\", "address":"0x1"}
{ "address" : "0x2" , "memsize" : 2 , "line" : -1 , "file" : null , "value" : "a\u0000b" }
{"address":"0x3", "memsize":4, "clas{"address":"0x4", "memsize":8}
{"address":"0x5", "memsize":16}{"address":"0x6", "memsize":32}
{"address":"0x7", "memsize":-64}
{"address":"0x8", "memsize":128, "references":["0x1"}
{"address":"0x9", "memsize":256, "value":""}
END
    run --separate-stderr -0 heaptap report --json --by value heap
    [[ $stderr == *"skipped 4 lines, first line 3"* ]]
    jq -e '.complete and ([.sites[] | [.live.bytes, .name]] | sort)
        == [[1, "\"}, \\"], [2, "a\u0000b"], [256, ""]]' <<<"$output"
}

@test "gems are named as the gem names them" {
    jq -c 'keys_unsorted | to_entries[] | {address: "0x1", file: .value, memsize: pow(2; .key)}' \
        "$RUBY/gem-names.json" >heap
    heaptap report --json --by gem heap | jq -e --slurpfile names "$RUBY/gem-names.json" '
        ([.sites[] | [.name, .live.bytes]] | sort) == ([$names[0][]] | to_entries | group_by(.value)
        | map([.[0].value, (map(pow(2; .key)) | add)]))'
}

@test "a truncated MessagePack dump yields its complete objects" {
    gzip -dc "$RUBY/storefront.mprof.gz" >complete.mprof
    head -c 150 complete.mprof >truncated.mprof
    run --separate-stderr -0 heaptap report --json truncated.mprof
    [[ $stderr == *"truncated.mprof: read only up to offset 144"* ]]
    jq -e '.complete == false and .allocated.count == 2' <<<"$output"
}

@test "a query for data that the format lacks is an error" {
    printf 'a;b 1\n' >stacks
    run -2 heaptap report "$RUBY/storefront.mprof.gz" --lifetime 1ms..
    [[ $output == *time* ]]
    run -2 heaptap export "$RUBY/storefront.mprof.gz" --format folded --metric peak-bytes
    [[ $output == *peak* ]]
    run -2 heaptap export stacks --format folded --metric live-count
    [[ $output == *count* ]]
}

@test "a newer memtrace trace is rejected, and a corrupt one is read up to the corruption" {
    cp "$FIXTURES/memtrace/tiny.ctf" newer.ctf
    cp newer.ctf corrupt.ctf
    printf '\4' | dd of=newer.ctf bs=1 seek=28 conv=notrunc status=none
    run -2 heaptap report newer.ctf
    [[ $output == *"newer.ctf: "*"not version 1, 2 or 3"* ]]
    printf '\177' | dd of=corrupt.ctf bs=1 seek=708 conv=notrunc status=none
    run --separate-stderr -0 heaptap report --json corrupt.ctf
    [[ $stderr == *"offset 705: an event is of an unknown kind"* ]]
    jq -e '.complete == false and .allocated == (.allocated + {bytes: 56, count: 2, error_bytes: 0})' <<<"$output"
}

@test "folded stacks are merged" {
    assert_stacks_match "$FIXTURES/folded/shop-unmerged.folded.gz" "$FIXTURES/folded/shop-unmerged.expected.json"
}

@test "folded stacks from other profilers are merged" {
    [ -d "$ROOT/../shared" ] || skip "needs the large fixtures"
    for file in "$ROOT"/../shared/fixtures/folded/*.folded; do
        assert_stacks_match "$file" "${file%.folded}.expected.json"
        [ "$(jq .columns "${file%.folded}.expected.json")" = 1 ] ||
            heaptap export --format folded "$file" | diff - <(LC_ALL=C sort "$file")
    done
}

@test "a folded line ends in its weight" {
    printf '%s\n' '# total 9' 'a;b c 1.75' $'a;b c\t2.25' 'a;b  6.' 'a .5' 'a -3' 'a 1e3' 'a 7 ' \
        'a;bb 5000000000' 'a;b' 'z;  8' >stacks
    run --separate-stderr -0 heaptap export --format folded stacks
    [ "$output" = $'a 1007\na;b 6\na;b c 4\na;bb 5000000000\nz;_ 8' ]
    [[ $stderr == *"stacks: skipped 3 lines, first line 5: it does not end in"* ]]
}

@test "differential folded stacks have two sides" {
    printf 'a;grew 10 300\na;gone 7 0\n' >stacks
    heaptap report --json stacks | jq -e '.live.bytes == 300'
    [ "$(heaptap export --format folded stacks)" = $'a;gone 7 0\na;grew 10 300' ]
    # With a line of one weight, the file is not differential, and 10 is part of a name.
    echo 'a;plain 5' >>stacks
    [ "$(heaptap export --format folded stacks)" = $'a;grew_10 300\na;plain 5' ]
}

@test "prose and other JSON are not recognized as profiles" {
    printf 'Notes\nSee chapter 3\nand then stop.\n' >prose
    run -2 heaptap report prose
    printf '{"address":"1 Main St", "type":"home"}\n' >people
    run -2 heaptap report people
}

@test "folded stacks are read in any text encoding" {
    printf 'main;你好;Ċ 10\nmain;Привет мир 😀 20\n' >stacks
    assert_encoding_independent stacks
    grep -q 'main;你好;Ċ 10' clean
}

@test "a heap dump is read in any text encoding" {
    printf '{"address":"0x%s", "file":"商店/lib/😀.rb", "line":%s, "memsize":40}\n' 1 1 2 2 >heap
    assert_encoding_independent heap
    grep -q '商店/lib/😀.rb:2 40' clean
}
