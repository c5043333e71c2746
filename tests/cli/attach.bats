#!/usr/bin/env bats
# The commands attach and detach. tests/stress/attach.py has the long runs.
load common

TARGET=$PROGRAMS/attach_target

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    local scope
    scope=$(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null || echo 0)
    ((scope < (EUID == 0 ? 3 : 2))) || skip "Yama forbids ptrace"
}

teardown() {
    stop_background
}

run_with_pipes() {
    exec "$@" <requests >log 8>&-
}

# start_process COMMAND...: sets PID, and waits for "ready". Descriptor 8 is its input, and the file
# `log` its output.
start_process() {
    rm -f requests log
    mkfifo requests
    start_background run_with_pipes "$@"
    exec 8>requests
    wait_until grep -qs ready log
}

read_blocked_call() {
    local line
    line=$(<"/proc/$PID/syscall") && read -ra CALL <<<"$line" &&
        grep -q '^State:.S' "/proc/$PID/status" && [[ $line == [0-9]* && $line == "$(<"/proc/$PID/syscall")" ]]
}

# Waits until the main thread sleeps. Sets CALL to the system call's number and arguments.
wait_for_blocked() {
    wait_until read_blocked_call
}

# start_stopped_attach CALL COUNT [STRACE_OPTION...]: starts `heaptap attach`, and stops its child
# INJECTOR after that has made the system call CALL COUNT times. ATTACH is the job to wait for.
start_stopped_attach() {
    strace -o /dev/null true || skip "needs strace"
    local target=$PID
    start_background strace -f -o strace.log -e trace="$1" -e inject="$1:signal=STOP:when=$2" "${@:3}" \
        heaptap attach --timeout 30ms "$target" 8>&-
    ATTACH=$PID PID=$target
    wait_until grep -qs 'stopped by SIGSTOP' strace.log
    INJECTOR=$(awk '/stopped by SIGSTOP/ { print $1; exit }' strace.log)
}

# Ends the input, and checks that the process noticed nothing.
finish_process() {
    exec 8>&-
    wait "$PID" || { cat log && false; }
    [[ $(tail -n 1 log) == ok ]]
}

# request_leak COUNT: COUNT must differ from that of every earlier request.
request_leak() {
    echo "$1" >&8
    wait_until grep -qx "leaked $1" log
}

# request_steps COUNT: the same for the mode "grow".
request_steps() {
    echo "$1" >&8
    wait_until grep -qx "finished $1" log
}

# get_leaked_count TRACE
get_leaked_count() {
    heaptap report --json --require leak_blocks "$1" | jq .live.count
}

# expect_refusal TEXT [OPTION...]: the message contains TEXT, and nothing was loaded into PID.
expect_refusal() {
    run -2 heaptap attach "${@:2}" "$PID"
    [[ $output == *"cannot attach to process $PID"*"$1"* ]]
    run ! grep -qs libheaptap "/proc/$PID/maps"
}

# expect_profile PID COUNT: an attachment to PID sees exactly COUNT leaked blocks. Sets TRACE.
expect_profile() {
    heaptap attach --rate 1 --timeout 1m "$1"
    request_leak "$2"
    TRACE=$(heaptap detach "$1")
    [[ $(get_leaked_count "$TRACE") == "$2" ]]
}

# Makes the directory `root` a root directory with nothing but the target, its libraries and /tmp.
create_root() {
    ((EUID == 0)) || skip "needs root"
    mkdir -p root/tmp
    cp "$TARGET" root
    # shellcheck disable=SC2046
    cp --parents -L $(ldd "$TARGET" | grep -o '/[^ ]*') root
}

