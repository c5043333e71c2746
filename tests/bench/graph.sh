#!/usr/bin/env bash
# The pointer graph on large heaps: the pause of the traced process, and the time to scan and analyze.
#     tests/bench/graph.sh [MILLIONS-OF-BLOCKS]
# With JULIA set to a julia 1.12, it also times `assemble` and Julia's own assembler.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"

run_timed() {
    /usr/bin/time -o time -f "  $1: %e s, CPU %U + %S s, %M KiB" "${@:2}" >output 2>errors || (($? == 1))
    cat time
}

compile bench/graph_heap.c
for shape in list tree web; do
    echo "$shape of ${1:-10} million blocks"
    coproc traced_process {
        HEAPTAP_GRAPH=1 LD_PRELOAD=$library exec ./graph_heap "$shape" "${1:-10}"
    }
    pid=$! process_input=${traced_process[1]}
    read -ru "${traced_process[0]}"
    run_timed snapshot heaptap snapshot "$pid"
    snapshot=$(<output)
    echo >&"$process_input"
    read -ru "${traced_process[0]}" pause
    echo "  longest pause: $pause ms; file: $(stat -c %s "$snapshot") bytes"
    kill -KILL "$pid"
    wait "$pid" 2>/dev/null || true
    run_timed holders heaptap holders "$snapshot"
    run_timed leaks heaptap leaks "$snapshot"
    run_timed export heaptap export --format heapsnapshot -o /dev/null "$snapshot"
done

[[ -n ${JULIA:-} ]] || exit 0
echo "Julia's parts"
"$JULIA" -e 'using Profile; Profile.take_heap_snapshot("full"; streaming=true)' >/dev/null 2>&1
for round in 1 2 3; do
    run_timed "julia $round" "$JULIA" -e \
        'using Profile; Profile.HeapSnapshot.assemble_snapshot("full", "expected")'
    run_timed "assemble $round" heaptap assemble -o actual full
    cmp actual expected
    rm actual expected
done
