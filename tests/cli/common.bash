# Loaded by every .bats file. Each test starts in its own empty directory.
# shellcheck shell=bash disable=SC2034
bats_require_minimum_version 1.5.0

ROOT=$(cd "$BATS_TEST_DIRNAME/../.." && pwd)
BUILD=${BUILD:-$ROOT/build}
HEAPTAP=$BUILD/heaptap
LIBRARY=$BUILD/libheaptap.so
PROGRAMS=$BUILD/programs
PATH=$BUILD:$PATH

setup() {
    cd "$BATS_TEST_TMPDIR" || return
}

# run_traced RATE OUTPUT COMMAND...: runs COMMAND with the library preloaded.
run_traced() {
    HEAPTAP_RATE=$1 HEAPTAP_OUTPUT=$2 LD_PRELOAD=$LIBRARY "${@:3}"
}

# wait_until COMMAND...: retries COMMAND every 50 ms until it succeeds; fails after 600 attempts.
wait_until() {
    local attempt
    for ((attempt = 0; attempt < 600; attempt++)); do
        "$@" && return
        sleep 0.05
    done
    echo "timed out waiting for: $*" >&2
    return 1
}

# is_stopped PID: whether a stop signal has taken effect in all its threads.
is_stopped() {
    ! ps -L -o state= -p "$1" | grep -qv T
}

# start_background COMMAND...: starts COMMAND in the background and sets PID. A file that uses it
# must call stop_background in its teardown.
start_background() {
    "$@" 3>&- &
    PID=$!
    BACKGROUND+=("$PID")
}

# Kills the processes of start_background and their children, such as a `heaptap run`'s program.
stop_background() {
    local pid
    for pid in "${BACKGROUND[@]}"; do
        # If it is no longer our child, the pid may have been reused.
        [[ $(ps -o ppid= -p "$pid") -eq $$ ]] || continue
        # shellcheck disable=SC2046
        kill -KILL $(ps -o pid= --ppid "$pid") "$pid" 2>/dev/null || true
        wait "$pid" 2>/dev/null || true
    done
}

# Prepares for run_as_nobody: makes the test's directory world-writable, and copies the command and
# the library to bin/. Skips the test unless it runs as root.
share_test_directory() {
    ((EUID == 0)) || skip "needs root"
    chmod a+x "$BATS_RUN_TMPDIR" "$(dirname "$BATS_TEST_TMPDIR")"
    chmod 1777 "$BATS_TEST_TMPDIR"
    install -D -t bin "$HEAPTAP" "$LIBRARY"
}

run_as_nobody() {
    setpriv --reuid 65534 --regid 65534 --clear-groups "$@"
}
