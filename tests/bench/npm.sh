#!/usr/bin/env bash
# The CPU time of an offline `npm install` of a local package, traced at the default rate and
# untraced: the median of interleaved runs.
#
# usage: npm.sh [ROUND_COUNT]
# shellcheck source=tests/bench/common.bash
source "$(dirname "$0")/common.bash"

export npm_config_cache=$PWD/cache npm_config_offline=true npm_config_audit=false npm_config_fund=false
export npm_config_update_notifier=false TMPDIR=$PWD
mkdir package project traces
cp -r "$root/reporter" "$root/preload" "$root/docs" package
echo '{"name": "sources", "version": "1.0.0"}' >package/package.json
npm pack --silent ./package >/dev/null

# measure_npm FILE VARIABLE...: appends the seconds of CPU to FILE.
measure_npm() {
    local TIMEFORMAT='%U %S'
    rm -rf project/*
    { time env "${@:2}" npm install --prefix project ./sources-1.0.0.tgz &>npm.log; } 2>&1 |
        awk '{ print $1 + $2 }' >>"$1"
}

measure_npm warm-up
for ((round = 0; round < ${1:-21}; round++)); do
    measure_npm untraced
    measure_npm traced LD_PRELOAD="$library" HEAPTAP_OUTPUT=traces
done
heaptap export --format folded --metric allocated-bytes traces | grep -c 'wrapModuleLoad' >/dev/null

echo "| npm $(npm --version), Node.js $(node --version) | CPU seconds | Range | Change |"
echo '| --- | --- | --- | --- |'
print_cpu_row untraced
print_cpu_row traced