# bats test_tags=aarch64
@test "attach sees exactly what is leaked until detach, and attaching again works" {
    start_process "$TARGET" serve
    request_leak 5
    run -0 --separate-stderr heaptap attach --rate 1 "$PID"
    local trace=$output
    [[ $trace == "$PWD/heaptap.attach_target.$PID.htap" ]]
    request_leak 7
    [[ $(get_leaked_count "$(heaptap snapshot "$PID")") == 7 ]]
    [[ $(heaptap top --count 1 --delay 100ms "$PID") == *"before the attach are not seen"*leak_blocks* ]]
    run -2 heaptap attach "$PID"
    [[ $output == *"already traced"*"heaptap detach $PID"* ]]
    [[ $(heaptap detach "$PID") == "$trace" ]]
    grep -q '^Threads:.1$' "/proc/$PID/status"
    request_leak 11
    expect_profile "$PID" 13
    [[ $TRACE != "$trace" && $(get_leaked_count "$trace") == 7 ]]
    run -2 heaptap detach "$PID"
    finish_process
}

@test "busy threads are attached to, on glibc and jemalloc" {
    start_process "$TARGET" allocate
    expect_profile "$PID" 3
    finish_process
    start_process env LD_PRELOAD=libjemalloc.so.2 "$TARGET" busy
    heaptap attach --timeout 1m "$PID"
    heaptap detach "$PID"
    finish_process
}

@test "report tells a leak from a cache that replaces blocks from before the attach" {
    # Growth is a trend over time, so a recording that was stalled may have none, and is repeated.
    for _ in 1 2 3 4 5; do
        rm -f both.htap
        start_process "$TARGET" grow both
        heaptap attach --rate 1 -o both.htap "$PID"
        echo 100 >&8
        finish_process
        heaptap report --json both.htap | jq -c '[.sites[] | select(.growth_bytes_per_second) | [.name, .growing]]' >sites
        [[ $(jq length sites) != 2 ]] || break
    done
    [[ $(<sites) == '[["leak_blocks",true],["replace_entry",null]]' ]]
    [[ $(heaptap report both.htap) == *"Growing steadily"*leak_blocks*"Growing, or replacing"*replace_entry* ]]
}

# take_snapshots KIND: sets OLD and NEW. The process keeps running.
take_snapshots() {
    start_process "$TARGET" grow "$1"
    heaptap attach --rate 1 "$PID"
    request_steps 1
    OLD=$(heaptap snapshot "$PID")
    request_steps 30
    NEW=$(heaptap snapshot "$PID")
}

@test "diff and check do not take the replacement of blocks from before the attach for growth" {
    take_snapshots cache
    run -0 heaptap diff "$OLD" "$NEW"
    [[ $output == *"may only replace"*"Grew, or replaced"*replace_entry* && $output != *Grew:* ]]
    heaptap diff -o diff.svg "$OLD" "$NEW"
    grep -q 'Grew, or replaced' diff.svg
    heaptap diff --json --metric live-count "$OLD" "$NEW" | jq -e .total.may_be_replacement
    heaptap diff --json --metric allocated-bytes "$OLD" "$NEW" | jq -e '.total.may_be_replacement | not'
    run -2 heaptap check --base "$OLD" --max-growth 0 "$NEW"
    [[ $output == *inconclusive*"before the attach"* ]]
    run -1 heaptap check --base "$OLD" --max-growth 0 --allocated 1ns.. "$NEW"
    run -0 heaptap check --base "$NEW" --max-growth 10% "$(heaptap snapshot "$PID")"
    finish_process

    # The leak is 12 MB, in a heap of 40 MB.
    take_snapshots both
    [[ $(heaptap diff --json "$OLD" "$NEW" | jq -c '[.sites[] | [.name, .may_be_replacement]]') == \
        '[["leak_blocks",null],["replace_entry",true]]' ]]
    run -1 heaptap check --base "$OLD" --max-growth 10% "$NEW"
    run -2 heaptap check --base "$OLD" --max-growth 50% "$NEW"
    finish_process
}

# expect_marked_cache TARGET: one table of top has both sites growing, and marks only the cache.
expect_marked_cache() {
    heaptap top --count 1 --delay 500ms "$1" >table &&
        grep -qE '\+[0-9.]+ .iB/s .*leak_blocks' table && grep -qE 'iB/s\? .*replace_entry' table
}

