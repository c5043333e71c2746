"""The workloads, the setups (an allocator and a profiler), and the runner that measures them."""
import csv
import os
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parent.parent / "workloads"
HEAPTRACK_INTERPRETER = "/usr/lib/heaptrack/libexec/heaptrack_interpret"
# heaptrack's interpreter can exhaust a machine's memory.
MEMORY_LIMIT_PREFIX = ["prlimit", f"--as={6 << 30}"]
# Selects the system's programs, and excludes the caller's environment variables.
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "PYTHONMALLOC": "malloc", "PYTHONHASHSEED": "0",
               "PERL_HASH_SEED": "0", "LC_ALL": "C.UTF-8"}
LIBRARIES = {"jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc.so.4"}

REAL_WORKLOADS = ["python", "perl", "sqlite", "jq", "clang"]
HOLDOUT_WORKLOADS = ["handoff", "ruby", "parser"]


class MeasurementError(Exception):
    """A measurement could not be taken."""


@dataclass
class Setup:
    allocator: str = "glibc"
    heaptap: bool = False
    variables: dict = field(default_factory=dict)
    prefix: tuple = ()
    works_under_valgrind: bool = True


def make_jemalloc_setup(log_rate):
    options = f"prof:true,prof_accum:true,prof_final:true,lg_prof_sample:{log_rate}"
    return Setup("jemalloc", variables={"MALLOC_CONF": options})


def make_heaptap_setup(allocator="glibc", **settings):
    return Setup(allocator, True, {f"HEAPTAP_{key.upper()}": settings[key] for key in settings})


# A setup that is named after an allocator is the untraced run on that allocator.
SETUPS = {
    "glibc": Setup(),
    "glibc control": Setup(),
    "heaptap": make_heaptap_setup(),
    "heaptap live": make_heaptap_setup(mode="live"),
    # cachegrind's copies of the process for the heap scan would each repeat its count.
    "heaptap graph": Setup(heaptap=True, variables={"HEAPTAP_GRAPH": "1"},
                           works_under_valgrind=False),
    "heaptap 4K": make_heaptap_setup(rate="4K"),
    "heaptap 1": make_heaptap_setup(rate="1"),
    "heaptap live 1": make_heaptap_setup(rate="1", mode="live"),
    # Under cachegrind it writes an empty trace.
    "heaptrack": Setup(prefix=("heaptrack", "--raw", "--output", "heaptrack"),
                       works_under_valgrind=False),
    "jemalloc": Setup("jemalloc"),
    "jemalloc control": Setup("jemalloc"),
    "heaptap on jemalloc": make_heaptap_setup("jemalloc"),
    "jemalloc 64K": make_jemalloc_setup(16),
    "heaptap 4K on jemalloc": make_heaptap_setup("jemalloc", rate="4K"),
    "heaptap live 4K on jemalloc": make_heaptap_setup("jemalloc", rate="4K", mode="live"),
    "jemalloc 4K": make_jemalloc_setup(12),
    "tcmalloc": Setup("tcmalloc"),
    "heaptap 4K on tcmalloc": make_heaptap_setup("tcmalloc", rate="4K"),
    "tcmalloc 4K": Setup("tcmalloc", variables={"TCMALLOC_SAMPLE_PARAMETER": "4096"}),
}


def make_commands(programs, heap_gib):
    return {
        "python": ["python3", WORKLOADS / "objects.py"],
        "perl": ["perl", WORKLOADS / "words.pl"],
        "sqlite": ["sqlite3", ":memory:", f".read '{WORKLOADS}/orders.sql'"],
        "jq": ["jq", "-nf", WORKLOADS / "group.jq"],
        "clang": ["clang++", "-O1", "-c", WORKLOADS / "compile.cpp", "-o", "compile.o"],
        "churn": [programs / "churn", "10000000"],
        "handoff": [programs / "handoff"],
        "ruby": ["ruby", WORKLOADS / "records.rb"],
        "parser": [programs / "parser"],
        "big heap": [programs / "small_blocks", str(int(heap_gib * 1024)), "1"],
        "1 thread": [programs / "small_blocks", "1", "1"],
        "64 threads": [programs / "small_blocks", "16", "64"],
        "pair": [programs / "pair"],
        "churn 1 thread": [programs / "churn", "4000000", "1"],
        "churn 2 threads": [programs / "churn", "4000000", "2"],
        "trivial": [programs / "trivial"],
        "large": [programs / "large"],
    }


