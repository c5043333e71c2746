#!/usr/bin/env python3
"""Usage: allocation_failures.py DEBUG_LIBRARY FAULT_TARGET [SCENARIO...]. Prints TAP.

Fails the library's Nth allocation, for every N: once alone, and for every eighth N together with
all later ones. The program's stdout and status must always be those of an untraced run.
"""
import os
import resource
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FAULT_STATE = struct.Struct("3i")  # struct fault_state in debug_hooks.c
UNLIMITED = 2**31 - 1
SCENARIOS = {
    "stream": ("plain", {}),
    "live": ("plain", {"HEAPTAP_MODE": "live"}),
    "filter": ("plain", {"HEAPTAP_FILTER": "--require allocate_blocks --lifetime 1us.."}),
    "graph": ("plain", {"HEAPTAP_GRAPH": "1"}),
    "fork": ("fork", {}),
    "api": ("api", {}),
}
library, target = map(os.path.abspath, sys.argv[1:3])


def run_target(argument, environment, first_failure=0, last_failure=0):
    """Returns (status, stdout), and the number of allocations that the library attempted."""
    with tempfile.TemporaryDirectory() as directory:
        fault_file = Path(directory, "faults")
        fault_file.write_bytes(FAULT_STATE.pack(0, first_failure, last_failure))
        try:
            result = subprocess.run([target, argument], cwd=directory, capture_output=True,
                                    env={"FAULT_FILE": str(fault_file), **environment}, timeout=60)
            outcome = result.returncode, result.stdout
        except subprocess.TimeoutExpired:
            outcome = "timeout"
        return outcome, FAULT_STATE.unpack(fault_file.read_bytes())[0]


def check_scenario(argument, settings):
    """Returns the number of allocations, and a description of each run that went wrong."""
    traced = {"LD_PRELOAD": library, "HEAPTAP_RATE": "1", **settings}
    expected, _ = run_target(argument, {})
    _, allocation_count = run_target(argument, traced)
    ranges = [(n, n) for n in range(allocation_count + 1)]
    ranges += [(n, UNLIMITED) for n in range(1, allocation_count + 1, 8)]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda failing: run_target(argument, traced, *failing), ranges)
    errors = [f"allocations {failing} fail: {outcome}; expected {expected}"
              for failing, (outcome, _) in zip(ranges, results) if outcome != expected]
    if allocation_count == 0:
        errors.append("the library made no allocation")
    return allocation_count, errors


resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
names = sys.argv[3:] or list(SCENARIOS)
exit_status = 0
print(f"1..{len(names)}")
for number, name in enumerate(names, 1):
    count, failures = check_scenario(*SCENARIOS[name])
    print(f"{'not ' if failures else ''}ok {number} {name}: each of {count} allocations may fail",
          *failures, sep="\n# ", flush=True)
    exit_status |= bool(failures)
sys.exit(exit_status)
