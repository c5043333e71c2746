#!/usr/bin/env bats
# The hazard checker must never pass a program that it did not test. `make check-hazards` runs the
# hazard programs themselves.
load common

# check_script HAS_LEAK SCRIPT: checks a hazard named "example" that consists of SCRIPT.
check_script() {
    mkdir -p build/hazards/bin
    cp "$ROOT/tests/hazards/check" .
    cp "$HEAPTAP" "$LIBRARY" build
    printf 'example\t0\t%s\tdescription\n' "$1" >cases.tsv
    printf '#!/bin/sh\n%s\n' "$2" | install /dev/stdin build/hazards/bin/example
    ./check "$PWD/build" 1 example
}

@test "an unknown hazard name is an error" {
    run -2 "$ROOT/tests/hazards/check" "$BUILD" 1 no_such_hazard
    [[ $output == *'no_such_hazard is not in'* ]]
}

@test "a hazard that cannot run is reported as skipped" {
    run -0 check_script yes 'echo SKIP needs root; exit 77'
    [[ ${lines[0]} == 'ok 1 example # SKIP needs root' ]]
}

# shellcheck disable=SC2016
@test "a hazard fails if it skips or writes to stderr only when traced" {
    run -0 check_script no 'echo ok'
    [[ ${lines[0]} == 'ok 1 example' ]]
    run -1 check_script no '[ -z "$LD_PRELOAD" ] || { echo SKIP needs root; exit 77; }; echo ok'
    run -1 check_script no '[ -z "$LD_PRELOAD" ] || echo warning >&2; echo ok'
    [[ $output == *'stderr: > warning'* ]]
}

@test "a hazard fails if its leak is not in the trace" {
    run -1 check_script yes 'echo ok'
    [[ $output == *'0 bytes are live under inject_leak; expected 1000000'* ]]
}
