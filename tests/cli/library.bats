#!/usr/bin/env bats
# The preloaded library: allocators, mappings, files, terminations, snapshots, and output that fails.
load common

teardown() {
    stop_background
}

# get_report_value FILTER INPUT [OPTION...]: one value from the JSON report.
get_report_value() {
    heaptap report --json "${@:2}" 2>/dev/null | jq -r "$1"
}

# start_server OUTPUT: starts `grower` at rate 1, with any HEAPTAP_ settings given, and sets $pid.
start_server() {
    coproc GROWER { exec env HEAPTAP_RATE=1 HEAPTAP_OUTPUT="$1" LD_PRELOAD="$LIBRARY" \
        "$PROGRAMS/grower" 2>stderr 3>&-; }
    server_pid=$!
    read -r -t 60 pid <&"${GROWER[0]}"
}

send_command() {
    echo "$1" >&"${GROWER[1]}"
    read -r -t 60 pid <&"${GROWER[0]}"
}

stop_server() {
    local input=${GROWER[1]}
    exec {input}>&-
    wait "$server_pid"
}

# Starts copying the FIFO `pipe` to t.htap. It is open for reading before this returns, and for
# writing until stop_pipe_reader, so the reader sees no early end of file.
start_pipe_reader() {
    mkfifo pipe
    exec 7<>pipe
    exec 8<pipe
    cat <&8 >t.htap 3>&- 7>&- &
    reader_pid=$!
    exec 8<&-
}

stop_pipe_reader() {
    exec 7>&-
    wait "$reader_pid"
}

@test "the library needs only libc, and exports only functions that libc has and its own" {
    [ "$(readelf -d "$LIBRARY" | grep NEEDED | grep -cvE 'libc\.so|ld-linux')" -eq 0 ]
    list_exports() { nm -D --defined-only "$1" | awk '{sub(/@.*/, "", $3); print $3}' | sort -u; }
    foreign=$(comm -23 <(list_exports "$LIBRARY") <(list_exports "$(cc -print-file-name=libc.so.6)"))
    # untraced.bats checks that pidfd_spawn's version hides it on a glibc without it, and
    # generated_code.bats checks the same for libgcc's two functions. gprof's startup file defines
    # __gmon_start__.
    foreign=$(grep -vE '^(GCC_3.0|GLIBC_2.0|__gmon_start__|__(de)?register_frame)$' <<<"$foreign")
    [ "$(grep -cvE '^(heaptap_|HEAPTAP_UNUSED$|GLIBC_2.39$|pidfd_spawnp?$|$)' <<<"$foreign")" -eq 0 ]
}

@test "each allocator's own entry points are seen, and each block counts once" {
    for allocator in "" libjemalloc.so.2 libtcmalloc_minimal.so.4 libmimalloc.so; do
        for binding in "" 1; do
            rm -f t.htap
            LIBRARY="$LIBRARY $allocator" LD_BIND_NOW=$binding run_traced 1 t.htap "$PROGRAMS/operators" >kind
            functions=(by_malloc by_new by_array by_aligned)
            if [ "$allocator" = libjemalloc.so.2 ]; then
                [ "$(cat kind)" = jemalloc ]
                functions+=(by_mallocx)
                [ "$(get_report_value '"\(.allocated.bytes) \(.live.bytes)"' t.htap --require by_rallocx)" = "153600 40960" ]
            fi
            for function in "${functions[@]}"; do
                echo "$allocator $binding $function"
                [ "$(get_report_value '"\(.allocated.bytes) \(.live.bytes)"' t.htap --require "=$function")" = "102400 40960" ]
            done
            [ "$(get_report_value .allocated.count t.htap --source mmap)" -eq 0 ]
        done
    done
}

@test "the program's mappings follow munmap, mremap and mprotect" {
    run_traced 64K t.htap "$PROGRAMS/mapper"
    heaptap export --format folded --source mmap t.htap | sed 's/.*main;//' | sort >actual
    printf '%s\n' "grown 6291456" "holed 5242880" "opened 3145728" "raw 1048576" "whole 33554432" | diff - actual
    [ "$(get_report_value .allocated.bytes t.htap --source mmap --require holed)" -eq 8388608 ]
}

@test "64 threads that free each other's blocks have exact counts" {
    run_traced 1 t.htap "$PROGRAMS/traders"
    [ "$(get_report_value '"\(.allocated.count) \(.live.count) \(.lost_events) \(.complete)"' t.htap --require =trade)" = "1280000 1000 0 true" ]
    # At most one more block for each thread is ever live.
    [ "$(get_report_value .peak.count t.htap --require =trade)" -le 1064 ]
}

@test "a cached stack id follows spans, tasks, rates, forks and new models" {
    for mode in stream live; do
        HEAPTAP_MODE=$mode run_traced 1 "$mode/" "$PROGRAMS/busy_stacks"
        get_allocated_bytes() { get_report_value .allocated.bytes "$mode" --require =busy "$@"; }
        [ "$(get_allocated_bytes --span first) $(get_allocated_bytes --span second)" = "2000000 3000000" ]
        # The last round is sampled: its 9,000,000 bytes have a standard error of 70,000.
        (($(get_allocated_bytes) > 44600000 && $(get_allocated_bytes) < 45400000))
        [ "$(get_report_value '.sites[] | select(.name == "client") | .allocated.bytes' "$mode" --by task)" -eq 5000000 ]
    done
}

