#!/usr/bin/env python3
"""Compares the JavaScript frames in a trace of javascript_workload.cjs with Error.stack.

In 99% of the samples, functions, files and lines must be equal apart from inlined frames, in half
of them entirely, and no sample may have a wrong frame. The stacks of all other allocations, such
as the garbage collector's and the deoptimizer's, must be consistent with the workload's calls."""
import argparse
import collections
import functools
import itertools
import os
import pathlib
import re
import subprocess
import sys
import tempfile

SOURCE_DIRECTORY = pathlib.Path(__file__).resolve().parent
FIRST_SIZE = 100_001
RESULTS = "equal", "equal apart from inlined frames", "incomplete", "wrong", "missing"
MARKERS = "[stack cut]", "[unnamed]"
# Error.stack omits functions that Node.js implements in C++.
API_FUNCTIONS = "runInContext", "runMicrotasks", "drainMessagePort"
Frame = collections.namedtuple("Frame", "function line file")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("node_options", nargs="*", help="after --")
    parser.add_argument("--node", default="node")
    parser.add_argument("--max-samples", type=int, default=200_000)
    parser.add_argument("--min-samples", type=int, default=100)
    return parser.parse_args()


@functools.cache
def parse_frame(text):
    return Frame(*re.fullmatch(r"(.*?) (\d+) ?(.*)", text).groups())


def parse_stack(text):
    """Returns takeSample's frame and its callers, innermost first."""
    frames = [parse_frame(frame) for frame in text.rstrip("\n").split(";") if frame]
    return [frame for frame in itertools.dropwhile(lambda f: f.function != "takeSample", frames)
            if frame.file or frame.function not in API_FUNCTIONS]


def is_same_frame(expected, actual):
    """`actual` may lack the line, and a computed name, which an inlined function does not have."""
    return (actual.file == expected.file and actual.line in (expected.line, "0") and
            (actual.function == expected.function or
             actual.function == "(anonymous)" and expected.function == "[computed]"))


def match_frames(expected, actual):
    """Whether `actual` lacks only builtins, lines, and callees of a function that has no line."""
    if not expected or not actual:
        return expected == actual
    lacks_line = actual[0].line == "0" and bool(actual[0].file)
    return (is_same_frame(expected[0], actual[0]) and match_frames(expected[1:], actual[1:]) or
            (lacks_line or not expected[0].file) and match_frames(expected[1:], actual))


def classify_stack(expected, actual):
    if actual == expected:
        return "equal"
    if match_frames(expected, actual):
        return "equal apart from inlined frames"
    remaining = iter(expected)
    is_subsequence = all(any(is_same_frame(other, frame) for other in remaining)
                         for frame in actual if frame.function not in MARKERS)
    return "incomplete" if is_subsequence else "wrong"


def compare_stacks(expected_stacks, actual_lines):
    counts = collections.Counter()
    for line in actual_lines:
        size, _, text = line.partition(";")
        actual = parse_stack(text) if size in expected_stacks else None
        if not actual:
            continue  # a block of V8's own
        expected = parse_stack(expected_stacks.pop(size))
        result = classify_stack(expected, actual)
        counts[result] += 1
        if result in ("incomplete", "wrong") and counts[result] <= 2:
            print(result, *itertools.zip_longest(expected, actual), sep="\n  ")
    counts["missing"] = len(expected_stacks)
    return counts


def count_inconsistent_stacks(folded_stacks):
    """Each stack's step functions must be those of one script, in order."""
    counts = collections.Counter()
    for stack in folded_stacks:
        steps = re.findall(r"step_(\d+)_(\d)", stack)
        counts["stacks"] += 1
        counts["in collections"] += "(garbage collector)" in stack
        if steps != sorted(set(steps)) or len({script for script, _ in steps}) > 1:
            counts["inconsistent"] += 1
            print("inconsistent:", stack)
    print(f"{counts['stacks']} distinct stacks: {counts['in collections']} in collections,",
          counts["inconsistent"], "inconsistent")
    return counts["inconsistent"]


def read_output(command, consume_lines):
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        result = consume_lines(process.stdout)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return result


def run_comparison(arguments, build, directory):
    trace = directory / "node.htap"
    environment = {"LD_PRELOAD": str(build / "libheaptap.so"), "HEAPTAP_OUTPUT": str(trace),
                   "HEAPTAP_RATE": "4K", "HEAPTAP_DEPTH": "512"}
    subprocess.run([arguments.node, "--allow-natives-syntax", "--expose-gc",
                    "--compact-on-every-full-gc", "--max-semi-space-size=1",
                    *arguments.node_options,
                    SOURCE_DIRECTORY / "javascript_workload.cjs", str(arguments.seconds),
                    str(arguments.max_samples), directory / "expected",
                    str(arguments.min_samples)],
                   env=os.environ | environment, check=True)
    expected_stacks = {}
    for path in directory.glob("expected.*"):
        with open(path, encoding="utf-8") as lines:
            expected_stacks.update(line.split(";", 1) for line in lines)
    counts = read_output([build / "stress/list_script_stacks", trace, str(FIRST_SIZE)],
                         lambda lines: compare_stacks(expected_stacks, lines))
    return counts, read_output([build / "heaptap", "export", "--format", "folded", "--frames",
                                "script", "--collapse", "none", "--metric",
                                "allocated-count", trace],
                               count_inconsistent_stacks)


def main():
    arguments = parse_arguments()
    build = pathlib.Path(os.environ.get("BUILD", SOURCE_DIRECTORY.parents[1] / "build")).resolve()
    with tempfile.TemporaryDirectory() as directory:
        counts, inconsistent_count = run_comparison(arguments, build, pathlib.Path(directory))
    total = sum(counts.values())
    print(f"{total} samples: " + ", ".join(f"{counts[result]} {result}" for result in RESULTS))
    return (total < arguments.min_samples or counts["wrong"] + inconsistent_count > 0 or
            counts[RESULTS[0]] + counts[RESULTS[1]] < 0.99 * total or counts["equal"] < total / 2)


if __name__ == "__main__":
    sys.exit(main())