@test "top marks growth that may only replace blocks from before the attach" {
    start_process "$TARGET" grow both
    heaptap attach --rate 1 "$PID"
    local target=$PID
    start_background bash -c 'for _ in {1..400}; do echo 1; sleep 0.05; done' >&8
    wait_until expect_marked_cache "$target"
}

@test "a blocked system call, errno, dlerror and signals are not affected" {
    for call in epoll epoll_pwait sigtimedwait read recv write writev sendmsg waitall recvmsg waitforone; do
        echo "$call"
        start_process "$TARGET" wait "$call"
        wait_for_blocked
        heaptap attach "$PID"
        finish_process
    done
}

@test "a sleep does not end early, and is resumed rather than started again" {
    for call in nanosleep poll; do
        start_process "$TARGET" wait "$call"
        wait_for_blocked
        heaptap attach "$PID"
        wait_for_blocked
        # restart_syscall on x86-64 and aarch64, or wait4 if the sleep is already over.
        [[ ${CALL[0]} =~ ^(219|128|61|260)$ ]]
        finish_process
    done
}

# The statistics are inconclusive if the thread is preempted while it stops, so this can fail.
shorten_timeout() {
    sleep 0.1 && heaptap attach "$PID" && heaptap detach "$PID" && wait_for_blocked && ((CALL[4] < 1000000 - 50))
}

# bats test_tags=aarch64
@test "a restarted epoll_wait has only the remainder of its timeout" {
    [[ -e /proc/self/sched ]] || skip "needs the scheduler's statistics"
    start_process "$TARGET" wait epoll
    wait_for_blocked
    wait_until shorten_timeout
    ((CALL[4] > 900000))
    finish_process
}

@test "a signal that arrives during the pause interrupts the system call" {
    start_process "$TARGET" wait interrupted
    wait_for_blocked
    start_stopped_attach pwrite64 6
    grep -q '^SigBlk:.ffff' "/proc/$PID/status"
    kill -ALRM "$PID"
    kill -CONT "$INJECTOR"
    wait "$ATTACH"
    finish_process
}

@test "a candidate thread that has since entered recvmmsg is not stopped" {
    start_process "$TARGET" later recvmmsg
    wait_for_blocked
    start_stopped_attach openat 2 -P "/proc/$PID/syscall"
    echo >&8
    wait_until grep -qE '^(299|243) ' "/proc/$PID/syscall"
    wait_for_blocked
    kill -CONT "$INJECTOR"
    local status=0
    wait "$ATTACH" || status=$?
    ((status == 2))
    finish_process
}

# bats test_tags=aarch64-extensions
@test "floating-point and vector registers are preserved" {
    start_process "$TARGET" compute
    heaptap attach "$PID"
    finish_process
}

@test "no thread is used at an unsafe point, and attaching succeeds after it" {
    for place in loader:"dynamic loader" other-thread:"held its lock" callback:"libc had called" \
        handler:"signal handler" allocator:"the allocator" coroutine:"coroutine"; do
        start_process "$TARGET" inside "${place%:*}"
        wait_for_blocked
        expect_refusal "${place#*:}" --timeout 30ms
        echo >&8
        heaptap attach "$PID"
        finish_process
    done
}

@test "a thread restores itself if its tracer is killed" {
    strace -o /dev/null true || skip "needs strace"
    # It writes to the process's memory before each call, such as those of mmap and dlopen.
    for mode in "wait epoll" "wait write" compute; do
        for count in 6 8; do
            # shellcheck disable=SC2086
            start_process "$TARGET" $mode
            [[ $mode == compute ]] || wait_for_blocked
            run -2 strace -f -o /dev/null -e trace=pwrite64 \
                -e inject=pwrite64:signal=KILL:when="$count" heaptap attach "$PID"
            [[ $output == *"was killed"* ]]
            finish_process
        done
    done
}

