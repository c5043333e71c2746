# heaptap snapshot and heaptap top, against real processes and a fake one.
# shellcheck disable=SC2016
load common

teardown() {
    tmux -S tmux.sock kill-server 2>/dev/null || true
    stop_background
}

# start_until_ready COMMAND...: starts COMMAND in the background, and waits for the file "ready".
start_until_ready() {
    rm -f ready
    start_background "$@"
    wait_until test -e ready
}

start_shop() {
    start_until_ready env HEAPTAP_RATE=1 HEAPTAP_OUTPUT=shop.htap LD_PRELOAD="$LIBRARY" "$PROGRAMS/shop" "$@"
}

assert_complete_snapshot() {
    heaptap report --json "$1" | jq -e '.complete and .live.bytes >= 16777216 and .live.bytes < 16800000'
}

@test "snapshot prints each path, and interrupts no system call" {
    start_shop idle >messages
    for number in 1 2; do
        run -0 --separate-stderr heaptap snapshot "$PID"
        [[ $output == "$PWD/shop.snapshot-$number.htap" && $stderr == "Next: heaptap report $output" ]]
        assert_complete_snapshot "$output"
    done
    kill -0 "$PID"
    [[ ! -s messages ]]
}

@test "snapshot waits for a reporter thread that is slow to start" {
    strace -o /dev/null true || skip "needs strace"
    start_background strace -f -o /dev/null -e trace=memfd_create -e inject=memfd_create:delay_enter=1s:when=1 \
        -E "LD_PRELOAD=$LIBRARY" sleep 60
    has_reporter() { grep -qsx heaptap "/proc/$(pgrep -P "$PID")"/task/*/comm; }
    wait_until has_reporter
    heaptap report --json "$(heaptap snapshot "$(pgrep -P "$PID")")" | jq -e .complete
}

@test "concurrent snapshot commands each get a separate file" {
    start_shop idle
    [[ $(seq 6 | xargs -P 6 -I {} heaptap snapshot "$PID" | sort -u | wc -l) == 6 ]]
}

@test "snapshot accepts the pid of heaptap run, and its path stays valid after the run" {
    start_until_ready heaptap run --rate 1 "$PROGRAMS/shop" idle
    path=$(heaptap snapshot "$PID")
    kill "$PID"
    wait "$PID" || true
    assert_complete_snapshot "$path"
}

@test "snapshot lists the traced children that it does not cover" {
    start_until_ready heaptap run bash -c '"$0" idle & echo $! >worker; wait' "$PROGRAMS/shop"
    wait_until test -s worker
    run --separate-stderr heaptap snapshot "$PID"
    kill "$(<worker)"
    [[ $status == 0 && $stderr == *"children by pid: $(<worker)"* ]]
}

@test "snapshot and top do not disturb an untraced process named heaptap" {
    cp "$PROGRAMS/shop" heaptap
    start_until_ready ./heaptap idle >messages
    for command in snapshot top; do
        run -2 heaptap $command "$PID"
        [[ $output == *"process $PID (heaptap) is not traced; start it with 'heaptap run'"* ]]
    done
    kill -0 "$PID"
    [[ ! -s messages ]]
}

@test "snapshot rejects an invalid pid and a nonexistent process" {
    for word in shop 0 12x '' 99999999999; do
        run -2 heaptap snapshot "$word"
        [[ $output == *"is not a process id"* ]]
    done
    run -2 heaptap snapshot 2147483647
    [[ $output == "heaptap: no process 2147483647 is running" ]]
}

@test "snapshot sends no request to a stopped process" {
    start_shop idle
    kill -STOP "$PID"
    wait_until is_stopped "$PID"
    run -2 heaptap snapshot "$PID"
    [[ $output == *"is stopped; continue it with kill -CONT" ]]
    kill -CONT "$PID"
    [[ $(heaptap snapshot "$PID") == */shop.snapshot-1.htap ]]
}