class BenchmarkRunner:
    """Runs each measurement in an empty working directory."""

    def __init__(self, build, scratch, heap_gib):
        self.build, self.scratch = build, scratch
        self.directory = scratch / "run"
        self.commands = make_commands(build / "bench", heap_gib)

    def measure(self, workload, setup, analyze_trace):
        """Returns {quantity: value}. `analyze_trace` adds the cost of symbolize and report."""
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir()
        if workload == "redis":
            return self.measure_redis(SETUPS[setup])
        sample = self.run_meter(self.wrap_command(SETUPS[setup], self.commands[workload]),
                                repeats=200 if workload == "trivial" else 1)
        traces = sorted([*self.directory.glob("*.htap"), *self.directory.glob("heaptrack.raw.*")])
        if not traces and (SETUPS[setup].heaptap or setup == "heaptrack"):
            raise MeasurementError(f"no trace file in {self.directory}")
        sample["file"] = sum(trace.stat().st_size for trace in traces)
        if analyze_trace:
            sample.update(self.analyze_with_heaptrack(traces) if setup == "heaptrack"
                          else self.analyze_with_heaptap(traces))
        return sample

    def count_instructions(self, workload, setup):
        """The user-space instructions of all threads and processes. Thread-safe."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as directory:
            self.run(["valgrind", "--tool=cachegrind", "--cache-sim=no", "--trace-children=yes",
                      "--fair-sched=yes", f"--cachegrind-out-file={directory}/counts.%p", "env",
                      *self.wrap_command(SETUPS[setup], self.commands[workload])], cwd=directory)
            return sum(int(path.read_text().rpartition("summary:")[2])
                       for path in Path(directory).glob("counts.*"))

    def wrap_command(self, setup, command):
        preloads = [str(self.build / "libheaptap.so")] if setup.heaptap else []
        preloads += [LIBRARIES[setup.allocator]] if setup.allocator in LIBRARIES else []
        variables = {**setup.variables, "LD_PRELOAD": " ".join(preloads)}
        return [*(f"{key}={value}" for key, value in variables.items()), *setup.prefix, *command]

    def run(self, command, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "cwd": self.directory,
                   **options}
        process = subprocess.run(command, env=ENVIRONMENT, stderr=subprocess.PIPE, **options)
        error_text = process.stderr.decode(errors="replace").strip()
        # The loader only warns about a missing LD_PRELOAD library.
        if process.returncode != 0 or "cannot be preloaded" in error_text:
            raise MeasurementError(f"status {process.returncode}: {error_text[-300:]}")
        return process.stdout or b""

    def run_meter(self, command, repeats=1, **streams):
        result = self.scratch / "result"
        output = self.run([self.build / "bench/meter", result, str(repeats), *command], **streams)
        sample = dict(zip(("cpu", "wall", "peak"), map(float, result.read_text().split())))
        if output.strip().replace(b".", b"").isdigit():
            sample["printed"] = float(output)
        return sample

    def analyze_with_heaptap(self, traces):
        symbolize = self.run_meter([self.build / "heaptap", "symbolize", *traces])
        symbolized_bytes = sum(trace.stat().st_size for trace in traces)
        report = self.run_meter([self.build / "heaptap", "report", *traces])
        return make_analysis_sample(symbolize, symbolized_bytes, report)

    def analyze_with_heaptrack(self, traces):
        raw, symbolized = self.directory / "raw", self.directory / "symbolized"
        compressor = "zstd" if traces[0].suffix == ".zst" else "gzip"
        with raw.open("wb") as output:
            self.run([compressor, "-dc", traces[0]], stdout=output)
        with raw.open("rb") as source, symbolized.open("wb") as output:
            symbolize = self.run_meter([*MEMORY_LIMIT_PREFIX, HEAPTRACK_INTERPRETER],
                                       stdin=source, stdout=output)
        self.run([compressor, symbolized])
        compressed = symbolized.with_suffix(traces[0].suffix)
        report = self.run_meter([*MEMORY_LIMIT_PREFIX, "heaptrack_print", compressed])
        return make_analysis_sample(symbolize, compressed.stat().st_size, report)

    def measure_redis(self, setup):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "",
                   "--logfile", "log"]
        log = self.directory / "log"
        log.touch()
        with subprocess.Popen(["env", *self.wrap_command(setup, command)], cwd=self.directory,
                              env=ENVIRONMENT) as server:
            try:
                while "Ready to accept" not in log.read_text():
                    if server.poll() is not None:
                        raise MeasurementError("redis-server did not start")
                    time.sleep(0.02)
                table = self.run(["redis-benchmark", "-h", "127.0.0.1", "-p", port, "--csv",
                                  "-t", "set,get,lpush", "-n", "200000", "-r", "100000",
                                  "-d", "100", "-P", "8"])
            finally:
                server.terminate()
        tests = list(csv.DictReader(table.decode().splitlines()))
        return {"request": sum(1 / float(test["rps"]) for test in tests) / len(tests),
                "p99": max(float(test["p99_latency_ms"]) for test in tests)}


def make_analysis_sample(symbolize, symbolized_bytes, report):
    return {"symbolize cpu": symbolize["cpu"], "symbolize peak": symbolize["peak"],
            "report cpu": report["cpu"], "report wall": report["wall"],
            "report peak": report["peak"],
            "symbolized file": symbolized_bytes}


def describe_machine():
    def read_field(path, name):
        lines = Path(path).read_text().splitlines()
        return next(line.split(":")[1].strip() for line in lines if line.startswith(name))

    gib = int(read_field("/proc/meminfo", "MemTotal").split()[0]) / 2**20
    return (f"{len(os.sched_getaffinity(0))} cores of {read_field('/proc/cpuinfo', 'model name')}, "
            f"{gib:.0f} GiB, Linux {os.uname().release}")
