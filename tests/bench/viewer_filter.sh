#!/usr/bin/env bash
# Usage: viewer_filter.sh [ALLOCATION_COUNT]
# Prints the elapsed time of the viewer's responses to a filter, as a share of its first pass over the
# trace. The default is 100 million allocations.
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
export no_proxy=127.0.0.1

# measure_responses PARAMETERS: prints the seconds until the summary and the flame graph have arrived.
measure_responses() {
    curl -fsS -w '%{time_total}\n' -o summary.json "${url}answer?part=summary&$1" \
        -o /dev/null "${url}answer?part=flame&$1" | awk '{ seconds += $1 } END { print seconds }'
}

compile programs/rolling.c -std=gnu2x
HEAPTAP_RATE=1 HEAPTAP_OUTPUT=t.htap LD_PRELOAD=$library ./rolling run "${1:-100000000}"
coproc viewer { exec heaptap view --no-browser t.htap 2>/dev/null; }
read -ru "${viewer[0]}" url
first_seconds=$(measure_responses '')
printf '| Request | Seconds | Share of the first pass | Preview |\n| --- | --- | --- | --- |\n'
echo "| The first pass | $first_seconds | 1 | false |"
for parameters in hide=keep_block require=keep_block forbid=keep_block thread=rolling \
    'require=keep_block&exact=1'; do
    seconds=$(measure_responses "$parameters")
    awk -v label="$parameters" -v seconds="$seconds" -v first="$first_seconds" \
        -v is_preview="$(jq '.isPreview == true' summary.json)" \
        'BEGIN { printf "| %s | %s | %.4f | %s |\n", label, seconds, seconds / first, is_preview }'
done
