#!/bin/bash
# The CPU time and RSS of a process with idle threads, each of which has one sampled block.
# usage: idle_threads.sh [LIBRARY...]   (default: the library of this build)
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
thread_count=${THREAD_COUNT:-10000}
duration_seconds=10
compile programs/footprint.c -D_GNU_SOURCE -pthread

# The reporter is the only thread that is named heaptap.
get_reporter_cpu_ns() {
    local comm_path
    comm_path=$(grep -lx heaptap "/proc/$1"/task/*/comm) || { echo 0 && return; }
    cut -d ' ' -f 1 "${comm_path%comm}schedstat"
}

# measure LIBRARY: prints one row. LIBRARY is empty for an untraced run.
measure() {
    rm -f stage-* t.htap .t.htap.journal
    touch continue-1
    HEAPTAP_RATE=1 HEAPTAP_OUTPUT=t.htap LD_PRELOAD=$1 ./footprint threads "$thread_count" &
    local pid=$! initial_ns cpu_ns rss_kib
    until [[ -e stage-2 ]]; do
        kill -0 $pid
        sleep 0.1
    done
    sleep 5
    initial_ns=$(get_reporter_cpu_ns $pid)
    sleep $duration_seconds
    cpu_ns=$(($(get_reporter_cpu_ns $pid) - initial_ns))
    rss_kib=$(awk '/^VmRSS/ { print $2 }' /proc/$pid/status)
    untraced_kib=${untraced_kib:-$rss_kib}
    kill $pid
    wait $pid || true
    printf '%14d %20d  %s\n' $((cpu_ns / duration_seconds / 1000)) \
        $(((rss_kib - untraced_kib) * 1024 / thread_count)) "${1:-untraced}"
}

printf '%14s %20s  %s\n' 'CPU (us per s)' 'added RSS (B/thread)' library
for path in '' "${@:-$library}"; do
    measure "$path"
done
