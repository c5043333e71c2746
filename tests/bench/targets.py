"""The performance targets. A comparison lists the runs that it needs, and computes its metrics from
get_value(workload, setup, quantity): the value of one round, or the minimum over all rounds."""
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean
from typing import Callable

from measure import REAL_WORKLOADS, SETUPS, HOLDOUT_WORKLOADS


@dataclass
class Metric:
    title: str
    compute: Callable  # (get_value, workloads) -> a number; lower is better
    value_format: str = "{:.2f}"
    limit: float | None = None
    goal: float | None = None


@dataclass
class Comparison:
    setups: list
    metrics: list
    rounds: int  # fewer where the difference is large and the runs are long
    workloads: list | None = None  # None: each group of WORKLOAD_GROUPS
    analyze_trace: bool = False
    count_instructions: bool = False


WORKLOAD_GROUPS = {"real": REAL_WORKLOADS, "holdout": HOLDOUT_WORKLOADS, "churn": ["churn"]}
PERCENT = "{:+.1%}"
COST_QUANTITIES = {"instructions": "instructions", "cpu": "CPU", "wall": "elapsed time"}


def make_ratio(setup, peer_setup, quantity="cpu"):
    return lambda get_value, workloads: geometric_mean(
        get_value(workload, setup, quantity) / get_value(workload, peer_setup, quantity)
        for workload in workloads)


def make_overhead(setup, quantity="cpu"):
    return lambda *arguments: make_ratio(setup, SETUPS[setup].allocator, quantity)(*arguments) - 1


def make_overhead_ratio(setup, peer_setup, quantity):
    def compute(*arguments):
        overhead, peer_overhead = (make_overhead(name, quantity)(*arguments)
                                   for name in (setup, peer_setup))
        return overhead / peer_overhead if peer_overhead > 0 else float("nan")
    return compute


def make_worst_case(compute):
    return lambda get_value, workloads: max(compute(get_value, [name]) for name in workloads)


def make_difference(workload, quantity, scale=1):
    return lambda get_value, _: scale * (get_value(workload, "heaptap", quantity)
                                         - get_value(workload, "glibc", quantity))


def make_thread_scaling(setup):
    return lambda get_value, _: (get_value("churn 2 threads", setup, "cpu") / 2
                                 / get_value("churn 1 thread", setup, "cpu"))


def make_rss_budget_fraction(workload, thread_count):
    def compute(get_value, _):
        budget_kib = 4096 + 64 * thread_count + 0.005 * get_value(workload, "glibc", "printed")
        return make_difference(workload, "printed")(get_value, _) / budget_kib
    return compute


def compute_interpreted_file_ratio(get_value, workloads):
    return geometric_mean(get_value(name, "heaptap 1", "file")
                          / get_value(name, "heaptrack", "symbolized file") for name in workloads)


def make_metrics(title, make_compute, value_format, target_quantity, *targets):
    """One metric for each of COST_QUANTITIES. The limit and goal apply to `target_quantity`."""
    return [Metric(f"{title}: {label}", make_compute(quantity), value_format,
                   *(targets if quantity == target_quantity else ()))
            for quantity, label in COST_QUANTITIES.items()]


def make_noise_metrics(allocator):
    return [Metric(f"Control, untraced against untraced on {allocator}: {COST_QUANTITIES[name]}",
                   make_overhead(f"{allocator} control", name), PERCENT)
            for name in ("cpu", "wall")]


def make_overhead_comparison(title, setup, rounds, *targets):
    metrics = make_metrics(title, partial(make_overhead, setup), PERCENT, *targets)
    has_count = SETUPS[setup].works_under_valgrind
    return Comparison([SETUPS[setup].allocator, setup], metrics if has_count else metrics[1:],
                      rounds, count_instructions=has_count)


def make_peer_comparison(title, setup, peer_setup, rounds, *targets):
    metrics = make_metrics(title, partial(make_overhead_ratio, setup, peer_setup), "{:.2f}", "cpu",
                           *targets)
    if not SETUPS[peer_setup].works_under_valgrind:
        metrics[0] = Metric(f"Added by {setup} alone: instructions",
                            make_overhead(setup, "instructions"), PERCENT)
    return Comparison([SETUPS[setup].allocator, setup, peer_setup], metrics, rounds,
                      count_instructions=True)