@test "a cached stack id is invalidated when its module is unloaded" {
    for size in 1 2; do
        echo "#include <stdlib.h>
            static void in_$size(void) { for (int i = 0; i < 5000; i++) free(malloc($size)); }
            void fill(void) { in_$size(); }" | cc -xc -shared -fPIC -fno-builtin -o "$size.so" -
    done
    run_traced 1 t.htap "$PROGRAMS/busy_stacks" ./1.so ./2.so
    [ "$(get_report_value .allocated.count t.htap --require in_1) $(get_report_value .allocated.count t.htap --require in_2)" = "5000 5000" ]
}

@test "a trace is private, and never replaces an existing file" {
    echo original >existing
    ln -s existing t.htap
    run_traced 1 t.htap "$PROGRAMS/grower" </dev/null
    run_traced 1 t.htap "$PROGRAMS/grower" </dev/null
    [ "$(cat existing)" = original ]
    [ "$(stat -c %a t.1.htap t.2.htap | sort -u)" = 600 ]
    pid=$(run_traced 1 'new/' "$PROGRAMS/grower" </dev/null)
    [ -f "new/heaptap.grower.$pid.htap" ]
    pid=$(run_traced 1 '%e-%h-%p-100%%.htap' "$PROGRAMS/grower" </dev/null)
    [ -f "grower-$(uname -n)-$pid-100%.htap" ]
}

@test "an invalid setting prints one diagnostic, and the program runs untraced" {
    run --separate-stderr run_traced lots t.htap "$PROGRAMS/grower" </dev/null
    [[ $status -eq 0 && $stderr == "heaptap: HEAPTAP_RATE: 'lots'"*64K*untraced && ! -e t.htap ]]
    HEAPTAP_FILTER='--sise 4K..' run --separate-stderr run_traced 1 t.htap "$PROGRAMS/grower" </dev/null
    [[ $status -eq 0 && $stderr == *HEAPTAP_FILTER*sise* && ! -e t.htap ]]
    HEAPTAP_RAET=1 run --separate-stderr run_traced 1 t.htap "$PROGRAMS/grower" </dev/null
    [[ $status -eq 0 && $stderr == *HEAPTAP_RAET*RATE* && -e t.htap ]]
}

@test "HEAPTAP_ONLY selects programs in a process tree, and a child that only execs leaves no file" {
    HEAPTAP_ONLY='other, grower' run_traced 1 only/ bash -c "'$PROGRAMS/grower' </dev/null; cat /dev/null; :"
    [[ $(ls only) == heaptap.grower.+([0-9]).htap ]]
    run_traced 1 tree/ "$BUILD/hazards/bin/spawn_children"
    [ "$(find tree -name '*spawn_children*' | wc -l)" -eq 3 ]
}

@test "the report shows the termination reason" {
    for termination in exit_direct:'status 3' crash_abort:SIGABRT crash_overflow:SIGSEGV terminated:SIGTERM seccomp_bare:seccomp; do
        run heaptap run --rate 1 -o "${termination%:*}.htap" "$BUILD/hazards/bin/${termination%:*}"
        heaptap report "${termination%:*}.htap" | grep -q "${termination#*:}"
        [ "$(get_report_value .complete "${termination%:*}.htap")" = true ]
    done
}

@test "a kill at any moment leaves a trace that is readable without its journal" {
    RANDOM=1
    for round in $(seq "${KILLS:-12}"); do
        mode=stream
        ((round % 4)) || mode=live
        HEAPTAP_MODE=$mode HEAPTAP_RATE=1 HEAPTAP_OUTPUT=t.htap LD_PRELOAD=$LIBRARY "$PROGRAMS/grower" forever 3>&- &
        until [ -s t.htap ]; do :; done
        sleep "$(printf 0.%03d $((RANDOM % 500)))"
        kill -KILL $!
        wait $! || true
        rm -f .t.htap.journal
        [ "$(get_report_value .complete t.htap)" = false ]
        rm t.htap
    done
}

@test "snapshots come from an idle process that reset its signals, and interrupt nothing" {
    start_server t.htap
    send_command reset
    [ "$(heaptap snapshot "$pid")" = "$PWD/t.snapshot-1.htap" ]
    [ ! -s stderr ]
    send_command grow
    kill -s RTMIN+10 "$pid"
    wait_until test -e t.snapshot-2.htap
    stop_server
    [ "$(get_report_value .live.bytes t.snapshot-1.htap --require =grow)" -eq 100000 ]
    [ "$(get_report_value .live.bytes t.snapshot-2.htap --require =grow)" -eq 200000 ]
    [ "$(get_report_value .live.bytes . --require =grow)" -eq 200000 ]
}

