#!/usr/bin/env bats
# The library's system call table, diagnostics and timeouts.
load common

@test "the system call table has a row for each call site, and no unused row" {
    local table=$ROOT/reporter/runtime/base/syscall_table.h
    cd "$ROOT"
    find preload reporter/{live,runtime,shared} -name '*.[ch]' ! -name raw_syscall.h -exec cat {} + |
        tr -d '\n' >"$BATS_TEST_TMPDIR/source"
    cd "$BATS_TEST_TMPDIR"
    grep -oP '(RAW_SYSCALL\(\s*|invoke\w*\([\w\s,]*\bSYS_)\K\w+' source | sort -u >called
    # Returning from a signal handler makes one call that has no call site.
    grep -oP '(RAW_SYSCALL\(\s*|SYS_)\K\w+' source | cat - <(echo rt_sigreturn) | sort -u >mentioned
    grep -oP '^SYSCALL\(\K\w+(?=, \w+, PHASE_(?!LIBC))' "$table" | sort -u >listed_as_own
    [ "$(wc -l <called)" -gt 30 ]
    diff /dev/null <(comm -23 called listed_as_own)
    diff /dev/null <(comm -13 mentioned listed_as_own)
}

@test "a new image survives each inherited filter that it survives untraced" {
    ulimit -c 0
    "$PROGRAMS/exec_under_filters" >expected
    # The dynamic loader needs a dozen calls; without seccomp every child fails.
    [ "$(wc -l <expected)" -lt 100 ] || skip "cannot install seccomp filters"
    run_traced 1 traces/ "$PROGRAMS/exec_under_filters" >actual
    diff expected actual
    [ "$(find traces -name '*.htap' | wc -l)" -gt 1200 ]
}

@test "each distinct diagnostic is printed once, and again in each forked child" {
    mkdir traces
    run -0 run_traced 1 'traces/%p.htap' "$PROGRAMS/repeated_failures" traces
    [ "${#lines[@]}" -eq 3 ]
    [ "$(grep -c 'cannot write the snapshot' <<<"$output")" -eq 1 ]
    [ "$(grep -c 'cannot create .*; the program runs untraced' <<<"$output")" -eq 2 ]
}

@test "a timeout while exchanging API reporters cancels only the old one" {
    LIBRARY=$BUILD/debug/libheaptap.so run -0 run_traced 1 t.htap "$PROGRAMS/exchange_timeout"
    [ "$output" = "1 2" ]
}
