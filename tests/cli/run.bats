# heaptap run: settings, output paths, signals, exit status, and programs that cannot be traced.
# shellcheck disable=SC2016
load common

teardown() {
    stop_background
}

get_live_bytes() {
    heaptap report --json "$1" | jq --arg name "$2" '.sites[] | select(.name == $name) | .live.bytes'
}

build_trivial_program() {
    echo 'int main(void) { return 7; }' | gcc -x c - -o "$@"
}

@test "run writes one file for one process, then prints a summary and the next command" {
    mkdir work && cd work
    run -0 --separate-stderr heaptap run --rate 1 -- "$PROGRAMS/shop" 100
    files=(*)
    [[ ${#files[@]} == 1 && -f ${files[0]} && ${files[0]} =~ ^heaptap\.shop\.[0-9]+\.htap$ ]]
    [[ -z $output && $stderr == *load_catalog* ]]
    [[ ${stderr_lines[-1]} == "Next: heaptap report ${files[0]}" ]]
    [[ $(get_live_bytes "${files[0]}" log_event) == 1638400 ]]
}

@test "run embeds symbols, so the trace is readable after the program is deleted" {
    cp "$PROGRAMS/shop" .
    heaptap run --rate=1 -oshop.htap ./shop 1
    rm shop
    [[ $(get_live_bytes shop.htap load_catalog) == 16777216 ]]
}

@test "run writes one directory for a process tree, even if the processes chdir" {
    mkdir 'odd %p [dir]' && cd 'odd %p [dir]'
    run -0 heaptap run --rate 1 -- bash -c 'cd /; "$0" 1; "$0" 2; exit' "$PROGRAMS/shop"
    files=(*)
    [[ ${#files[@]} == 1 && -d ${files[0]} ]]
    [[ ${lines[-1]} == "Next: heaptap report ${files[0]}/" ]]
    [[ $(get_live_bytes "${files[0]}" log_event) == 49152 ]]
}

@test "run --output FILE covers the process tree, and a second run does not overwrite it" {
    heaptap run --rate 1 -o out/app.htap -- bash -c '"$0" 1; exec "$0" 2' "$PROGRAMS/shop"
    [[ $(ls out) == app.htap && $(get_live_bytes out/app.htap log_event) == 49152 ]]
    run -0 heaptap run --rate 1 -o out/app.htap -- "$PROGRAMS/shop" 5
    [[ $output == *"out/app.htap exists and was not overwritten; this run is in out/app.1.htap"* ]]
    [[ $(get_live_bytes out/app.htap log_event) == 49152 && $(get_live_bytes out/app.1.htap log_event) == 81920 ]]
}

@test "run does not move similarly named files of the program or of another run" {
    start_background heaptap run -o app.htap -- bash -c ': >app >app.2 >ready; until [ -e end ]; do :; done'
    wait_until test -e ready
    heaptap run -o app.htap -- "$PROGRAMS/shop" 1
    touch end
    wait "$PID"
    [[ -f app && -f app.2 && -f app.htap && -f app.1.htap ]]
}

@test "run finds a trace whose name looks like that of a snapshot" {
    run -0 heaptap run -o app.snapshot-3.htap "$PROGRAMS/shop" 1
    [[ ${lines[-1]} == "Next: heaptap report app.snapshot-3.htap" ]]
    cp "$PROGRAMS/shop" shop.snapshot-1
    run -0 heaptap run ./shop.snapshot-1 1
    [[ ${lines[-1]} == "Next: heaptap report heaptap.shop.snapshot-1."*.htap ]]
}

@test "run summarizes only its own traces in a shared directory" {
    start_background heaptap run -o traces/ -- sh -c ': >ready; until [ -e done ]; do :; done' 2>first
    wait_until test -e ready
    run -0 heaptap run --rate 1 -o traces -- "$PROGRAMS/shop" 1
    [[ ${lines[-1]} == "Next: heaptap report traces/heaptap.shop."*.htap ]]
    touch "done"
    wait "$PID"
    run -1 grep -E 'shop|load_catalog' first
    grep -q 'Next: heaptap report traces/heaptap' first
}

@test "run reads HEAPTAP_ variables, lets options override them, and expands patterns" {
    HEAPTAP_RATE=nonsense HEAPTAP_OUTPUT='100%%-%e.htap' run -0 heaptap run --rate 1 "$PROGRAMS/shop" 1
    [[ ${lines[-1]} == *"100%-shop.htap"* && $(get_live_bytes 100%-shop.htap log_event) == 16384 ]]
}

@test "run rejects invalid settings before starting the program" {
    run -2 heaptap run --rate fast -- touch started
    [[ $output == "heaptap: --rate: "*fast* ]]
    HEAPTAP_DEPTH=0 run -2 heaptap run -- touch started
    [[ $output == "heaptap: HEAPTAP_DEPTH: "* ]]
    run -2 heaptap run --filter '--size big' -- touch started
    [[ $output == "heaptap: --filter: "*big* ]]
    run -2 heaptap run -o /proc/none/x.htap -- touch started
    [[ $output == *"cannot write a trace in /proc/none/"* ]]
    run -2 heaptap run -o - -- touch started
    run -2 heaptap run --output=~/x.htap -- touch started
    [[ $output == *"did not expand the ~"* ]]
    ln -s target link
    run -2 heaptap run -o link -- touch started
    [[ ! -e started && -z $(find . -name 'heaptap*') ]]
}

@test "run preserves the program's arguments, streams, LD_PRELOAD and ignored signals" {
    run -0 --separate-stderr heaptap run sh -c 'cat; echo "$@"' sh --help -- -x <<<input
    [[ $output == $'input\n--help -- -x' ]]
    LD_PRELOAD=libz.so.1 run -0 --separate-stderr heaptap run printenv LD_PRELOAD
    [[ $output == */libheaptap.so:libz.so.1 ]]
    signals='trap "" PIPE CHLD; exec "$@" grep -E "^Sig(Ign|Blk)" /proc/self/status'
    [[ $(bash -c "$signals" - heaptap run --) == "$(bash -c "$signals" - env)" ]]
    heaptap run -- test ! -e /proc/self/fd/0 <&-
}

@test "run exits with the program's status or signal" {
    run -42 heaptap run sh -c 'exit 42'
    for signal in TERM KILL ABRT; do
        run -0 --separate-stderr python3 -c 'import subprocess, sys; print(subprocess.call(sys.argv[1:]))' \
            heaptap run sh -c "ulimit -c 0; kill -$signal \$\$"
        [[ $output == -$(kill -l $signal) ]]
        [[ $signal != KILL || $stderr == *"sh was killed by SIGKILL"* ]]
    done
    run -0 bash -c 'heaptap run sh -c "sleep 0.1; exit 3" 2>&1 | true; echo "${PIPESTATUS[0]}"'
    [[ $output == 3 ]]
}

@test "run exits with 126 or 127 if the program cannot start, and leaves no file" {
    run -127 heaptap run no-such-program
    [[ $output == "heaptap: cannot run no-such-program: No such file or directory" ]]
    cp /bin/true local-program
    run -127 heaptap run local-program
    [[ $output == *"did you mean ./local-program?" ]]
    run -127 heaptap run NAME=1 true
    [[ $output == *"variables must precede the command: NAME=1 heaptap run"* ]]
    run -126 heaptap run /etc/passwd
    [[ -z $(find . -name 'heaptap*') ]]
}

@test "run forwards signals, including the snapshot signal" {
    start_background heaptap run -o shop.htap "$PROGRAMS/shop"
    wait_until test -e ready
    kill -s RTMIN+10 "$PID"
    wait_until test -e shop.snapshot-1.htap
    kill -TERM "$PID"
    wait "$PID" || status=$?
    [[ $status == 143 && -f shop.htap ]]
}

@test "run delivers Ctrl-C to the program once, then prints the summary" {
    cat >count.py <<'PYTHON'
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execvp("heaptap", ["heaptap", "run", "perl", "-e",
        '$| = 1; $SIG{INT} = sub { $n++ }; print "ready\n"; select(undef, undef, undef, 0.01) until $n;'
        'select(undef, undef, undef, 0.2); print "got $n\n"'])
with open(terminal, "rb", closefd=False) as lines:
    for line in lines:
        sys.stdout.buffer.write(line)
        if b"ready" in line:
            os.write(terminal, b"\x03")
        if b"heaptap report" in line:
            break
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
PYTHON
    run -0 python3 count.py
    [[ $output == *"got 1"*"heaptap report"* ]]
}

@test "run lets a daemon that outlives it keep writing its trace" {
    run -0 heaptap run --rate 1 -- sh -c '"$0" >/dev/null 2>&1 3>&- & echo $! >pid
        until [ -e ready ] && [ -s heaptap.sh.*/heaptap.shop.$!.htap ]; do :; done' "$PROGRAMS/shop"
    daemon=$(cat pid)
    traces=(heaptap.sh.*/heaptap.shop."$daemon".htap)
    open_count=$(find /proc/"$daemon"/task/*/fd -lname "$PWD/${traces[0]}" | wc -l)
    kill "$daemon"
    [[ $output == *"1 still running"* && $open_count -ge 1 ]]
}

@test "run executes a static program, and explains why it has no trace" {
    build_trivial_program static -static
    run -7 heaptap run ./static
    [[ ${lines[0]} == *"./static is statically linked"* && ${lines[1]} == *"no trace was written"* ]]
    [[ ${#lines[@]} == 2 && -z $(find . -name 'heaptap*') ]]
}

@test "run detects a static program behind a #! line, env, or a launcher's exec" {
    build_trivial_program static -static-pie
    printf '#!%s/static -x\n' "$PWD" >direct
    printf '#!/usr/bin/env static\n' >through-env
    chmod +x direct through-env
    for script in direct through-env; do
        PATH=$PWD:$PATH run -7 heaptap run $script
        [[ ${lines[0]} == *"its interpreter"*"/static is statically linked"* ]]
    done
    run -7 heaptap run sh -c 'exec ./static'
    [[ $output == *"static ran untraced: it is statically linked"* ]]
}

@test "run starts a 32-bit or sanitized program without the library" {
    printf '.globl _start\n_start: mov $1, %%eax; mov $7, %%ebx; int $0x80\n' | as --32 -o old.o
    ld -m elf_i386 -o old old.o
    run heaptap run ./old
    [[ ${lines[0]} == *"is a 32-bit program"* ]]
    build_trivial_program sanitized -fsanitize=address
    run -7 heaptap run ./sanitized
    [[ ${lines[0]} == *"is built with AddressSanitizer"* ]]
}

@test "run reports setuid and file capabilities only where they take effect" {
    share_test_directory
    grep -q 'NoNewPrivs:.0' /proc/self/status || skip "no_new_privs is set"
    [[ $(findmnt -no OPTIONS -T .) != *nosuid* ]] || skip "mounted nosuid"
    build_trivial_program plain
    install -m 4755 plain setuid
    run -7 run_as_nobody bin/heaptap run ./setuid
    [[ ${lines[0]} == *"./setuid is setuid"* && ${lines[1]} == *"no trace was written"* ]]
    run -7 heaptap run ./setuid
    [[ $output == *"Next: heaptap report"* ]]
    setcap cap_net_bind_service+p plain || skip "no file capabilities here"
    run -7 run_as_nobody bin/heaptap run ./plain
    [[ ${lines[0]} == *"./plain has file capabilities"* ]]
}

@test "run reports a built-in allocator instead of an empty heap" {
    run -0 heaptap run "$PROGRAMS/builtin_allocator"
    [[ $output == *"allocator"* && $output != *" 0 B"* ]]
}

@test "run reports an --only that matches no program" {
    run -0 heaptap run --only nothing true
    [[ $output == "heaptap: no trace was written: no program was named nothing" ]]
}

@test "run preloads the library from a path with a space and a colon" {
    install -D -t 'my tools: v1' "$HEAPTAP" "$BUILD"/libheaptap*.so
    ln -s 'my tools: v1/heaptap' link
    mkdir .cache
    HOME=$PWD ./link run --rate 1 --filter '--require log_event' -o x.htap "$PROGRAMS/shop" 1
    [[ $(heaptap report --json x.htap | jq .live.bytes) == 16384 ]]
    rm 'my tools: v1/libheaptap.so'
    run -2 ./link run true
    [[ $output == *"libheaptap.so is neither in "* ]]
}
