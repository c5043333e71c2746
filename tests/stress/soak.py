#!/usr/bin/python3
"""Traces PostgreSQL under pgbench and nginx with reloads, at rate 1 with small size limits.

Every interval it checks that each service's traces are within the limit, and that their allocation
count matches an independent counter. At the end it checks that disk use and the RSS of the
long-lived processes were flat, and that the limit did drop events. It needs root, nginx, and
PostgreSQL's server and pgbench, and uses only loopback.
"""
import argparse
import glob
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
AS_NOBODY = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]
KIB = 1024
FLUSH_DELAY_SECONDS = 1.5  # an event is in the trace within this time, even under load
LIMIT_TOLERANCE = 1.25  # the limit is enforced periodically
MAX_RSS_GROWTH_BYTES = 512 * KIB
MAX_STARTUP_ALLOCATIONS = 50  # heaptap's own, which only the independent counter sees


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for_port(port):
    for _ in range(600):
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    sys.exit(f"no server accepts connections on port {port} after 60 s")


def read_private_rss(pid):
    """Returns the resident bytes of the anonymous memory and the journal of process `pid`."""
    total_kib, is_journal = 0, False
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        key, value = line.split()[:2]
        if not key.endswith(":"):
            is_journal = line.endswith(".journal")
        elif key == ("Rss:" if is_journal else "Anonymous:"):
            total_kib += int(value)
    return total_kib * KIB


def list_children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class Service:
    def __init__(self, name, scratch, limit_bytes):
        self.name, self.scratch, self.limit_bytes = name, scratch, limit_bytes
        self.directory = scratch / name
        self.traces = self.directory / "traces"
        self.counter = self.directory / "counter"
        self.traces.mkdir(parents=True)
        self.counter.write_bytes(bytes(8))
        for path in self.directory, self.traces, self.counter:
            path.chmod(0o777)
        self.port = find_free_port()
        self.server, self.clients = None, []
        self.samples, self.failures = [], []

    def start_server(self, prefix, command):
        settings = {"LD_PRELOAD": f"{self.scratch}/libheaptap.so {self.scratch}/counting.so",
                    "HEAPTAP_RATE": 1, "HEAPTAP_OUTPUT": f"{self.traces}/",
                    "HEAPTAP_MAX_SIZE": self.limit_bytes, "SOAK_COUNTER": self.counter}
        assignments = [f"{key}={value}" for key, value in settings.items()]
        self.server = subprocess.Popen([*prefix, "env", *assignments, *command],
                                       cwd=self.directory, stderr=subprocess.DEVNULL)
        wait_for_port(self.port)

    def read_counter(self):
        return int.from_bytes(self.counter.read_bytes(), "little")

    def run_report(self, *options):
        command = [self.scratch / "heaptap", "report", "--json", *options, self.traces]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    def measure_disk(self):
        """Returns the bytes of the traces, the bytes including journals, and the trace count."""
        usage = {}
        for path in self.traces.iterdir():
            try:
                usage[path] = path.stat().st_blocks * 512
            except FileNotFoundError:
                continue
        traces = [size for path, size in usage.items() if path.suffix == ".htap"]
        return sum(traces), sum(usage.values()), len(traces)

    def measure_rss(self):
        """Returns the private RSS of the server and of each child, by pid."""
        sizes = {}
        for pid in [self.server.pid, *list_children(self.server.pid)]:
            try:
                sizes[pid] = read_private_rss(pid)
            except (FileNotFoundError, ProcessLookupError):
                continue
        return sizes

    def check(self, condition, message):
        if not condition:
            self.failures.append(f"{self.name}: {message}")
            print("FAILED", self.failures[-1], flush=True)

    def take_sample(self, elapsed_seconds):
        min_count = self.read_counter() - MAX_STARTUP_ALLOCATIONS
        time.sleep(FLUSH_DELAY_SECONDS)
        report = self.run_report()
        count, max_count = report["allocated"]["count"], self.read_counter()
        trace_bytes, disk_bytes, file_count = self.measure_disk()
        rss = self.measure_rss()
        self.samples.append({"disk": disk_bytes, "rss": rss})
        print(f"{elapsed_seconds:6.0f} s {self.name:8} traces {trace_bytes // KIB:5} KiB in "
              f"{file_count:3} files, with journals {disk_bytes // KIB:5} KiB, server RSS "
              f"{rss[self.server.pid] // KIB:5} KiB, all {sum(rss.values()) // KIB:6} KiB, "
              f"{count:9} allocations, events since {report['events_since_ns'] / 1e9:6.1f} s",
              flush=True)
        self.check(min_count <= count <= max_count,
                   f"{count} allocations are not between {min_count} and {max_count}")
        self.check(report["lost_events"] == 0, f"{report['lost_events']} events were lost")
        self.check(trace_bytes <= self.limit_bytes * LIMIT_TOLERANCE,
                   f"{trace_bytes} bytes exceed the limit of {self.limit_bytes}")

    def check_trend(self):
        """Compares the second quarter of the samples, which follows the warm-up, with the last."""
        quarter = max(len(self.samples) // 4, 1)
        early, late = self.samples[quarter:2 * quarter], self.samples[-quarter:]
        early_disk, late_disk = (max(sample["disk"] for sample in part) for part in (early, late))
        self.check(late_disk <= early_disk * LIMIT_TOLERANCE,
                   f"disk use grew from {early_disk} to {late_disk} bytes")
        growth = {}
        for pid in early[0]["rss"]:
            if all(pid in sample["rss"] for sample in early + late):
                early_rss, late_rss = (max(sample["rss"][pid] for sample in part)
                                       for part in (early, late))
                growth[pid] = late_rss - early_rss
        max_growth = max(growth.values())
        self.check(max_growth <= MAX_RSS_GROWTH_BYTES, f"RSS grew by these bytes, by pid: {growth}")
        print(f"{self.name}: disk {early_disk // KIB} KiB, then {late_disk // KIB} KiB; the RSS of "
              f"{len(growth)} long-lived processes grew by at most {max_growth // KIB} KiB")

    def check_final_totals(self):
        report, expected_count = self.run_report(), self.read_counter()
        count, since_ns = report["allocated"]["count"], report["events_since_ns"]
        print(f"{self.name}: {count} allocations in the traces, {expected_count} by the counter")
        self.check(0 <= expected_count - count <= MAX_STARTUP_ALLOCATIONS,
                   f"{count} allocations, not {expected_count}")
        self.check(since_ns > 0, "no event was dropped, so the limit was not tested; run longer")
        recent_count = self.run_report("--allocated", f"{since_ns}ns..")["allocated"]["count"]
        self.check(recent_count > 0, f"there are no allocations after {since_ns} ns")

    def stop(self, stop_signal):
        for client in self.clients:
            client.terminate()
            client.wait()
        if self.server:
            self.server.send_signal(stop_signal)
            self.server.wait()


def start_postgres(service, duration_seconds):
    binaries = Path(sorted(glob.glob("/usr/lib/postgresql/*/bin/postgres"))[-1]).parent
    subprocess.run([*AS_NOBODY, binaries / "initdb", "--no-sync", "-D", "data", "-U", "tester"],
                   cwd=service.directory, check=True, capture_output=True)
    address = ["-h", "127.0.0.1", "-p", str(service.port)]
    service.start_server(
        AS_NOBODY, [binaries / "postgres", "-D", "data", "-F", "-k", service.directory, *address])
    while subprocess.run([binaries / "pg_isready", "-q", *address]).returncode != 0:
        time.sleep(0.2)
    pgbench = [binaries / "pgbench", *address, "-U", "tester"]
    subprocess.run([*pgbench, "-i", "postgres"], check=True, capture_output=True)
    # Two persistent connections, and one that is reopened for each transaction.
    for options in ["-c", "2", "-R", "100"], ["-C", "-R", "1"]:
        command = [*pgbench, "-n", "-T", str(duration_seconds + 600), *options, "postgres"]
        service.clients.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))


