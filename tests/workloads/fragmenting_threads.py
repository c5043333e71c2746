"""Threads parse documents and cache a few results. Creates the file `ready`, waits for the file
`trim`, and writes the number of bytes that malloc_trim returns to the file `returned`."""
import concurrent.futures
import ctypes
import json
import pathlib
import re
import time


def read_anonymous_bytes():
    text = pathlib.Path("/proc/self/smaps_rollup").read_text()
    return int(re.search(r"Anonymous: +(\d+)", text)[1]) * 1024


def handle_request(request_id):
    rows = [json.dumps({"id": request_id, "body": "x" * (2000 + index % 9000)})
            for index in range(0, 30000, 10)]
    return rows[::100] + rows[-1:]


trim = ctypes.CDLL(None).malloc_trim
with concurrent.futures.ThreadPoolExecutor(4) as executor:
    cache = list(executor.map(handle_request, range(8)))
    pathlib.Path("ready").touch()
    while not pathlib.Path("trim").exists():
        time.sleep(0.02)
    initial_bytes = read_anonymous_bytes()
    trim(0)
    pathlib.Path("returned").write_text(str(initial_bytes - read_anonymous_bytes()))
