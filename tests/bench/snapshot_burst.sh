#!/usr/bin/env bash
# Usage: tests/bench/snapshot_burst.sh. Measures how late HEAPTAP_SNAPSHOT_AT=450M fires while RSS
# grows at up to 1 GB/s. The program kills itself at 500 MiB, as the OOM killer would.
set -euo pipefail
cd "$(dirname "$0")/../.."
make -s all build/programs/ramp
directory=$(mktemp -d)
trap 'rm -rf "$directory"' EXIT

printf 'run\tlive MiB in the snapshot\tGB/s until then\n'
for run in $(seq 10); do
    (build/heaptap run --snapshot-at 450M -o "$directory/$run.htap" -- build/programs/ramp 500 kill ||
        true) 2>/dev/null
    snapshot=$directory/$run.snapshot-1.htap
    if [[ -e $snapshot ]]; then
        build/heaptap report --json "$snapshot" |
            jq -r "[$run, (.live.bytes / 1048576 | floor), (100 * .live.bytes / .duration_ns | round / 100)] | @tsv"
    else
        printf '%s\tno snapshot\n' "$run"
    fi
done