def send_requests(service, stop_event):
    """Sends 200 requests a second, and reloads nginx every 30 s."""
    next_reload = time.monotonic() + 30
    while not stop_event.wait(0.1):
        for index in range(20):
            connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=30)
            try:
                connection.request("GET", f"/{index}", headers={"X-Padding": "x" * (index * 300)})
                connection.getresponse().read()
            except ConnectionError:  # a worker that is being replaced closes its idle connections
                pass
            connection.close()
        if time.monotonic() >= next_reload:
            service.server.send_signal(signal.SIGHUP)
            next_reload += 30


def start_nginx(service):
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    temporary_paths = "".join(f"{kind}_temp_path tmp;" for kind in kinds)
    (service.directory / "nginx.conf").write_text(
        "daemon off; user nobody nogroup; worker_processes 2; pid nginx.pid; events {} "
        f"http {{ access_log off; {temporary_paths} "
        f"server {{ listen 127.0.0.1:{service.port}; return 200 $uri; }} }}")
    nginx = shutil.which("nginx", path="/usr/sbin:" + os.environ["PATH"])
    service.start_server(
        [], [nginx, "-e", "error.log", "-p", service.directory, "-c", "nginx.conf"])


def run_soak(scratch, arguments):
    postgres, nginx = Service("postgres", scratch, 2048 * KIB), Service("nginx", scratch, 160 * KIB)
    stop_event = threading.Event()
    load = threading.Thread(target=send_requests, args=(nginx, stop_event))
    try:
        start_postgres(postgres, arguments.seconds)
        start_nginx(nginx)
        load.start()
        start = time.monotonic()
        while (elapsed_seconds := time.monotonic() - start) < arguments.seconds:
            time.sleep(arguments.interval - elapsed_seconds % arguments.interval)
            for service in postgres, nginx:
                service.take_sample(time.monotonic() - start)
    finally:
        stop_event.set()
        if load.is_alive():
            load.join()
        postgres.stop(signal.SIGINT)
        nginx.stop(signal.SIGQUIT)
    for service in postgres, nginx:
        service.check_trend()
        service.check_final_totals()
    return postgres.failures + nginx.failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=int, nargs="?", default=1200, help="default: 1200")
    parser.add_argument("--interval", type=int, default=30, help="in seconds; default: 30")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    arguments = parser.parse_args()
    if os.geteuid() != 0:
        sys.exit("run it as root, so that the servers can drop their privileges")
    os.nice(10)
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        scratch.chmod(0o755)
        for name in "heaptap", "libheaptap.so":
            shutil.copy(arguments.build / name, scratch)
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", scratch / "counting.so",
                        ROOT / "tests/stress/counting_allocator.c"], check=True)
        failures = run_soak(scratch, arguments)
    print("\n".join(failures) or "passed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