@test "--duration waits, detaches and summarizes, also if it is interrupted or the process exits" {
    start_process "$TARGET" serve
    local target=$PID
    run -0 --separate-stderr heaptap attach --duration 10ms -o first.htap "$target"
    [[ $output == "$PWD/first.htap" ]]
    for ending in signal exit; do
        start_background heaptap attach --rate 1 --duration 1h "$target" >path 2>summary 8>&-
        wait_until grep -q 'tracing process' summary
        request_leak "${#ending}"
        if [[ $ending == signal ]]; then kill "$PID"; else exec 8>&-; fi
        wait "$PID"
        grep -q leak_blocks summary
        [[ $(get_leaked_count "$(<path)") == "${#ending}" ]]
    done
    PID=$target finish_process
}

@test "--duration ends when the process calls exec" {
    start_process "$TARGET" exec
    local target=$PID
    start_background timeout 60 heaptap attach --rate 1 --duration 1h "$target" >path 2>summary 8>&-
    wait_until grep -q 'tracing process' summary
    echo >&8
    wait "$PID"
    [[ $(get_leaked_count "$(<path)") == 3 ]]
    echo ok >&8
    PID=$target finish_process
}

@test "a process in a chroot without /proc or the library is attached to" {
    create_root
    start_process chroot root /attach_target serve
    run -0 --separate-stderr heaptap attach --rate 1 "$PID"
    [[ $output == /proc/$PID/root/tmp/*.htap && -f $output ]]
    request_leak 4
    [[ $(get_leaked_count "$(heaptap detach "$PID")") == 4 ]]
    [[ $(heaptap attach -o /tmp "$PID") == /proc/$PID/root/tmp/*.htap ]]
    finish_process
}

@test "a process in other pid and mount namespaces, whose libc was deleted, is attached to" {
    create_root
    unshare --pid --mount --fork true || skip "needs namespaces"
    start_process unshare --pid --mount --fork --root root /attach_target serve
    find root -name libc.so.6 -delete
    expect_profile "$(pgrep -P "$PID")" 6
    [[ $TRACE == "$PWD"/*.htap ]]
    finish_process
}

@test "root attaches to another user's process, and that user cannot attach to root's" {
    share_test_directory
    cp "$TARGET" bin
    chmod 600 bin/libheaptap.so
    start_process setpriv --reuid 65534 --regid 65534 --clear-groups bin/attach_target serve
    mkdir -m 755 private
    expect_refusal "(uid 65534) cannot write in $PWD/private/" -o private/
    PATH=$PWD/bin:$PATH expect_profile "$PID" 8
    grep -q memfd:libheaptap "/proc/$PID/maps"
    heaptap attach -o private/new/ "$PID"
    [[ $(stat -c %u private private/new) == $'0\n65534' ]]
    finish_process
    start_process "$TARGET" serve
    run -2 run_as_nobody bin/heaptap attach "$PID"
    [[ $output == *"another user"*"use sudo" ]]
    finish_process
}

@test "a seccomp filter is read, and refuses only if it concerns heaptap's calls" {
    share_test_directory
    grep -q '^Seccomp:.0' /proc/self/status || skip "cannot read filters under a filter"
    for kind in kill:"would kill it for memfd_create" errno:"denies memfd_create" \
        thread:"would kill it for memfd_create" strict:"strict mode"; do
        start_process "$TARGET" seccomp "${kind%:*}"
        expect_refusal "${kind#*:}"
        finish_process
    done
    cp "$TARGET" bin
    start_process setpriv --reuid 65534 --regid 65534 --clear-groups bin/attach_target seccomp harmless
    run -2 run_as_nobody bin/heaptap attach "$PID"
    [[ $output == *"reading the filter needs CAP_SYS_ADMIN"* ]]
    expect_profile "$PID" 9
    finish_process
}

@test "reading a seccomp filter does not affect a blocked system call" {
    ((EUID == 0)) || skip "needs root"
    start_process "$TARGET" filtered write
    wait_for_blocked
    heaptap attach "$PID"
    finish_process
    start_process "$TARGET" filtered recvmmsg
    wait_for_blocked
    expect_refusal "cannot be interrupted safely" --timeout 30ms
    finish_process
}

@test "detach completes a trace with any name, and one that is written to a device" {
    start_process "$TARGET" serve
    heaptap attach --rate 1 -o leak.out "$PID"
    request_leak 3
    [[ $(get_leaked_count "$(heaptap detach "$PID")") == 3 ]]
    heaptap attach -o /dev/null "$PID"
    run -0 heaptap detach "$PID"
    finish_process
}

@test "an executable that an upgrade has replaced is symbolized" {
    cc -D_GNU_SOURCE -fno-builtin -Wl,--build-id -o server "$ROOT/tests/programs/attach_target.c" -lm
    start_process ./server serve
    rm server
    cp /bin/true server
    expect_profile "$PID" 4
    finish_process
    [[ $(heaptap report "$TRACE" 2>&1) != *"cannot symbolize"* ]]
}

@test "an executable that defines malloc is refused before anything is loaded" {
    echo '#include <stdio.h>
        void *__libc_malloc(size_t);
        void *malloc(size_t size) { return __libc_malloc(size); }
        int main(void) { puts("ready"); fflush(stdout); getchar(); puts("ok"); }' >builtin.c
    cc -o builtin builtin.c
    start_process ./builtin
    expect_refusal "linked into the executable"
    finish_process
}

@test "attach refuses to use the /proc of another pid namespace" {
    unshare --pid --fork true || skip "needs namespaces"
    run -2 unshare --pid --fork heaptap attach 999999999
    [[ $output == *"/proc is not mounted for heaptap's pid namespace"* ]]
}

@test "a stopped or debugged process, a thread and a zombie are refused" {
    start_process "$TARGET" inside other-thread
    local target=$PID
    kill -STOP "$PID"
    wait_until grep -q '^State:.T' "/proc/$PID/status"
    expect_refusal "kill -CONT"
    kill -CONT "$PID"
    PID=$(find "/proc/$target/task" -mindepth 1 -maxdepth 1 ! -name "$target" -printf %f)
    expect_refusal "attach to its process, $target"
    start_background strace -qo /dev/null -p "$target" 8>&-
    wait_until grep -q "^TracerPid:.$PID" "/proc/$target/status"
    PID=$target expect_refusal "(strace) is already using ptrace"
    echo >&8
    PID=$target finish_process
    PID=$target expect_refusal "no such process"

    start_background sh -c 'sleep 1000 & exec sleep 1000'
    wait_until grep -qx sleep "/proc/$PID/comm"
    kill -KILL "$(pgrep -P "$PID")"
    wait_until pgrep -r Z -P "$PID"
    PID=$(pgrep -P "$PID") expect_refusal "zombie"
}

@test "a static or musl program is refused" {
    command -v musl-gcc >/dev/null || skip "needs musl-gcc"
    echo '#include <stdio.h>
        int main(void) { puts("ready"); fflush(stdout); getchar(); puts("ok"); }' >wait.c
    for kind in -static:"statically linked" -pie:"musl"; do
        musl-gcc "${kind%:*}" -fPIC -o wait wait.c
        start_process ./wait
        expect_refusal "${kind#*:}"
        finish_process
    done
}

@test "invalid arguments are refused before the process is touched" {
    start_process "$TARGET" serve
    for option in --rate=fast --duration=5 --timeout=soon --output=- --graph; do
        run -2 heaptap attach "$option" "$PID"
        [[ $output == *"${option%=*}"* ]]
    done
    run -2 heaptap attach redis
    [[ $output == *"not a process id"* ]]
    run -2 heaptap attach "$PID $PID"
    [[ $output == *"several process ids"* ]]
    run ! grep -q libheaptap "/proc/$PID/maps"
    finish_process
}