@test "the control client reports a process that exits, stops, hangs or truncates its page" {
    start_until_ready "$PROGRAMS/fake_reporter" die
    run -2 heaptap snapshot "$PID"
    [[ $output == *"exited before it responded" ]]
    start_until_ready "$PROGRAMS/fake_reporter" stop
    run -2 heaptap snapshot "$PID"
    [[ $output == *"is stopped"* ]]
    start_until_ready "$PROGRAMS/fake_reporter" silent
    run -2 heaptap snapshot --timeout 100ms "$PID"
    [[ $output == *"timed out waiting for process $PID"* ]]
    start_until_ready "$PROGRAMS/fake_reporter" truncate
    run -2 heaptap top "$PID"
    [[ $output == *"its memfd was truncated"* ]]
}

# assert_snapshot_status STATUS RESULT LENGTH TEXT: `heaptap snapshot` exits with STATUS when the
# process responds with RESULT, LENGTH and TEXT.
assert_snapshot_status() {
    start_until_ready "$PROGRAMS/fake_reporter" "${@:2}"
    run "-$1" --separate-stderr heaptap snapshot "$PID"
}

@test "snapshot validates and escapes the control response" {
    assert_snapshot_status 2 3 0 $'no \e[2Jspace'
    [[ $stderr == *'no \x1b[2Jspace' ]]
    assert_snapshot_status 2 3 0 unterminated
    assert_snapshot_status 2 9 0 ''
    [[ $stderr == *"invalid control response (result=9, length=0)"* ]]
    assert_snapshot_status 2 2 18446744073709551615 x.htap
    [[ $stderr == *"invalid control response (result=2, length=18446744073709551615)"* ]]
    assert_snapshot_status 2 2 100000 x.htap
    [[ $stderr == *"cannot read the control response"* && ! -e x.htap ]]
    assert_snapshot_status 2 1 0 "$PWD/ready"
    [[ $stderr == *"invalid snapshot path '$PWD/ready' in the control response" ]]
    ln -s ready link.htap
    assert_snapshot_status 2 1 0 "$PWD/link.htap"
    [[ $stderr == *"cannot read the snapshot $PWD/link.htap that the process reported" ]]
}

@test "snapshot saves an in-memory response in the working directory without overwriting" {
    mkdir elsewhere
    echo mine >x.htap
    assert_snapshot_status 0 2 7 "$PWD/elsewhere/x.htap"
    [[ $output == "$PWD/x.1.htap" && $(cat x.1.htap) == payload && $(stat -c %a x.1.htap) == 600 ]]
    [[ $(cat x.htap) == mine && -z $(ls elsewhere) ]]
    assert_snapshot_status 0 2 7 /.profile
    [[ $output == "$PWD/heaptap.snapshot.htap" ]]
}

@test "snapshot of another user's process fails with a hint about permissions" {
    share_test_directory
    start_shop idle
    run -2 run_as_nobody bin/heaptap snapshot "$PID"
    [[ $output == *"no permission to access process $PID (shop); run this as its user, or with sudo"* ]]
}

@test "snapshot of a process in a chroot prints a readable path" {
    ((EUID == 0)) || skip "needs root"
    mkdir jail
    start_shop jail jail
    assert_complete_snapshot "$(heaptap snapshot "$PID")"
}

@test "snapshot copies the file out of a private mount namespace" {
    unshare -m true || skip "no mount namespaces here"
    mkdir private
    echo other >private/shop.snapshot-1.htap
    start_until_ready unshare -m sh -c 'mount -t tmpfs none private && exec env "$@"' - HEAPTAP_RATE=1 \
        HEAPTAP_OUTPUT=private/shop.htap LD_PRELOAD="$LIBRARY" "$PROGRAMS/shop" idle
    run -0 --separate-stderr heaptap snapshot "$PID"
    [[ $output == "$PWD/shop.snapshot-1.htap" ]]
    assert_complete_snapshot "$output"
}

