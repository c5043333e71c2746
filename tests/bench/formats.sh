#!/bin/bash
# Times the readers of other tools' formats at 100 times the size of the test fixtures, and the
# tools themselves: minimum CPU seconds of five runs.
#
#   tests/bench/formats.sh
#
# MEMTRACE names the src directory of memtrace 0.2.3 (needs ocamlopt), and FLAMEGRAPH names
# flamegraph.pl; without one, its rows are omitted. Arguments are further .ctf and .folded files.
files=()
for file; do
    files+=("$(realpath "$file")")
done
memtrace=${MEMTRACE:+$(realpath "$MEMTRACE")}
flamegraph=${FLAMEGRAPH:+$(realpath "$FLAMEGRAPH")}
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
fixtures=$root/tests/fixtures
make -s -C "$root" BUILD="$build" all "${build#"$root"/}/bench/decode"

measure_seconds() {
    local TIMEFORMAT='%U %S'
    for _ in 1 2 3 4 5; do
        { time "$@" >/dev/null 2>&1; } 2>&1 || exit
    done | awk 'NR == 1 || $1 + $2 < minimum { minimum = $1 + $2 } END { print minimum }'
}

# print_row TITLE PEER_SECONDS COMMAND...
print_row() {
    local heaptap_seconds
    heaptap_seconds=$(measure_seconds "${@:3}")
    awk -v title="$1" -v peer_seconds="$2" -v heaptap_seconds="$heaptap_seconds" \
        'BEGIN { printf "%-52s %7.3f %7.3f %7.1f\n", title, peer_seconds, heaptap_seconds, peer_seconds / heaptap_seconds }'
}

repeat_input() {
    for _ in {1..100}; do gzip -dcf "$1"; done >input
}

time_ruby() {
    repeat_input "$1"
    local peer_seconds
    peer_seconds=$(measure_seconds ruby -rjson -e 'File.foreach(ARGV[0]) { |line| JSON.parse(line) }' input)
    print_row "${1##*/}: report, JSON.parse" "$peer_seconds" heaptap report input
}

time_memtrace() {
    if [[ ! -x peer ]]; then
        cp "$memtrace"/{buf,location_codec,backtrace_codec,trace}.ml "$root/tests/bench/memtrace_peer.ml" .
        ocamlopt -w -a unix.cmxa {buf,location_codec,backtrace_codec,trace,memtrace_peer}.ml -o peer
    fi
    ./peer "$1" input
    local peer_seconds
    peer_seconds=$(measure_seconds ./peer input)
    print_row "${1##*/}: decoding, memtrace's reader" "$peer_seconds" "$build/bench/decode" input
    print_row "${1##*/}: report, memtrace's reader" "$peer_seconds" heaptap report input
}

time_folded() {
    repeat_input "$1"
    local peer_seconds
    peer_seconds=$(measure_seconds perl "$flamegraph" input)
    print_row "${1##*/}: SVG, flamegraph.pl" "$peer_seconds" heaptap export --format svg input
}

printf '%-52s %7s %7s %7s\n' "" peer heaptap ratio
time_ruby "$fixtures/ruby/storefront.heap.json.gz"
for file in "$fixtures"/memtrace/{shop,stress}.ctf "$fixtures/folded/shop-unmerged.folded.gz" "${files[@]}"; do
    if [[ $file == *.ctf && $memtrace ]]; then
        time_memtrace "$file"
    elif [[ $file == *.folded* && $flamegraph ]]; then
        time_folded "$file"
    fi
done
