#!/usr/bin/env bash
# Usage: time_index.sh [ALLOCATION_COUNT [seconds | instructions]]
# Prints the cost of questions about 1% of a trace's time, as a share of a whole report. The default
# is 100 million allocations, in CPU seconds.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
allocation_count=${1:-100000000}
unit=${2:-seconds}

measure_report() {
    if [[ $unit == instructions ]]; then
        valgrind --tool=cachegrind --cache-sim=no --cachegrind-out-file=/dev/null \
            heaptap report "$@" t.htap 2>&1 >/dev/null | awk '/I +refs/ { gsub(",", ""); print $NF }'
    else
        local TIMEFORMAT='%U %S'
        { time heaptap report "$@" t.htap >/dev/null 2>&1; } 2>&1 | awk '{ print $1 + $2 }'
    fi
}

compile programs/rolling.c -std=gnu2x
heaptap run --rate 1 -o t.htap ./rolling run "$allocation_count" 2>/dev/null
duration_ns=$(heaptap report --json --freed never t.htap | jq .duration_ns)
whole=$(measure_report)
echo "$allocation_count allocations, $(stat -c %s t.htap) bytes; a whole report takes $whole $unit"
for percent in 10 50 90; do
    start=$((duration_ns * percent / 100))ns
    range=$start..$((duration_ns * (percent + 1) / 100))ns
    for question in "--allocated $range" "--freed $range" "--live-at $start"; do
        # shellcheck disable=SC2086
        measure_report $question | awk -v whole="$whole" -v label="${question% *} at $percent%" \
            '{ printf "%-20s %12s  %.3f\n", label, $1, $1 / whole }'
    done
done
