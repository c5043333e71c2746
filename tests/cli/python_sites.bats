#!/usr/bin/env bats
# Sites of Python programs, and their names in each command. PYTHON selects another interpreter.
load common

PYTHON=${PYTHON:-/usr/bin/python3}
WORKLOADS=$ROOT/tests/workloads
export PYTHONDONTWRITEBYTECODE=1

# A job and a package. Only the argument differs between small.htap and large.htap.
setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    mkdir -p site-packages/tables
    cat >site-packages/tables/__init__.py <<'PYTHON'
def read_table(row_count):
    return list(map(bytes, [300] * row_count))
PYTHON
    cat >job.py <<'PYTHON'
import ctypes, os, sys, tables
class Cache:
    def add(self, row_count):
        self.rows = tables.read_table(row_count)
def lose_buffers():
    for _ in range(20):
        ctypes.CDLL(None).malloc(100_000)
cache = Cache()
cache.add(int(sys.argv[1]))
lose_buffers()
os._exit(0)
PYTHON
    record_job small.htap 20000
    HEAPTAP_GRAPH=1 record_job large.htap 60000
}

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    cp "$BATS_FILE_TMPDIR"/{small,large}.htap .
}

teardown() {
    stop_background
}

# record_job TRACE ROW_COUNT
record_job() {
    PYTHONPATH=$BATS_FILE_TMPDIR/site-packages \
        run_traced 4K "$1" "$PYTHON" "$BATS_FILE_TMPDIR/job.py" "$2"
}

# assert_leak_is_first TRACE SCRIPT FUNCTION [SUFFIX]: the report's first site is the line of
# SCRIPT that has the comment "# leak".
assert_leak_is_first() {
    local line
    line=$(grep -n '# leak$' "$WORKLOADS/$2" | cut -d: -f1)
    heaptap report "$1" >report.txt
    cat report.txt
    grep -m1 '%.* blocks\?  ' report.txt | grep -F " $3 ($2:$line)${4:-}"
}

@test "a numpy and pandas job shows the line of its leak first" {
    "$PYTHON" -c 'import importlib.util as u; exit(not u.find_spec("pandas"))' || skip "needs pandas"
    run_traced 64K t.htap "$PYTHON" "$WORKLOADS/features.py" 50
    assert_leak_is_first t.htap features.py load_features ' via pandas'
}

@test "a multiprocessing pool shows the line of its leak first" {
    local method
    for method in fork spawn; do
        mkdir $method
        run_traced 64K $method "$PYTHON" "$WORKLOADS/pool.py" 120 $method
        assert_leak_is_first $method pool.py count_words
    done
}

@test "an asyncio server shows the line of its leak first, also in snapshots and top" {
    mkfifo input
    exec 4<>input
    start_background sh -c 'exec env "$@" <input >output 4>&-' sh HEAPTAP_MODE=live \
        HEAPTAP_OUTPUT=t.htap LD_PRELOAD="$LIBRARY" "$PYTHON" "$WORKLOADS/sessions.py" 2000 wait
    wait_until grep -qs 2000 output
    local old new
    old=$(heaptap snapshot "$PID")
    echo >&4
    wait_until grep -q 4000 output
    new=$(heaptap snapshot "$PID")
    assert_leak_is_first "$new" sessions.py handle_connection ' via json'
    heaptap diff "$old" "$new" | grep -A1 '^Grew:' | grep 'handle_connection (sessions.py:'
    heaptap top --count 1 --delay 100ms --rows 1 "$PID" | grep 'handle_connection$'
    exec 4>&-
    wait "$PID"
    assert_leak_is_first t.htap sessions.py handle_connection ' via json'
}

# print_stack [OPTION...]: the heaviest folded stack of large.htap.
print_stack() {
    heaptap export --format folded "$@" large.htap | awk '$NF > max { max = $NF; stack = $0 } END { print stack }'
}

