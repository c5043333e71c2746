# Sourced by each benchmark script, which then runs in a scratch directory with heaptap on its PATH.
# The directory, and any remaining background job, are removed on exit.
# Scripts that report peak memory need GNU time (the Debian package `time`).
# shellcheck shell=bash disable=SC2034
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
build=$(realpath "${BUILD:-$root/build}")
library=$build/libheaptap.so
PATH=$build:$PATH
scratch=$(mktemp -d)
trap 'jobs -pr | xargs -r kill || true; rm -rf "$scratch"' EXIT
cd "$scratch"

# compile SOURCE [FLAG...]: builds tests/SOURCE into the current directory.
compile() {
    cc -O2 -g -fno-builtin -I"$root/include" -o "$(basename "$1" .c)" "$root/tests/$1" "${@:2}"
}

get_median() {
    sort -n "$1" | awk '{ values[NR] = $1 } END { print values[int((NR + 1) / 2)] }'
}

# print_cpu_row FILE: the median and range of the seconds in FILE, and the change from the file `untraced`.
print_cpu_row() {
    echo "| $1 | $(get_median "$1") | $(sort -n "$1" | sed -n '1p;$p' | paste -sd-) |" \
        "$(awk "BEGIN { printf \"%+.1f%%\", 100 * ($(get_median "$1") / $(get_median untraced) - 1) }") |"
}
