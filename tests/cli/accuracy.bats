#!/usr/bin/env bats
# Compares totals with known heaps and valgrind, and stacks with libgcc's unwinder.
load common

ACCURACY=$BUILD/accuracy
WORKLOADS=$ROOT/tests/workloads
export PYTHONMALLOC=malloc

# bats test_tags=aarch64,aarch64-extensions
@test "rate 1 is exact for each allocation function, streamed and live" {
    # Allocated, peak and live, each as bytes and count, then the error.
    bytes=0
    for name in malloc calloc realloc reallocarray posix_memalign aligned_alloc memalign valloc \
        pvalloc; do
        bytes=$((bytes + 65536))
        echo "by_$name $((10 * bytes)) 10 $((7 * bytes)) 7 $((5 * bytes)) 5 0"
    done >expected
    cat >>expected <<END
by_first_size 100 1 0 0 0 0 0
by_resizing 5300 2 300 1 300 1 0
by_spike 10000000 1 10000000 1 0 0 0
total $((450 * 65536 + 10005400)) 94 $((315 * 65536 + 10000300)) 65 $((225 * 65536 + 300)) 46 0
END
    for mode in stream live; do
        HEAPTAP_MODE=$mode run_traced 1 "$mode.htap" "$ACCURACY/known_heap"
        "$HEAPTAP" report --json --by function "$mode.htap" |
            jq -r '., .sites[] | [.name // "total"] + ([.allocated, .peak, .live]
                | map(.bytes, .count) + [map(.error_bytes) | add]) | join(" ")' >actual
        diff <(sort expected) <(sort actual)
    done
}

@test "totals of a real program equal valgrind's" {
    query='create table t as with recursive n(i) as (select 1 union all select i + 1 from n
        where i < 3000) select i, hex(zeroblob(i % 90)) s from n; select count(distinct s) from t'
    valgrind --run-libc-freeres=no --run-cxx-freeres=no --undef-value-errors=no \
        --log-file=valgrind.log sqlite3 :memory: "$query"
    run_traced 1 trace.htap sqlite3 :memory: "$query"
    expected=$(tr -d , <valgrind.log |
        awk '/in use at exit/ { live = $6 " " $9 } /total heap usage/ { print $9, $5, live }')
    actual=$("$HEAPTAP" report --json trace.htap |
        jq -r '[.allocated, .live] | map(.bytes, .count) | join(" ")')
    echo "valgrind: $expected; heaptap: $actual"
    [[ $actual == "$expected" ]]
}

# Each size has 800 independent estimates: four sites in 200 runs. A site has over 100 samples, or
# above the rate over 10 misses, so the intervals' coverage is 95% with a standard error of 0.8, and
# the mean's standard error is under 0.35%. Every limit is thus five standard errors away: a correct
# sampler fails about once in a million. Huge blocks are all sampled, so they are exact.
@test "estimates are unbiased, and their intervals contain the true value 95% of the time" {
    for run in {1..200}; do
        run_traced 256 "$run.htap" "$ACCURACY/size_classes"
    done
    "$HEAPTAP" symbolize . 2>/dev/null
    for run in {1..200}; do
        "$HEAPTAP" report --json --by function "$run.htap"
    done >reports.json
    jq -sr '{below: (8 * 8000), near: (256 * 400), above: (1024 * 1500), huge: (16384 * 20)} as $sizes
        | [.[].sites[]] as $sites | $sizes | keys[] as $size | ("allocated", "live") as $metric
        | ($sizes[$size] / (if $metric == "live" then 2 else 1 end)) as $truth
        | $sites | map(select(.name | startswith($size + "_"))[$metric])
        | [$size, $metric, length, (map(.bytes) | add / length / $truth),
           (map(select((.bytes - $truth | fabs) <= .error_bytes)) | length) / length]
        | join(" ")' reports.json | tee results
    [[ $(wc -l <results) == 8 ]]
    awk '$3 != 800 || $4 < 0.98 || $4 > 1.02 { exit 1 }
        $1 == "huge" ? $4 != 1 : $5 < 0.90 || $5 > 0.99 { exit 1 }' results
}

# assert_same_stacks RATE COMMAND...
assert_same_stacks() {
    rm -f trace.htap reference.*
    HEAPTAP_RATE=$1 HEAPTAP_DEPTH=2048 HEAPTAP_OUTPUT=trace.htap \
        LD_PRELOAD="$LIBRARY $ACCURACY/reference_unwinder.so" "${@:2}" >/dev/null
    echo -n "${2##*/} at rate $1: "
    "$ACCURACY/compare_stacks" trace.htap
}

# bats test_tags=aarch64-extensions
@test "stacks equal libgcc's through signal handlers, alloca and realigned frames" {
    local divisor=1
    if [[ $(uname -m) == x86_64 ]]; then
        readelf --debug-dump=frames "$ACCURACY/frames" | grep -q 'def_cfa_expression.*rbp.*deref'
    else
        divisor=10 # it is usually emulated
    fi
    for program in "$ACCURACY"/frames*; do
        assert_same_stacks 1 "$program" "$divisor"
        assert_same_stacks 500 "$program" "$divisor"
    done
}

@test "stacks equal libgcc's on the workloads" {
    cp "$WORKLOADS"/{objects.py,words.pl,orders.sql,group.jq,compile.cpp} .
    operations=10000000 documents=150
    if [[ -z ${FULL_WORKLOADS-} ]]; then
        sed -Ei 's/([1-9][0-9]*)00(0+)/\1\2/g' objects.py words.pl orders.sql group.jq
        echo 'template <int n> int f(int x) { return x > n ? x : f<n / 2>(x) + n; } int y = f<99>(3);' \
            >compile.cpp
        operations=20000 documents=1
    fi
    HEAPTAP_RUNTIMES=none assert_same_stacks 1 /usr/bin/python3 objects.py
    assert_same_stacks 1 perl words.pl
    assert_same_stacks 1 sqlite3 :memory: '.read orders.sql'
    assert_same_stacks 1 jq -nf group.jq
    assert_same_stacks 1 clang++-22 -O1 -c compile.cpp
    assert_same_stacks 4K clang++-22 -O1 -c compile.cpp
    assert_same_stacks 1 "$BUILD/bench/churn" "$operations"
    assert_same_stacks 1 "$BUILD/bench/parser" "$documents"
}