@test "--frames selects the frames of a mixed stack" {
    [[ $(print_stack --frames script) == '<module>;Cache.add;read_table '* ]]
    run -0 print_stack
    [[ $output == *'__libc_start_main'*'<module>;Cache.add;read_table'* ]]
    [[ $output != *_PyEval_* && $output != *'python3.'*'+0x'* ]]
    run -0 print_stack --frames native
    [[ $output == *_PyEval_EvalFrameDefault* && $output != *Cache.add* ]]
    # A copy keeps the evaluation frames.
    heaptap export -o copy.htap large.htap
    heaptap export --format folded --frames native copy.htap | grep -qF "$output"
    run -2 heaptap report --frames python large.htap
    [[ $output == *"'python' is not one of"*'all, native, script'* ]]
}

# get_live_bytes TRACE [OPTION...]
get_live_bytes() {
    heaptap report --json "$@" | jq '.live.bytes | round'
}

@test "filters match a function, a line and a package, also in the traced process" {
    local name expected
    expected=$(heaptap report --json large.htap |
        jq '.sites[0] | select(.name == "Cache.add" and .stack[0].via == "tables") | .live.bytes | round')
    ((expected > 19000000 && expected < 22000000))
    for name in =Cache.add job.py:4 'Cache.add (job.py:4)' tables/; do
        [[ $(get_live_bytes large.htap --require "$name" --forbid '<frozen importlib._bootstrap>') -eq $expected ]]
    done
    HEAPTAP_FILTER='--require Cache.add --frames script' record_job live.htap 60000
    heaptap export --format folded live.htap >stacks
    run ! grep -v '^<module>;Cache.add' stacks
    heaptap report --json live.htap | jq -e '.live.bytes > 19e6 and .live.bytes < 22e6'
}

@test "diff, check and suppressions use Python names" {
    heaptap diff --json small.htap large.htap | jq -e '.sites[0].name == "Cache.add"'
    run -1 heaptap check --require Cache.add --max-live 10M large.htap
    heaptap check --forbid Cache.add --max-live 10M large.htap
    run -1 heaptap leaks large.htap
    [[ $output == *'lose_buffers (job.py:7)'* ]]
    echo 'leak:^lose_buffers$' >rules
    heaptap leaks --suppressions rules large.htap
}

@test "live values after finalization have a warning that points to the peak" {
    local warning='Python freed its variables as it exited'
    run_traced 64K t.htap "$PYTHON" -c 'rows = [bytes(300) for _ in range(30_000)]'
    heaptap report t.htap | grep "$warning"
    heaptap report --by line t.htap | grep "$warning"
    heaptap diff t.htap t.htap 2>&1 | grep "$warning"
    heaptap check --max-live 5M t.htap 2>&1 | grep "$warning"
    run -0 heaptap check --max-peak 50M t.htap
    [[ $output != *"$warning"* ]]
    run -0 heaptap report --metric peak-bytes t.htap
    [[ $output != *"$warning"* ]]
    run -0 heaptap report large.htap # os._exit does not finalize
    [[ $output != *"$warning"* ]]
}

@test "pprof, push and the viewer have Python names and no evaluation frames" {
    heaptap export -o t.pb.gz large.htap
    zcat t.pb.gz >t.pb
    grep -qa Cache.add t.pb
    run ! grep -a _PyEval_ t.pb
    heaptap export -o t.html large.htap
    grep -q Cache.add t.html

    mkdir out
    HEAPTAP_INTERVAL=10ms run_traced 4K out/t.htap "$PYTHON" -c 'import glob, time
def load_rows():
    first = bytes(7_000_000)
    return first, bytes(2_000_000)
for _ in range(2):
    rows = load_rows()
    last = set(glob.glob("out/*snapshot*htap"))
    while len(set(glob.glob("out/*snapshot*htap")) - last) < 2: time.sleep(0.01)'
    start_background /usr/bin/python3 "$BATS_TEST_DIRNAME/pyroscope_mock.py"
    wait_until test -f port
    no_proxy=127.0.0.1 heaptap push out --once --url "http://127.0.0.1:$(<port)"
    jq -es 'map(.functions[]) | any(. == "load_rows") and all(startswith("_PyEval_") | not)' requests

    # The two lines of load_rows have separate totals, so each allocation is sent once.
    rm requests
    no_proxy=127.0.0.1 heaptap push out --once --url "http://127.0.0.1:$(<port)" --frames script --state state
    jq -es 'map(.sites.load_rows[1]) | add | debug | . >= 18e6 and . < 18.1e6' requests
}
