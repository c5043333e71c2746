#!/usr/bin/env bash
# Seconds and peak MiB of every command, export and foreign format, on a small input, a large one,
# and one ten times that. Times are CPU time, except in rows that are titled "elapsed".
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"

# start_section TITLE SMALL LARGE TENFOLD: sets the input sizes of the following rows.
start_section() {
    sizes=("${@:2}")
    printf '| **%s** | **%s** | **%s** | **%s** |\n' "$@"
}

# for_each_size SCRIPT: creates the inputs. Here and in print_row, @ is replaced by each size.
for_each_size() {
    for size in "${sizes[@]}"; do eval "${1//@/$size}"; done >/dev/null
}

# print_row TITLE SCRIPT
print_row() {
    local line="| $1 |" size format='%U %S %M'
    [[ $1 != *elapsed* ]] || format='%e 0 %M'
    for size in "${sizes[@]}"; do
        /usr/bin/time -o time -f "$format" bash -ec "${2//@/$size}" >/dev/null 2>errors ||
            { cat errors >&2; exit 1; }
        line+=$(awk '{ printf " %.2f s, %d MiB |", $1 + $2, $3 / 1024 }' time)
    done
    echo "$line"
}

# print_rows INPUT COMMAND...
print_rows() {
    for command in "${@:2}"; do print_row "\`$command\`" "heaptap $command $1"; done
}

# Starts the viewer, requests the summary, and terminates it.
query_viewer_once() {
    coproc viewer { exec heaptap view --no-browser "$1"; }
    local pid=$! url status=0
    read -ru "${viewer[0]}" url
    curl -fsS "${url}answer?part=summary" || status=$?
    kill "$pid"
    wait "$pid" || true
    return $status
}

# start_idle_process COUNT: starts a process with COUNT live samples, and writes its pid to COUNT.pid.
start_idle_process() {
    mkdir "held$1"
    mkfifo "$1.ready"
    HEAPTAP_RATE=1 HEAPTAP_OUTPUT=held$1/ LD_PRELOAD=$library ./live_blocks "$1" >"$1.ready" &
    echo $! >"$1.pid"
    read -r <"$1.ready"
}

export -f query_viewer_once
export library no_proxy=127.0.0.1
compile workloads/parser.c
compile bench/live_blocks.c
compile bench/graph_heap.c
/usr/bin/python3 -B "$root/tests/cli/pyroscope_mock.py" &
printf '| Command | Small | Large | Ten times that |\n| --- | --- | --- | --- |\n'

start_section "Documents that \`parser\` reads, of 26,700 allocations each" 1 10 100
print_row 'The program alone, traced' "HEAPTAP_RATE=1 HEAPTAP_OUTPUT=@.htap LD_PRELOAD=\$library ./parser @"
print_row "\`run\`, with the program" 'heaptap run --rate 1 -o run@.htap ./parser @'
print_rows @.htap symbolize report 'report --json' 'report --by line' 'report --live-at peak' \
    'check --max-peak 9G' dump 'dump --json'
print_row "\`report --callers\`" 'heaptap report --callers parse_list --metric allocated-bytes @.htap'
print_rows 'run@.htap @.htap' diff
print_row "\`view\`, to its first response, elapsed" 'query_viewer_once @.htap'
for format in folded svg html pprof htap memtrace msgpack csv chrome; do
    print_row "\`export\` as $format" "heaptap export -f $format --metric allocated-bytes -o out@.$format @.htap"
done
for format in folded memtrace msgpack; do
    print_row "\`report\` of that $format" "heaptap report out@.$format"
done

start_section 'Functions that allocate, in folded stacks' 1000 20000 200000
for_each_size "seq @ | sed -E 's/.*(.)/main;caller\\1;function& &/' >@.folded"
print_rows @.folded report 'report --top all' 'report --json'
print_rows '1000.folded @.folded' 'diff --json'

start_section 'Copies of a Ruby heap dump' 1 10 100
for_each_size "for _ in {1..@}; do cat '$root/tests/fixtures/ruby/storefront.heap.json.gz'; done >@.json.gz"
for_each_size 'gzip -dk @.json.gz'
print_rows @.json report
print_row "\`report\`, gzipped, from a pipe" 'cat @.json.gz | heaptap report -'

start_section 'Processes in a tree' 10 100 1000
print_row "\`run\`, with the programs" "heaptap run -o tree@.htap sh -c 'seq @ | xargs -n 1 true'"
print_rows tree@.htap report

start_section 'Live samples in a waiting process' 10000 100000 1000000
for_each_size 'start_idle_process @'
print_row "\`top\`: two samples 50 ms apart, elapsed" "heaptap top --delay 50ms --count 1 \$(<@.pid)"
print_row "\`snapshot\`, elapsed" "heaptap snapshot \$(<@.pid)"
print_row "\`push\` of that snapshot" "heaptap push --once --url http://127.0.0.1:$(<port) held@"

start_section 'Millions of blocks in a pointer graph' 0.01 0.2 2
for_each_size "HEAPTAP_GRAPH=1 HEAPTAP_OUTPUT=graph@.htap LD_PRELOAD=\$library ./graph_heap tree @ </dev/null"
print_rows graph@.htap leaks holders 'export --format heapsnapshot'

start_section "Nodes in Julia's parts" 10000 200000 2000000
for_each_size "/usr/bin/python3 '$root/tests/bench/julia_parts.py' julia@ @ '$root/tests/fixtures/julia/tiny.metadata.json'"
print_rows julia@ assemble
