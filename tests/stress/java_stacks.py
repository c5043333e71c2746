#!/usr/bin/env python3
"""Compares the Java frames in a trace of JavaStacks.java with Thread.getStackTrace.

Methods, inlined methods and lines must all be equal in 99% of the samples. Each
other sample must be a correct stack that is marked as truncated."""
import argparse
import collections
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile

SOURCE_DIRECTORY = pathlib.Path(__file__).resolve().parent
FIRST_SIZE = 3_000_000
# With ShowHiddenFrames, Java shows these frames, which heaptap omits.
OMITTED_FRAME = re.compile(r"(\$\$Lambda|LambdaForm\$).*/0x|Continuation\.enterSpecial")
TRUNCATION_MARKER = "[stack cut] 0"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--java-options", default="", help="separated by spaces")
    parser.add_argument("--java", default=shutil.which("java"))
    parser.add_argument("--max-samples", type=int, default=200_000)
    parser.add_argument("--min-samples", type=int, default=100)
    return parser.parse_args()


def trim_stack(frames):
    """Removes the callees of takeSample from `frames`, which are innermost first."""
    for index, frame in enumerate(frames):
        if frame.startswith("JavaStacks.takeSample "):
            return frames[index:]
    return frames[-1:] if frames[-1:] == [TRUNCATION_MARKER] else frames


def read_expected_stacks(path):
    names, stacks = [], {}
    with open(path) as lines:
        for line in lines:
            kind, rest = line.rstrip().split(" ", 1)
            if kind == "frame":
                names.append(None if OMITTED_FRAME.search(rest) else rest)
                continue
            size, *ids = map(int, rest.split())
            stacks[size] = trim_stack([names[i] for i in reversed(ids) if names[i]])
    return stacks


def classify_stack(expected, actual):
    if actual == expected:
        return "equal"
    if actual[-1:] == [TRUNCATION_MARKER] and actual[:-1] == expected[:len(actual) - 1]:
        return "truncated"
    return "wrong"


def compare_stacks(expected_stacks, actual_lines):
    counts = collections.Counter()
    for line in actual_lines:
        size, *frames = line.rstrip().split(";")
        if int(size) not in expected_stacks or not any("allocateMemory" in f for f in frames) \
                and frames != [TRUNCATION_MARKER]:
            continue  # a block of the JVM's own
        expected, actual = expected_stacks.pop(int(size)), trim_stack(frames)
        result = classify_stack(expected, actual)
        counts[result] += 1
        if result != "equal" and counts[result] <= 2:
            print(f"{result}:\n  expected {expected}\n  actual   {actual}")
    counts["missing"] = len(expected_stacks)
    return counts


def run_comparison(arguments, build, directory):
    java = pathlib.Path(arguments.java).resolve()
    subprocess.run([java.with_name("javac"), "-XDignore.symbol.file", "-nowarn", "-Xlint:none",
                    "-d", directory,
                    SOURCE_DIRECTORY / "JavaStacks.java"], check=True)
    trace, expected_path = directory / "java.htap", directory / "expected"
    environment = {"LD_PRELOAD": str(build / "libheaptap.so"), "HEAPTAP_OUTPUT": str(trace),
                   "HEAPTAP_RATE": "2K", "HEAPTAP_DEPTH": "512"}
    subprocess.run([java, "-Xmx64m", "-XX:+UnlockDiagnosticVMOptions", "-XX:+ShowHiddenFrames",
                    *arguments.java_options.split(), "-cp", directory, "JavaStacks",
                    str(arguments.seconds), str(arguments.max_samples), expected_path,
                    str(arguments.min_samples)],
                   env=os.environ | environment, check=True)
    with subprocess.Popen([build / "stress/list_script_stacks", trace, str(FIRST_SIZE)],
                          stdout=subprocess.PIPE, text=True) as lister:
        return compare_stacks(read_expected_stacks(expected_path), lister.stdout)


def main():
    arguments = parse_arguments()
    build = pathlib.Path(os.environ.get("BUILD", SOURCE_DIRECTORY.parents[1] / "build")).resolve()
    with tempfile.TemporaryDirectory() as directory:
        counts = run_comparison(arguments, build, pathlib.Path(directory))
    total = sum(counts.values())
    results = ("equal", "truncated", "wrong", "missing")
    print(f"{total} samples: " + ", ".join(f"{counts[result]} {result}" for result in results))
    return total < arguments.min_samples or counts["wrong"] > 0 or counts["equal"] < 0.99 * total


if __name__ == "__main__":
    sys.exit(main())
