"""Benchmarks heaptap and its peers. Prints Markdown on stdout and progress on stderr.

Each round runs every workload under every setup in a new random order, so that machine noise
affects all setups equally. CPU time includes all threads and child processes. A metric is computed
from each run's minimum over the rounds; its spread is its range over single rounds.
Instructions are counted once, under cachegrind, after all timing."""
import argparse
import math
import os
import random
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import SETUPS, BenchmarkRunner, MeasurementError, describe_machine
from targets import COMPARISONS, COST_QUANTITIES, WORKLOAD_GROUPS, Comparison

STANDARD_WORKLOADS = [workload for group in WORKLOAD_GROUPS.values() for workload in group]


class MissingSampleError(Exception):
    """A metric depends on a run that failed."""


def make_list_parser(choices):
    def parse(text):
        names = [name.strip() for name in text.split(",")]
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"'{name}' is not one of: {', '.join(choices)}")
        return [member for name in names for member in WORKLOAD_GROUPS.get(name, [name])]
    return parse


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--comparisons", type=make_list_parser(list(COMPARISONS)),
                        help=f"of: {', '.join(COMPARISONS)}")
    parser.add_argument("--setups", type=make_list_parser(list(SETUPS)), default=[],
                        help=f"to time with no target, of: {', '.join(SETUPS)}")
    workloads = list(dict.fromkeys([*STANDARD_WORKLOADS, *WORKLOAD_GROUPS]))
    parser.add_argument("--workloads", type=make_list_parser(workloads),
                        default=STANDARD_WORKLOADS, help=f"of: {', '.join(workloads)}")
    parser.add_argument("--rounds", type=int, help="overrides each comparison's 1 to 5 rounds")
    parser.add_argument("--no-instructions", action="store_true",
                        help="skip cachegrind, which takes most of the time")
    parser.add_argument("--heap-gib", type=float, default=10, help="the size of the big heap")
    return parser.parse_args()


def select_comparisons(options):
    names = options.comparisons or ([] if options.setups else COMPARISONS)
    comparisons = [COMPARISONS[name] for name in names]
    comparisons += [Comparison([SETUPS[setup].allocator, setup], [], 3) for setup in options.setups]
    for comparison in comparisons:
        comparison.rounds = options.rounds or comparison.rounds
        if options.no_instructions:
            comparison.count_instructions = False
            comparison.metrics = [metric for metric in comparison.metrics
                                  if not metric.title.endswith(COST_QUANTITIES["instructions"])]
    return comparisons


def iterate_workload_groups(comparison, options):
    """Yields (label, workloads) for each group over which `comparison` is evaluated."""
    groups = {"": comparison.workloads} if comparison.workloads else WORKLOAD_GROUPS
    for label, group in groups.items():
        selected = [name for name in group
                    if name in options.workloads or name not in STANDARD_WORKLOADS]
        if selected:
            yield label, selected


def collect_samples(runner, comparisons, options):
    """Returns {workload: {setup: [{quantity: value} for each round]}}."""
    rounds, analysis_rounds = defaultdict(lambda: defaultdict(int)), defaultdict(int)
    for comparison in comparisons:
        groups = iterate_workload_groups(comparison, options)
        for workload in (name for _, group in groups for name in group):
            for setup in comparison.setups:
                rounds[workload][setup] = max(rounds[workload][setup], comparison.rounds)
                if comparison.analyze_trace:
                    analysis_rounds[workload, setup] = comparison.rounds
    samples = defaultdict(lambda: defaultdict(list))
    generator = random.Random(1)
    for round_index in range(max(comparison.rounds for comparison in comparisons)):
        for workload, setup_rounds in rounds.items():
            setups = [setup for setup in setup_rounds if round_index < setup_rounds[setup]]
            if setups:
                print(f"round {round_index + 1}: {workload}", file=sys.stderr)
            for setup in generator.sample(setups, len(setups)):
                try:
                    sample = runner.measure(workload, setup,
                                            round_index < analysis_rounds[workload, setup])
                except (MeasurementError, OSError) as error:
                    print(f"FAILED: {workload} under {setup}: {error}", file=sys.stderr)
                    sample = {}
                samples[workload][setup].append(sample)
    return samples


def add_instruction_counts(runner, comparisons, options, samples):
    """Adds the same count to each round's sample, or empties the samples if counting fails."""
    def add_count(run):
        workload, setup = run
        print(f"instructions: {workload} under {setup}", file=sys.stderr)
        try:
            count = runner.count_instructions(workload, setup)
        except (MeasurementError, OSError) as error:
            print(f"FAILED: cachegrind of {workload} under {setup}: {error}", file=sys.stderr)
            count = None
        samples[workload][setup] = [{**sample, "instructions": count} if sample and count else {}
                                    for sample in samples[workload][setup]]

    runs = {(workload, setup) for comparison in comparisons if comparison.count_instructions
            for _, group in iterate_workload_groups(comparison, options)
            for workload in group for setup in comparison.setups
            if SETUPS[setup].works_under_valgrind}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as executor:
        list(executor.map(add_count, sorted(runs)))