@test "snapshot and top name the functions of a program that exists only in its mount namespace" {
    unshare -m true || skip "no mount namespaces here"
    mkdir private
    start_until_ready unshare -m sh -c 'mount -t tmpfs none private && cp "$0" private && exec env "$@"' \
        "$PROGRAMS/shop" HEAPTAP_RATE=1 HEAPTAP_OUTPUT=shop.htap LD_PRELOAD="$LIBRARY" private/shop idle
    heaptap top --delay 50ms --count 1 "$PID" | grep load_catalog
    run -0 --separate-stderr heaptap snapshot "$PID"
    stop_background
    heaptap report --json "$output" | jq -e '.sites[0].name == "load_catalog"'
}

# print_active_table OPTION...: the first table of top in which the heap of PID has grown. The
# program may not be scheduled at all between two refreshes.
print_active_table() {
    local line table=''
    while IFS= read -r line; do
        table+=$line$'\n'
        [[ -z $line ]] || continue
        [[ $table != *' +'*'iB/s '* ]] || { printf %s "$table" && return; }
        table=''
    done < <(heaptap top --delay 100ms --count 300 "$@" "$PID")
    return 1
}

@test "top prints plain tables into a pipe, sorted as asked, and leaves no file" {
    start_shop
    run -0 heaptap top --delay 50ms --count 2 "$PID"
    [[ $output != *$'\e'* && $(grep -c "^shop ($PID) at " <<<"$output") == 2 ]]
    [[ ${lines[2]} =~ ^\ *16\.0\ MiB\ +0\ B/s\ +0\ B/s\ +64\ \ load_catalog$ ]]
    run -0 print_active_table --sort growth --rows 1 --by line
    [[ ${#lines[@]} == 3 && ${lines[2]} == *" +"*"iB/s "*shop.c:* ]]
    run -0 print_active_table --sort allocation
    [[ ${lines[2]} == *format_reply && ${lines[3]} == *log_event ]]
    run -0 heaptap top -d 50ms -n 1 --require handle_login "$PID"
    [[ ${#lines[@]} == 3 && ${lines[2]} == *log_event ]]
    [[ $(echo ./*.htap) == ./shop.htap ]]
}

@test "top exits when the process exits" {
    start_shop
    shop=$PID
    start_background heaptap top -d 50ms "$shop" >tables 2>messages
    wait_until test -s tables
    kill "$shop"
    wait "$PID"
    [[ $(cat messages) == "heaptap: process $shop has exited" ]]
}

# screen_line_matches LINE PATTERN
screen_line_matches() {
    tmux -S tmux.sock capture-pane -p | sed -n "$1p" | grep -qE -- "$2"
}

send_keys() {
    tmux -S tmux.sock send-keys "$@"
}

@test "top on a terminal handles sorting, drill-down, resizing and quitting" {
    start_shop
    tmux -S tmux.sock -f /dev/null new-session -d -x 100 -y 12 \
        "heaptap top -d 100ms $PID; echo status \$?; exec cat" 3>&-
    wait_until screen_line_matches 4 '16\.0 MiB .* load_catalog$'
    send_keys g
    wait_until screen_line_matches 4 ' \+[0-9.]+ .iB/s .* log_event$'
    screen_line_matches 3 'GROWTH\*'
    send_keys Enter
    wait_until screen_line_matches 4 'log_event \(shop\.c:[0-9]+\)$'
    send_keys Enter
    wait_until screen_line_matches 5 'handle_login \(shop\.c:[0-9]+\)$'
    screen_line_matches 4 'handle_order'
    send_keys Down Enter
    wait_until screen_line_matches 2 '< handle_login'
    wait_until screen_line_matches 4 ' main \(shop\.c'
    send_keys Left Left Left a
    wait_until screen_line_matches 4 'format_reply$'
    tmux -S tmux.sock resize-window -x 30 -y 6
    wait_until screen_line_matches 6 '^q quit'
    kill "$PID"
    wait_until screen_line_matches 2 'The process has exited'
    send_keys q
    wait_until screen_line_matches '1,$' '^status 0'
}