RATE_1 = ("heaptap 1", "heaptrack")
COMPARISONS = {
    "control": Comparison(["glibc", "glibc control", "jemalloc", "jemalloc control"],
                          make_noise_metrics("glibc") + make_noise_metrics("jemalloc"), 3),
    "default": make_overhead_comparison("Default rate on glibc, added", "heaptap", 3,
                                        "instructions", 0.021, 0.014),
    "64k": make_peer_comparison("Default rate on jemalloc, share of what its profiler adds",
                                "heaptap on jemalloc", "jemalloc 64K", 3, 0.3, 0.2),
    "4k": make_peer_comparison("Rate 4K on jemalloc, share of what its profiler adds",
                               "heaptap 4K on jemalloc", "jemalloc 4K", 3, 0.1, 0.07),
    "rate1": make_peer_comparison("Rate 1, share of what `heaptrack --raw` adds", *RATE_1, 2,
                                  1 / 6, 1 / 12),
    "graph": make_overhead_comparison("`--graph`, added", "heaptap graph", 3, "cpu", 0.15, 0.1),
    "report": Comparison([*RATE_1], [
        Metric("File at rate 1: relative to heaptrack's raw file", make_ratio(*RATE_1, "file"),
               "{:.3f}", 1 / 4),
        Metric("File at rate 1: relative to heaptrack's interpreted file",
               compute_interpreted_file_ratio, goal=1),
        Metric("`report`: elapsed time relative to heaptrack_print",
               make_ratio(*RATE_1, "report wall"), "{:.3f}", 1 / 8, 1 / 16),
        Metric("`report`: CPU relative to heaptrack_print", make_ratio(*RATE_1, "report cpu")),
        Metric("`report`: memory relative to heaptrack_print, on the worst workload",
               make_worst_case(make_ratio(*RATE_1, "report peak")), limit=1),
    ], 1, REAL_WORKLOADS, analyze_trace=True),
    "tcmalloc": make_peer_comparison("Rate 4K on tcmalloc, share of what its sampler adds",
                                     "heaptap 4K on tcmalloc", "tcmalloc 4K", 1),
    "live": Comparison(["jemalloc", "heaptap 4K on jemalloc", "heaptap live 4K on jemalloc"], [
        Metric("Live mode at rate 4K: CPU relative to stream mode",
               make_ratio("heaptap live 4K on jemalloc", "heaptap 4K on jemalloc"), "{:.3f}", 1),
    ], 2),
    "pair": Comparison(["glibc", "heaptap"], [
        Metric("An unsampled malloc/free pair: added time", make_difference("pair", "printed"),
               "{:+.2f} ns", 2, 1)], 5, ["pair"]),
    "threads": Comparison(["glibc", "heaptap", "heaptap 1"], [
        Metric(f"Two threads, {setup}: CPU per allocation relative to one thread",
               make_thread_scaling(setup), "{:.2f}", *targets)
        for setup, targets in (("heaptap", (1.2, 1)), ("heaptap 1", (1.2, 1)), ("glibc", ()))
    ], 3, ["churn 1 thread", "churn 2 threads"]),
    "start": Comparison(["glibc", "heaptap"], [
        Metric(f"Start and exit: added {clock} time", make_difference("trivial", clock, 1000),
               "{:+.2f} ms", 1.5, 0.7) for clock in ("cpu", "wall")], 5, ["trivial"]),
    "rss": Comparison(["glibc", "heaptap"], [
        metric for name, thread_count in (("1 thread", 1), ("64 threads", 64)) for metric in (
            Metric(f"Added RSS, {name}", make_difference(name, "printed", 1 / 1024), "{:+.1f} MiB"),
            Metric(f"Added RSS, {name}: relative to 4 MiB + 64 KiB per thread + 0.5% of the heap",
                   make_rss_budget_fraction(name, thread_count), limit=1, goal=0.5))
    ], 2, ["1 thread", "64 threads"]),
    "heap": Comparison(["glibc", "heaptap"], [
        Metric("Big heap: added CPU", make_overhead("heaptap"), PERCENT, 0.05, 0.02),
        Metric("Big heap: added RSS relative to the budget",
               make_rss_budget_fraction("big heap", 1), limit=1, goal=0.5)], 2, ["big heap"]),
    "redis": Comparison(
        ["jemalloc", "heaptap on jemalloc", "heaptap 4K on jemalloc", "jemalloc 4K"],
        [Metric(f"redis-server at the default rate: {title} relative to untraced",
                make_ratio("heaptap on jemalloc", "jemalloc", quantity))
         for title, quantity in (("time per request", "request"), ("p99 latency", "p99"))],
        3, ["redis"]),
    "symbols": Comparison([*RATE_1], [
        Metric(f"`symbolize` on a large C++ program: {title} relative to heaptrack's interpreter",
               make_ratio(*RATE_1, quantity))
        for title, quantity in (("CPU", "symbolize cpu"), ("memory", "symbolize peak"))
    ], 2, ["large"], analyze_trace=True),
}