@test "an idle forked child that may create no file still gives a snapshot of what it inherited" {
    start_server tree/
    send_command fork
    heaptap snapshot "$pid"
    send_command restrict
    [ "$(get_report_value '"\(.live.bytes) \(.allocated.bytes)"' "$(heaptap snapshot "$pid")" --require =grow)" = "100000 0" ]
    stop_server
}

@test "only the newest periodic snapshots are kept" {
    HEAPTAP_INTERVAL=20ms HEAPTAP_KEEP=3 start_server t.htap
    wait_until compgen -G 't.snapshot-[0-9][0-9]*.htap'
    stop_server
    [ "$(find . -name 't.snapshot-*' | wc -l)" -eq 3 ]
    [ ! -e t.snapshot-1.htap ]
}

@test "past HEAPTAP_MAX_SIZE the file stops growing, and totals stay right" {
    printf 'churn\n%.0s' 1 2 3 | HEAPTAP_MAX_SIZE=200K run_traced 1 t.htap "$PROGRAMS/grower"
    [ "$(stat -c %s t.htap)" -lt 1000000 ]
    [ "$(get_report_value '"\(.allocated.count) \(.live.count) \(.complete)"' t.htap --require =churn)" = "3000000 0 true" ]
}

@test "a pipe carries the trace, and one that nobody reads does not block the program" {
    start_pipe_reader
    echo churn | run_traced 1 pipe "$PROGRAMS/grower"
    stop_pipe_reader
    [ "$(get_report_value '"\(.allocated.count) \(.complete)"' t.htap --require =churn)" = "1000000 true" ]
    run --separate-stderr run_traced 1 pipe "$PROGRAMS/grower" <<<churn
    [[ $status -eq 0 && $stderr == *"nobody reads the pipe"* ]]
}

@test "RLIMIT_FSIZE does not limit a pipe or a device" {
    start_pipe_reader
    for path in pipe /dev/null; do
        diagnostics=$(ulimit -f 1 && run_traced 1 "$path" "$PROGRAMS/grower" <<<churn 2>&1 >/dev/null)
        [ -z "$diagnostics" ]
    done
    stop_pipe_reader
    [ "$(stat -c %s t.htap)" -gt 1024 ]
    [ "$(get_report_value '"\(.allocated.count) \(.complete)"' t.htap --require =churn)" = "1000000 true" ]
}

@test "a snapshot whose file cannot be written is in the trace once" {
    start_pipe_reader
    start_server pipe
    # The snapshot is encoded for its file, which fails, and then again for the memfd.
    prlimit --pid "$pid" --fsize=16:
    run ! heaptap snapshot "$pid"
    [[ $output == *"File too large"* ]]
    stop_server
    stop_pipe_reader
    [ "$(heaptap dump t.htap | grep -cE '\ssnapshot\s')" -eq 1 ]
}

@test "a full disk or a missing directory prints one diagnostic, and the program succeeds" {
    run --separate-stderr run_traced 1 /dev/full "$PROGRAMS/grower" <<<churn
    [[ $status -eq 0 && $stderr == "heaptap: cannot write /dev/full: No space left"*incomplete ]]
    run --separate-stderr run_traced 1 no/such/t.htap "$PROGRAMS/grower" <<<churn
    [[ $status -eq 0 && $stderr == "heaptap: cannot create $PWD/no/such/t.htap: No such"*untraced ]]
}

@test "at RLIMIT_FSIZE a checkpoint replaces the stream" {
    (
        ulimit -f 256
        echo churn | run_traced 1 t.htap "$PROGRAMS/grower" >/dev/null 2>&1
    )
    [ "$(get_report_value '"\(.allocated.count) \(.complete)"' t.htap --require =churn)" = "1000000 true" ]
}

@test "when heaptap runs out of memory the program continues, and the trace records the reason" {
    run -0 --separate-stderr run_traced 1 t.htap "$PROGRAMS/out_of_memory"
    [[ $stderr == "heaptap: there is no memory left"* ]]
    heaptap report t.htap | grep 'heaptap ran out of memory'
}

@test "a setuid program ignores the settings" {
    ((EUID == 0)) || skip "needs root"
    cc -o program "$ROOT/tests/programs/grower.c" -Wl,--no-as-needed "$LIBRARY"
    HEAPTAP_OUTPUT=plain.htap ./program </dev/null
    [ -e plain.htap ]
    chgrp 65534 program
    chmod g+s program
    mkdir -m 777 out
    (cd out && HEAPTAP_OUTPUT=t.htap ../program </dev/null)
    [ -z "$(ls out)" ]
}

@test "a failed exec does not terminate the trace" {
    mkfifo idle
    start_background env HEAPTAP_RATE=1 HEAPTAP_OUTPUT=t.htap LD_PRELOAD="$LIBRARY" \
        bash -c 'shopt -s execfail; exec /no/such/program; : >ready; read -r <>idle'
    has_resumed() { [[ -e ready && $(get_report_value '.processes[0].ending' t.htap) == none ]]; }
    wait_until has_resumed
    kill -KILL "$PID"
    wait "$PID" || status=$?
    [ "$status" -eq 137 ]
    [ "$(get_report_value '.processes[0].ending' t.htap)" = unknown ]
}
