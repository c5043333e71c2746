"""Keeps objects of many kinds and sizes, each from one line, and exits without freeing them.

With the argument `tracemalloc`, it prints that module's live bytes by line as JSON.
"""
import gc
import json
import os
import sys
import threading
import tracemalloc

COUNT = 2000


class Point:
    def __init__(self, x, y):
        self.x = x
        self.y = y


def allocate_objects(kept, thread_index):
    for i in range(1000, 1000 + COUNT):
        kept.append(str(i) * 5)
        kept.append(bytes(i % 700))  # calloc, on both sides of pymalloc's limit of 512 bytes
        kept.append(10**30 + i)
        kept.append(Point(None, thread_index))
        kept.append({None: None, True: None})
        grown = bytearray(100)
        grown += bytes(i % 900)  # realloc, within pymalloc and into malloc
        shrunk = bytearray(5000)
        del shrunk[20:]  # realloc to a small size, which stays in malloc
        kept.append(grown)
        kept.append(shrunk)
        [str(i)] * 40


def main():
    is_reference = sys.argv[1:] == ["tracemalloc"]
    lists = [[], []]
    threads = [threading.Thread(target=allocate_objects, args=(kept, index))
               for index, kept in enumerate(lists)]
    gc.collect()  # empties the free lists
    if is_reference:
        tracemalloc.start()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    gc.collect()
    if is_reference:
        statistics = tracemalloc.take_snapshot().statistics("lineno")
        tracemalloc.stop()
        print(json.dumps({f"{__file__}:{entry.traceback[0].lineno}": entry.size
                          for entry in statistics
                          if entry.traceback[0].filename == __file__ and entry.count >= COUNT}),
              flush=True)
    os._exit(0)


main()
