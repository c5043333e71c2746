#!/bin/bash
# The longest malloc and fork at rate 1 with 10 million live blocks, without and during snapshots.
# usage: snapshot_wait.sh [LIBRARY...]   (default: the library of this build)
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
compile bench/snapshot_wait.c -D_GNU_SOURCE -pthread

printf '%25s %25s\n' 'without snapshots' 'during snapshots'
printf '%12s %12s %12s %12s  %s\n' 'malloc (ms)' 'fork (ms)' 'malloc (ms)' 'fork (ms)' 'mode, library'
for path in "${@:-$library}"; do
    for mode in stream live; do
        HEAPTAP_RATE=1 HEAPTAP_MODE=$mode HEAPTAP_OUTPUT=traces/ LD_PRELOAD=$path \
            ./snapshot_wait "${BLOCK_COUNT:-10000000}"
        echo " $mode, $path"
        rm -r traces
    done
done
