"""Exits while daemon threads call malloc without the GIL, below many Python frames."""
import ctypes
import sys
import threading
import time

THREAD_COUNT = 4
busy_loop = ctypes.CDLL(sys.argv[1]).allocate_forever
started = threading.Barrier(THREAD_COUNT + 1)


def generate(depth):
    yield recurse(depth - 1)


def recurse(depth):
    if depth > 0:
        return next(generate(depth)) if depth % 20 == 0 else recurse(depth - 1)
    started.wait()
    return busy_loop()


for _ in range(THREAD_COUNT):
    threading.Thread(target=recurse, args=[150], daemon=True).start()
started.wait()
time.sleep(0.002)
