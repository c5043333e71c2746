#!/usr/bin/env python3
"""Stress tests of `heaptap attach`, with tests/programs/attach_target. Needs `make programs`.

    attach.py cycles COUNT [PRELOAD]   attach to a busy process and detach, COUNT times
    attach.py kill-command COUNT       kill `heaptap attach` and its process group at random times
    attach.py kill-tracer              kill its tracer too, before each of its requests (strace)
"""
import contextlib
import itertools
import json
import os
import pathlib
import random
import signal
import subprocess
import sys
import tempfile
import time

BUILD = pathlib.Path(os.environ.get("BUILD", pathlib.Path(__file__).parents[2] / "build")).resolve()
HEAPTAP = BUILD / "heaptap"
TIMEOUT_SECONDS = 120
# The request that repairs an interrupted epoll_wait or write, counted from PTRACE_SEIZE. A tracer
# that dies before it leaves the call as SIGSTOP and SIGCONT would.
FIRST_SAFE_REQUESTS = {"wait read": 1, "wait nanosleep": 1, "compute": 1, "allocate": 1,
                       "wait epoll": 14, "wait epoll_pwait": 14, "wait writev": 48}


def run_heaptap(*arguments):
    result = subprocess.run([HEAPTAP, *map(str, arguments)], capture_output=True, text=True,
                            timeout=TIMEOUT_SECONDS)
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextlib.contextmanager
def start_target(mode, preload=""):
    """Checks afterwards that the process noticed nothing. In its own session, its threads do not
    take our share of the processors."""
    process = subprocess.Popen([BUILD / "programs/attach_target", *mode.split()], text=True,
                               stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                               start_new_session=True, env={**os.environ, "LD_PRELOAD": preload})
    try:
        assert process.stdout.readline() == "ready\n"
        yield process
        output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
        assert (process.returncode, output) == (0, "ok\n"), (mode, process.returncode, output)
    except BaseException:
        process.kill()
        print("exit status", process.wait(), file=sys.stderr)
        raise


def request_leak(process, count):
    print(count, file=process.stdin, flush=True)
    response = process.stdout.readline()
    assert response == f"leaked {count}\n", (response, process.poll())


def read_status(pid, field):
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return status.split(f"\n{field}:\t")[1].split()[0]


def run_cycles(count, preload=""):
    with start_target("busy", preload) as process:
        for cycle in range(int(count)):
            expected = 1 + cycle % 50
            request_leak(process, 3)
            run_heaptap("attach", "--rate=1", "--mode=live", "--timeout=1m", process.pid)
            request_leak(process, expected)
            trace = run_heaptap("detach", process.pid).strip()
            report = json.loads(run_heaptap("report", "--json", "--require=leak_blocks", trace))
            assert report["live"]["count"] == expected, (cycle, report["live"]["count"], expected)
            os.unlink(trace)
            if (cycle + 1) % 100 == 0:
                print(cycle + 1, "cycles; RSS in KiB:", read_status(process.pid, "VmRSS"),
                      flush=True)


def kill_command(count):
    modes = ["wait epoll", "wait sigtimedwait", "wait write", "wait recvmsg", "compute", "busy"]
    with start_target("serve") as process:
        start = time.monotonic()
        run_heaptap("attach", process.pid)
        attach_seconds = time.monotonic() - start
    for mode in itertools.islice(itertools.cycle(modes), int(count)):
        with start_target(mode) as process:
            command = subprocess.Popen([HEAPTAP, "attach", str(process.pid)], process_group=0,
                                       stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            time.sleep(random.uniform(0, attach_seconds))
            os.killpg(command.pid, signal.SIGKILL)
            command.communicate(timeout=TIMEOUT_SECONDS)  # its child has the pipe too
    print(f"{count} commands killed")


def kill_tracer():
    for mode, first_request in FIRST_SAFE_REQUESTS.items():
        for request in range(first_request, first_request + 200):
            with start_target(mode) as process:
                while mode.startswith("wait") and read_status(process.pid, "State") != "S":
                    time.sleep(0.001)
                result = subprocess.run(
                    ["strace", "-fo/dev/null", "-etrace=ptrace",
                     f"-einject=ptrace:signal=KILL:when={request}", HEAPTAP, "attach",
                     str(process.pid)], capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
            if result.returncode == 0:
                break
            assert "was killed" in result.stderr, result.stderr
        assert request > first_request
        print(f"{mode}: killed before requests {first_request} to {request - 1}", flush=True)


if __name__ == "__main__":
    tests = {"cycles": run_cycles, "kill-command": kill_command, "kill-tracer": kill_tracer}
    if len(sys.argv) < 2 or sys.argv[1] not in tests:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        tests[sys.argv[1]](*sys.argv[2:])
