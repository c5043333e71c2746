"""Usage: python_stacks_check.py EXPECTED TRACE. Compares the Python frames in TRACE with those that
tests/runtimes/python_stacks.py wrote to EXPECTED."""
import collections
import gzip
import json
import subprocess
import sys

from pyroscope_mock import parse_message, read_packed_varints

DEPTH_LIMIT = 256
Frame = collections.namedtuple("Frame", "function file line")


def get_number(message, field):
    return message.get(field, [0])[0]


def read_samples(trace, pid, frame_selection):
    """Yields the live bytes and the frames, innermost first, of each stack with a probe's block."""
    profile = parse_message(gzip.decompress(subprocess.check_output(
        ["heaptap", "export", "--format", "pprof", "--collapse", "none", "--process", str(pid),
         "--size", "700001..720000", "--frames", frame_selection, trace])))
    strings = [string.decode() for string in profile[6]]
    functions = {function[1][0]: [strings[get_number(function, field)] for field in (2, 4)]
                 for function in map(parse_message, profile[5])}
    locations = {location[1][0]: [Frame(*functions[line[1][0]], get_number(line, 2))
                                  for line in map(parse_message, location[4])]
                 for location in map(parse_message, profile[4])}
    columns = [strings[parse_message(column)[1][0]] for column in profile[1]]
    for sample in map(parse_message, profile[2]):
        yield (list(read_packed_varints(sample[2][0]))[columns.index("inuse_space")],
               [frame for id in read_packed_varints(sample[1][0]) for frame in locations[id]])


def check_interleaving(frames):
    """Returns whether the stack passes through bsearch, which must be between its Python frames."""
    names = [frame.function for frame in frames]
    if "compare_items" not in names:
        return False
    between = names[names.index("compare_items") + 1:names.index("search_natively")]
    assert any("bsearch" in name for name in between), names
    assert names[0] != "probe" and not frames[-1].file.endswith(".py"), names
    return True


with open(sys.argv[1]) as file:
    recorded = json.load(file)
expected, actual = collections.Counter(), collections.Counter()
for size, stack in recorded["blocks"]:
    expected[tuple(map(tuple, stack[:DEPTH_LIMIT]))] += size
for size, frames in read_samples(sys.argv[2], recorded["pid"], "script"):
    actual[tuple(frame for frame in frames if frame.file)] += size
for label, difference in ("missing", expected - actual), ("unexpected", actual - expected):
    for stack, size in list(difference.items())[:4]:
        print(label, size, len(stack), stack[:4])
print(f"{len(recorded['blocks'])} blocks, {len(expected)} stacks,",
      "with" if recorded["has_greenlets"] else "without", "greenlets")
assert expected == actual and len(recorded["blocks"]) > 4000
assert sum(check_interleaving(frames)
           for _, frames in read_samples(sys.argv[2], recorded["pid"], "all")) > 0
