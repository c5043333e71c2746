#!/usr/bin/env bash
# The CPU time of javac, traced at the default rate and untraced: the median of interleaved runs.
#
# usage: javac.sh [ROUND_COUNT]
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"

for ((index = 0; index < 50; index++)); do
    sed "s/JavaStacks/Copy$index/g" "$root/tests/stress/JavaStacks.java" >"Copy$index.java"
done

# measure_javac FILE VARIABLE...: appends the seconds of CPU to FILE.
measure_javac() {
    local TIMEFORMAT='%U %S'
    { time env "${@:2}" javac -XDignore.symbol.file -nowarn -d classes Copy*.java &>javac.log; } 2>&1 |
        awk '{ print $1 + $2 }' >>"$1"
}

measure_javac warm-up
for ((round = 0; round < ${1:-7}; round++)); do
    measure_javac untraced
    measure_javac traced LD_PRELOAD="$library" HEAPTAP_OUTPUT="$round.htap"
done
heaptap export --format folded --metric allocated-bytes 0.htap | grep -c 'com\.sun\.tools\.javac' >/dev/null

echo "| $(javac -version) | CPU seconds | Range | Change |"
echo '| --- | --- | --- | --- |'
print_cpu_row untraced
print_cpu_row traced
