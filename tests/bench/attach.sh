#!/bin/bash
# Usage: attach.sh [RUNS]. The longest pause of a process, and the time until it is traced, under
# `heaptap attach` and under `heaptrack -p`. Needs heaptrack and gdb.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
runs=${1:-7}
compile bench/pause_meter.c

attach_with_nothing() {
    sleep 0.05
}

attach_with_heaptap() {
    heaptap attach "$1" >/dev/null 2>&1
}

# heaptrack keeps running until the process exits.
attach_with_heaptrack() {
    : >heaptrack.log
    heaptrack -p "$1" >heaptrack.log 2>&1 </dev/null &
    until grep -q 'injection finished' heaptrack.log; do
        kill -0 $!
        sleep 0.01
    done
    grep -q libheaptrack "/proc/$1/maps"
}

measure() {
    local pid start
    ./pause_meter >pauses &
    pid=$!
    sleep 0.1
    kill -USR1 "$pid"
    start=$EPOCHREALTIME
    "attach_with_$1" "$pid"
    awk "BEGIN { printf \"%.0f\n\", 1000 * ($EPOCHREALTIME - $start) }" >>"$1.time"
    sleep 0.05
    kill -USR1 "$pid"
    sleep 0.05
    kill "$pid"
    wait
    sed -n 2p pauses >>"$1.pause"
}

for ((run = 0; run < runs; run++)); do
    for tool in nothing heaptap heaptrack; do
        measure "$tool"
    done
done
echo "| Attached with | Median pause (ms) | Longest pause (ms) | Median time to attach (ms) |"
echo "| --- | --- | --- | --- |"
for tool in nothing heaptap heaptrack; do
    time=$([[ $tool == nothing ]] || get_median "$tool.time")
    echo "| $tool | $(get_median "$tool.pause") | $(sort -n "$tool.pause" | tail -n 1) | $time |"
done
awk "BEGIN { printf \"heaptap's pause is %.3f of heaptrack's\n\", \
    $(get_median heaptap.pause) / $(get_median heaptrack.pause) }"
