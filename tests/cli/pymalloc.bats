#!/usr/bin/env bats
# The blocks of CPython's own allocators. PYTHON selects another interpreter than Debian's.
load common

PYTHON=${PYTHON:-/usr/bin/python3}

# record_blocks RATE INTERPRETER [OPTION...]: records t.htap of a script that allocates 100,000
# blocks of 333 bytes and 6,000 of 3,033, and frees half of each. Headers add up to 64 bytes.
record_blocks() {
    rm -f t.htap
    run_traced "$1" t.htap "${@:2}" -c 'import mmap, os, time
small = [bytes(300) for _ in range(100_000)]
large = [bytes(3000) for _ in range(6000)]
del small[::2], large[::2]
own = mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE)
time.sleep(0.1)
os._exit(0)'
}

# assert_counts MIN_SIZE MAX_SIZE ALLOCATED LIVE TOLERANCE_PERCENT
assert_counts() {
    local allocated live
    read -r allocated live < <(heaptap report --json --size "$1..$2" t.htap |
        jq -r '"\(.allocated.count | round) \(.live.count | round)"')
    echo "sizes $1 to $2: $allocated allocated, $live live"
    ((allocated * 100 >= $3 * (100 - $5) && allocated * 100 <= $3 * (100 + $5)))
    ((live * 100 >= $4 * (100 - $5) && live * 100 <= $4 * (100 + $5)))
}

# Each block is counted once, and only the script's own megabyte and frame stacks are mappings.
assert_counted_once() {
    assert_counts 333 397 100000 50000 "$1"
    assert_counts 3033 3097 6000 3000 "$1"
    heaptap report --json t.htap | jq -e '.coverage.gaps == [] and
        .mapped.live.bytes >= 1048576 and .mapped.live.bytes < 1200000'
}

@test "each Python object is counted once, and its arena is no mapping" {
    record_blocks 1 "$PYTHON"
    assert_counted_once 2
    heaptap report --json t.htap | jq -e '.resident.heap_bytes > 25e6 and .resident.mapping_bytes < 1e6'
}

@test "sampling has no bias, whether pymalloc or malloc provides a block" {
    # The standard deviation of each count is under 1.5%.
    record_blocks 2K "$PYTHON"
    assert_counted_once 8
}

@test "PYTHONMALLOC and development mode do not remove the hooks" {
    local allocator
    record_blocks 2K "$PYTHON" -X dev
    assert_counted_once 8
    for allocator in default debug malloc mimalloc; do
        PYTHONMALLOC=$allocator "$PYTHON" -c '' 2>/dev/null || continue
        PYTHONMALLOC=$allocator record_blocks 2K "$PYTHON"
        assert_counted_once 8
    done
}

@test "objects are counted once in the oldest, the newest and a free-threaded CPython" {
    local python
    for python in "$ROOT"/build/python/{3.10,3.15,3.14t}/bin/python; do
        [[ -x $python ]] || skip "needs $python, which scripts/test installs with micromamba"
        record_blocks 2K "$python"
        assert_counted_once 8
    done
    # From 3.15 on, the raw domain uses mimalloc too.
    PYTHONMALLOC=mimalloc_debug record_blocks 2K "$ROOT/build/python/3.15/bin/python"
    assert_counted_once 8
}

# assert_same_lines TRACE: each line of expected.json has those live bytes in TRACE, within 0.5%.
assert_same_lines() {
    heaptap report --json --by line --frames script --top 100 "$1" | jq -e --slurpfile expected expected.json '
        (.sites | map({(.name): .live.bytes}) | add) as $actual | $expected[0] | to_entries |
        map({key, expected: .value, actual: ($actual[.key] // 0)}) | debug |
        length >= 9 and all((.actual - .expected | fabs) <= .expected * 0.005)'
}

@test "live bytes by line are tracemalloc's, also while tracemalloc runs" {
    local script=$ROOT/tests/runtimes/live_objects.py
    "$PYTHON" "$script" tracemalloc >expected.json
    run_traced 1 alone.htap "$PYTHON" "$script"
    assert_same_lines alone.htap
    run_traced 1 both.htap "$PYTHON" "$script" tracemalloc >expected.json
    assert_same_lines both.htap
}

@test "without pymalloc in --runtimes, arenas are mappings" {
    HEAPTAP_RUNTIMES=python record_blocks 2K "$PYTHON"
    heaptap report --json --size 333..397 t.htap | jq -e '.live.count < 100'
    heaptap report --json t.htap | jq -e '.mapped.live.bytes > 30e6'
}

@test "with a pointer graph, objects are counted, and cause no leak and no gap" {
    HEAPTAP_GRAPH=1 record_blocks 2K "$PYTHON"
    assert_counted_once 8
    heaptap leaks t.htap
}

@test "an interpreter that is loaded by dlopen and initialized twice is traced" {
    local library
    library=$("$PYTHON" -c 'import sysconfig
print(*map(sysconfig.get_config_var, ("LIBDIR", "INSTSONAME")), sep="/")')
    [[ $library == *.a ]] && library=${library%.a}.so
    [[ -e $library ]] || skip "needs a shared libpython"
    cc -std=gnu2x -o embed_python "$ROOT/tests/runtimes/embed_python.c"
    PYTHONHOME=$("$PYTHON" -c 'import sys; print(sys.base_prefix)') \
        run_traced 1 t.htap ./embed_python "$library"
    heaptap report --json --size 333..349 t.htap | jq -e '.allocated.count >= 5000 and .live.count < 200'
    heaptap report --json --size 433..449 t.htap | jq -e '.live.count >= 5000 and .live.count < 5200'
}