def make_minimum_getter(samples, rounds):
    def get_value(workload, setup, quantity):
        values = [sample.get(quantity) for sample in samples[workload][setup][rounds]]
        if None in values:
            raise MissingSampleError
        return min(values)
    return get_value


def print_table(title, header, lines):
    if lines:
        print(f"\n### {title}\n")
        for line in (header, ["---"] * len(header), *lines):
            print("| " + " | ".join(line) + " |")


def evaluate_target(metric, value):
    if math.isnan(value):
        return "the peer adds less than the noise"
    if metric.goal is not None and value <= metric.goal:
        return "goal met"
    if metric.limit is not None:
        return "met" if value <= metric.limit else "MISSED"
    return "" if metric.goal is None else "goal not met"


def format_metric_cells(metric, comparison, samples, workloads):
    def format_value(value):
        return "" if value is None else metric.value_format.format(value)

    def compute_over_rounds(first, end):
        return metric.compute(make_minimum_getter(samples, slice(first, end)), workloads)

    targets = [format_value(metric.limit), format_value(metric.goal)]
    try:
        value = compute_over_rounds(0, comparison.rounds)
        round_values = [compute_over_rounds(i, i + 1) for i in range(comparison.rounds)]
    except MissingSampleError:
        return ["", "", *targets, "FAILED"]
    spread = f"{format_value(min(round_values))} to {format_value(max(round_values))}"
    return [format_value(value), spread if comparison.rounds > 1 else "one round", *targets,
            evaluate_target(metric, value)]


def print_targets(comparisons, samples, options):
    tables = {"real": [], "holdout": [], "churn": []}
    for comparison in comparisons:
        for label, workloads in iterate_workload_groups(comparison, options):
            tables[label or "real"] += [
                [metric.title, *format_metric_cells(metric, comparison, samples, workloads)]
                for metric in comparison.metrics]
    for label, lines in tables.items():
        names = ", ".join(name for name in WORKLOAD_GROUPS[label] if name in options.workloads)
        print_table(f"Targets (geometric means over {names})" if names else "Targets",
                    ["Case", "Measured", "Spread", "Limit", "Goal", ""], lines)


def print_details(samples):
    def print_quantity(title, workloads, quantity, format_value):
        workloads = [name for name in workloads if name in samples]
        lines = []
        for setup in SETUPS:
            cells = []
            for workload in workloads:
                runs = [run for run in samples[workload][setup] if quantity in run]
                minimum = min((run[quantity] for run in runs), default=None)
                cells.append(format_value(workload, setup, minimum, len(runs)) if runs else "")
            if any(cells):
                lines.append([setup, *cells])
        print_table(title, ["", *workloads], lines)

    def make_relative_formatter(quantity):
        def format_value(workload, setup, value, rounds):
            allocator = SETUPS[setup].allocator
            # Use equal round counts: the minimum of more rounds would be lower.
            untraced = [run[quantity] for run in samples[workload][allocator][:rounds] if run]
            if setup != allocator and untraced:
                return f"{value / min(untraced):.3f}"
            return f"{value / 1e6:,.0f} M" if quantity == "instructions" else f"{value:.2f} s"
        return format_value

    def make_formatter(value_format, unit=1):
        return lambda _workload, _setup, value, _rounds: (
            value_format.format(value / unit) if value else "")

    traced, analyzed = [*STANDARD_WORKLOADS, "big heap"], [*STANDARD_WORKLOADS, "large"]
    format_kib, format_mib = make_formatter("{:,.0f}", 1024), make_formatter("{:.1f}", 1024)
    for table in (
            *((f"Relative to the untraced run on the same allocator: {label}", traced, quantity,
               make_relative_formatter(quantity)) for quantity, label in COST_QUANTITIES.items()),
            ("Peak RSS of the largest process, MiB", traced, "peak", format_mib),
            ("File, KiB", traced, "file", format_kib),
            ("Symbolized file, KiB", analyzed, "symbolized file", format_kib),
            ("Symbolization, CPU seconds", analyzed, "symbolize cpu", make_formatter("{:.2f}")),
            ("Symbolization, peak MiB", analyzed, "symbolize peak", format_mib),
            ("Report, CPU seconds", analyzed, "report cpu", make_formatter("{:.2f}")),
            ("Report, elapsed seconds", analyzed, "report wall", make_formatter("{:.2f}")),
            ("Report, peak MiB", analyzed, "report peak", format_mib),
            ("Requests per second, on loopback", ["redis"], "request",
             lambda _workload, _setup, seconds, _rounds: f"{1 / seconds:,.0f}"),
            ("p99 latency, ms", ["redis"], "p99", make_formatter("{:.2f}"))):
        print_quantity(*table)


def main():
    options = parse_options()
    comparisons = select_comparisons(options)
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="heaptap-bench.") as scratch:
        runner = BenchmarkRunner(options.build.resolve(), Path(scratch), options.heap_gib)
        samples = collect_samples(runner, comparisons, options)
        add_instruction_counts(runner, comparisons, options, samples)
    failed = any(not run for setups in samples.values() for runs in setups.values() for run in runs)
    print(f"Measured on {describe_machine()}, in {time.monotonic() - start:.0f} s.")
    print_targets(comparisons, samples, options)
    print_details(samples)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
