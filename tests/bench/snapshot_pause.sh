#!/usr/bin/env bash
# Usage: snapshot_pause.sh [MIB]. How long a snapshot with its resident memory scan pauses a thread,
# compared with a fork, for a heap of MIB (default 4096). The last column shows that the scan ran.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"

compile bench/snapshot_pause.c -pthread
printf '%-18s %14s %14s %14s %14s %16s\n' allocator 'idle pause ms' 'fork pause ms' 'snap pause ms' \
    'snapshot ms' 'reclaimable MiB'
for allocator in libc.so.6 libjemalloc.so.2; do
    printf '%-18s' $allocator
    HEAPTAP_MODE=live HEAPTAP_OUTPUT=$allocator.htap LD_PRELOAD="$library $allocator" \
        ./snapshot_pause "${1:-4096}"
    printf ' %16s\n' "$(heaptap report --json $allocator.snapshot-3.htap |
        jq '.resident.reclaimable_bytes | values / 1048576 | round')"
done
