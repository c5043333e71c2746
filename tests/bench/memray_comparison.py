"""Compares the CPU that heaptap and memray add to Python programs, each in its default mode.

Run it with an interpreter that has memray, numpy and pandas. It takes under two minutes:

    micromamba create -y -p ./env -c conda-forge python=3.13 memray numpy pandas
    env/bin/python tests/bench/memray_comparison.py

Rounds are interleaved. Each value is the minimum over the rounds, with all threads and children.
"""
import argparse
import collections
import os
import pathlib
import resource
import subprocess
import sys
import tempfile
import time

ROOT = pathlib.Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "tests" / "workloads"
PROGRAMS = {
    "empty": [os.devnull],
    "objects.py": [WORKLOADS / "objects.py"],
    "syntax.py": [WORKLOADS / "syntax.py"],
    "features.py (pandas)": [WORKLOADS / "features.py", "80"],
    "sessions.py (asyncio)": [WORKLOADS / "sessions.py", "20000"],
}
MODES = ["untraced", "heaptap", "heaptap, frames only", "memray"]


def measure_cpu_seconds(mode, arguments, library):
    environment = {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as directory:
        if mode == "memray":
            arguments = ["-m", "memray", "run", "--quiet", "-o", "memray.bin", *arguments]
        elif mode != "untraced":
            environment["LD_PRELOAD"] = str(library)
            environment["HEAPTAP_RUNTIMES"] = "all" if mode == "heaptap" else "python"
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *arguments], cwd=directory, env=environment, check=True,
                       stdout=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        if mode != "untraced" and not os.listdir(directory):
            sys.exit(f"{mode} wrote no trace for {arguments}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def print_table(seconds):
    startup = {mode: min(seconds["empty", mode]) - min(seconds["empty", "untraced"])
               for mode in MODES}
    print("| Program | Untraced | heaptap adds | Frames only | memray adds | heaptap / memray "
          "| Without either's start-up |")
    print("| --- " * 7 + "|")
    for name in list(PROGRAMS)[1:]:
        base = min(seconds[name, "untraced"])
        added = {mode: min(seconds[name, mode]) - base for mode in MODES}
        net = {mode: added[mode] - startup[mode] for mode in MODES}
        print(f"| {name} | {base:.2f} s |", *(f"{added[mode] / base:.1%} |" for mode in MODES[1:]),
              *(f"{cost['heaptap'] / cost['memray']:.2f} |" for cost in (added, net)))
    print(f"\nStart-up: heaptap {startup['heaptap']:.3f} s, memray {startup['memray']:.3f} s. "
          f"Rounds: {len(seconds['empty', 'untraced'])}. Python {sys.version.split()[0]}.")
    print("Targets: heaptap / memray at most 0.10, and at most 8% added to objects.py.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--build", type=pathlib.Path, default=ROOT / "build")
    parser.add_argument("--seconds", type=float, default=110, help="the time limit")
    options = parser.parse_args()
    library = (options.build / "libheaptap.so").resolve(strict=True)
    seconds = collections.defaultdict(list)
    deadline = time.monotonic() + options.seconds
    while True:
        start = time.monotonic()
        for name, arguments in PROGRAMS.items():
            for mode in MODES:
                seconds[name, mode].append(measure_cpu_seconds(mode, arguments, library))
        if time.monotonic() + (time.monotonic() - start) > deadline:
            break
    print_table(seconds)


main()
