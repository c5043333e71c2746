#!/usr/bin/env bash
# The cost of a C API span, traced and untraced: the minimum of five runs.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
compile bench/spans.c

# print_row TITLE COMMAND...
print_row() {
    for _ in 1 2 3 4 5; do env "${@:2}"; done >runs
    echo "| $1 | $(cut -d' ' -f1 runs | sort -n | sed 1q) | $(cut -d' ' -f2 runs | sort -n | sed 1q) |"
}

echo '| Begin and end of a span | ns on its thread | ns on all threads |'
echo '| --- | --- | --- |'
print_row 'untraced, with the call around it' ./spans
for mode in stream live; do
    traced=(HEAPTAP_MODE="$mode" LD_PRELOAD="$library" ./spans)
    print_row "$mode, one name" "${traced[@]}"
    print_row "$mode, four alternating names" "${traced[@]}" varied
done
