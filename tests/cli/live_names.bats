#!/usr/bin/env bats
# Function names in HEAPTAP_FILTER, which the traced process symbolizes itself.
load common

export_folded() {
    heaptap export --format folded --metric allocated-bytes "$@"
}

@test "a function name filter selects the same blocks live and offline" {
    run_traced 1 all.htap "$BUILD/api/in_cxx" spans
    # The first names a C++ function and a span; run_scenario is inlined.
    for filter in '--require parse' '--require run_scenario --forbid parse' '--forbid keep'; do
        rm -f live.htap
        HEAPTAP_FILTER=$filter run_traced 1 live.htap "$BUILD/api/in_cxx" spans
        # shellcheck disable=SC2086
        export_folded $filter all.htap >expected
        export_folded live.htap | diff - expected
        [[ -s expected && $(<expected) != "$(export_folded all.htap)" ]]
    done
}

@test "symbolization works after a chroot, a sandbox or a fork" {
    for name in drop_privileges seccomp_filter daemonize new_namespace; do
        mkdir -m 777 "$name"
        HEAPTAP_FILTER='--require inject_leak' run_traced 1 "$name" "$BUILD/hazards/bin/$name"
        [[ $(heaptap report --json "$name" | jq .allocated.bytes) == 2000000 ]]
    done
}

@test "blocks that cannot be symbolized pass the filter, with a warning" {
    cp "$BUILD/api/in_c" deleted
    exec {program}<deleted
    rm deleted
    HEAPTAP_FILTER='--require nothing_has_this_name' run -0 run_traced 1 t.htap "/proc/self/fd/$program" spans
    [[ $output == *'some function names cannot be looked up'* ]]
    [[ $(heaptap report --json t.htap | jq .live.bytes) == 112001 ]]
}

@test "libheaptap-names.so is required only by function name filters" {
    cp "$LIBRARY" .
    LIBRARY=$PWD/libheaptap.so
    HEAPTAP_FILTER='--span parse' run -0 run_traced 1 t.htap "$BUILD/api/in_c" spans
    [[ -z $output && -s t.htap ]]
    HEAPTAP_FILTER='--require parse' run -0 run_traced 1 none.htap "$BUILD/api/in_c" spans
    [[ $output == *libheaptap-names.so*'runs untraced' && ! -e none.htap ]]
}

@test "hazards pass with a function name filter" {
    HEAPTAP_FILTER='--require inject_leak' "$ROOT/tests/hazards/check" "$BUILD" 1
}
