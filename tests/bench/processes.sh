#!/bin/bash
# The cost per process, fork and thread, and that of rotation, live mode and the resident memory
# scan, beside the peers. The row "control" repeats the untraced run, so it shows the noise.
# heaptrack traces no child process, so it appears only in the cases that have none.
# usage: processes.sh [CASE...]   (spawn fork serial concurrent rotation scan; default: all)
# A row is the run with the least CPU time of ROUNDS; the default is 3.
# SCALE_DIVISOR divides all counts. OTHER_LIBRARY adds rows for another build of libheaptap.so.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
divisor=${SCALE_DIVISOR:-1}
for source in bench/{meter,processes,trivial}.c workloads/{churn,small_blocks}.c; do
    compile "$source" -D_GNU_SOURCE -pthread
done
jemalloc=libjemalloc.so.2

# measure TITLE [NAME=VALUE]... [PREFIX...]: runs $command, and prints one row. A TITLE that starts
# with "untraced" sets the baseline of the following rows.
measure() {
    local cpu_seconds elapsed_seconds round
    for ((round = 0; round < ${ROUNDS:-3}; round++)); do
        rm -rf output && mkdir output
        (cd output && ../meter ../result 1 "${@:2}" "${command[@]}" &>../log) || { cat log >&2 && exit 1; }
        cat result
    done >results
    read -r cpu_seconds elapsed_seconds _ < <(sort -n results)
    [[ $1 != untraced* ]] || baseline_seconds=$cpu_seconds
    printf '| %s | %s | %.2f | %.2f | %+.1f | %d |\n' "$case" "$1" "$elapsed_seconds" "$cpu_seconds" \
        "$(awk "BEGIN { print ($cpu_seconds - $baseline_seconds) * 1e6 / $count }")" \
        "$(du -sk output | cut -f 1)"
}

# measure_heaptap TITLE [NAME=VALUE]...
measure_heaptap() {
    measure "heaptap$1" LD_PRELOAD="$library" HEAPTAP_RUN_ID=1 "${@:2}"
    [[ -z ${OTHER_LIBRARY:-} ]] ||
        measure "other heaptap$1" LD_PRELOAD="$OTHER_LIBRARY" HEAPTAP_RUN_ID=1 "${@:2}"
}

measure_jemalloc() {
    measure 'untraced on jemalloc' LD_PRELOAD=$jemalloc
    measure "jemalloc's profiler" LD_PRELOAD=$jemalloc \
        MALLOC_CONF=prof:true,prof_accum:true,prof_final:true,lg_prof_sample:16
    measure 'heaptap on jemalloc' LD_PRELOAD="$library $jemalloc" HEAPTAP_RUN_ID=1
}

# start_case COUNT ARGUMENT...: sets $count and $command, in which the argument COUNT is the count.
start_case() {
    count=$(($1 / divisor))
    command=("$scratch/$2" "${@:3}")
    command=("${command[@]/#COUNT/$count}")
    measure untraced
    measure control
}

cases=("$@")
((${#cases[@]})) || cases=(spawn fork serial concurrent rotation scan)
echo '| Case | Setup | Elapsed (s) | CPU (s) | Added CPU (us) for each | Output (KiB) |'
echo '| --- | --- | --- | --- | --- | --- |'
for case in "${cases[@]}"; do
    case $case in
    spawn) # for each process; jemalloc gets fewer, to save time
        start_case 10000 processes spawn COUNT "$scratch/trivial"
        measure_heaptap ''
        start_case 1000 processes spawn COUNT "$scratch/trivial" >/dev/null
        measure_jemalloc
        ;;
    fork) # for each child
        start_case 100 processes fork COUNT 1024
        measure_heaptap ''
        measure_jemalloc
        ;;
    serial | concurrent) # for each thread
        start_case 10000 processes "$case" COUNT
        measure_heaptap ''
        measure_heaptap ' at rate 1' HEAPTAP_RATE=1
        measure heaptrack heaptrack --raw
        measure_jemalloc
        ;;
    rotation) # for each 1,000 allocations
        start_case 10000 churn COUNT000
        measure_heaptap ' at rate 1' HEAPTAP_RATE=1
        measure_heaptap ' at rate 1, limited to 1 MiB' HEAPTAP_RATE=1 HEAPTAP_MAX_SIZE=1M
        measure_heaptap ' at rate 1, in live mode' HEAPTAP_RATE=1 HEAPTAP_MODE=live
        ;;
    scan) # for each MiB of a heap that is live at exit
        start_case 1024 small_blocks COUNT 1
        measure_heaptap ''
        measure_heaptap ' in live mode' HEAPTAP_MODE=live
        ;;
    *)
        echo "unknown case '$case'; see the usage in $0" >&2
        exit 2
        ;;
    esac
done
