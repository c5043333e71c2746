#!/usr/bin/env bash
# Counts correct results of `check --max-growth 10%` at the default rate, for a leak of LEAK_KIB that
# is unchanged or doubled in a rebuild with shifted lines. Usage: check_growth.sh [LEAK_KIB [RUNS]]
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"
leak_kib=${1:-16384} runs=${2:-50}

mkdir old new
cp "$root/tests/programs/findings.c" old/
{ printf '\n\n\n' && cat old/findings.c; } >new/findings.c
for version in old new; do
    cc -O2 -g -fno-builtin -fno-inline -o "$version/findings" "$version/findings.c"
done

# The program leaks 40 times its argument in blocks of 1,000 bytes.
record_trace() {
    HEAPTAP_OUTPUT=$1.htap LD_PRELOAD=$library "$2/findings" $(($3 * 1024 / 40000))
}

get_check_status() {
    heaptap check --base base.htap --max-growth 10% "$1.htap" >/dev/null 2>&1 && echo 0 || echo $?
}

passed=0 failed=0
for ((run = 0; run < runs; run++)); do
    rm -f ./*.htap
    record_trace base old "$leak_kib"
    record_trace same new "$leak_kib"
    record_trace doubled new $((2 * leak_kib))
    passed=$((passed + ($(get_check_status same) == 0)))
    failed=$((failed + ($(get_check_status doubled) == 1)))
done
echo "leak of $leak_kib KiB: unchanged passed $passed of $runs, doubled failed $failed of $runs"
