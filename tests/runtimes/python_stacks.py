"""Usage: python_stacks.py OUTPUT [exit|kill|fork]. Allocates blocks of distinct sizes from many
kinds of stack, and writes each size and its stack, according to sys._getframe, to OUTPUT as JSON.
With `fork`, a child inherits half of the blocks, and allocates the rest."""
import asyncio
import ctypes
import json
import os
import signal
import sys
import threading

try:
    import greenlet
except ImportError:
    greenlet = None

ROUND_COUNT = 60
libc = ctypes.CDLL(None)
mallocs = [libc.malloc, ctypes.PyDLL(None).malloc]  # only the first releases the GIL
sizes = list(range(720_000, 700_000, -1))
expected = []


def list_frames(frame):
    frames = []
    while frame:
        code = frame.f_code
        frames.append([getattr(code, "co_qualname", code.co_name), code.co_filename,
                       frame.f_lineno or 0])
        frame = frame.f_back
    return frames


def probe():
    size = sizes.pop()
    expected.append([size, mallocs[size % 2](size) and list_frames(sys._getframe())])
    return 0


class Cache:
    def __init__(self):
        probe()

    def __del__(self):
        probe()

    @property
    def size(self):
        return [probe() for _ in range(2)]

    class Entry:
        @classmethod
        def create(cls):
            def nested():
                return (lambda: probe())()
            return max(
                nested(),
                0,
                nested(),
            )


def generate():
    try:
        yield probe()
        yield probe()
    except KeyError:
        yield probe()


def delegate():
    yield from generate()


def run_generators():
    sum(delegate())
    for _ in generate():
        probe()
    generator = delegate()
    next(generator)
    generator.throw(KeyError())


async def handle_request():
    probe()
    await asyncio.sleep(0)
    probe()


async def serve():
    await asyncio.gather(handle_request(), handle_request())
    await handle_request()


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def compare_items(left, right):
    return probe()


def search_natively():
    libc.bsearch(b"a", b"a", ctypes.c_size_t(1), ctypes.c_size_t(1), compare_items)


def recurse(depth):
    return recurse(depth - 1) if depth else probe()


def recurse_natively(depth):
    return max(map(recurse_natively, [depth - 1])) if depth else probe()


class FileName(str):
    pass


def run_temporary_code(number):
    """Each code object reuses the addresses of the previous one, and differs in one respect."""
    name = ["café", "函数", "𠀀x", "plain"][number % 4]
    variants = [(f"f{number % 10}", "<same>", 0), ("f", f"<file{number % 10}>", 0),
                ("f", "<same>", number % 10 + 2), (name, f"/srv/{name}.py", number * 50),
                ("f", FileName(f"/srv/{name}.py"), 0)]
    for function, file, blank_count in variants:
        for extra_count in range(3):
            blank_lines = "\n" * (blank_count + extra_count)
            names = {"probe": probe}
            exec(compile(f"def {function}():\n{blank_lines} probe()\n{function}()", file, "exec"),
                 names)
            names.clear()


def run_greenlets():
    def work():
        probe()
        main.switch()
        run_generators()
    main, child = greenlet.getcurrent(), greenlet.greenlet(work)
    child.switch()
    probe()
    child.switch()


def run_traced():
    def trace(frame, event, argument):
        return trace
    sys.settrace(trace)
    run_generators()
    sys.settrace(None)


def run_round(number):
    probe()
    Cache().size
    Cache.Entry.create()
    run_generators()
    search_natively()
    sorted([1, 2], key=lambda _: probe())
    run_temporary_code(number)
    recurse(number % 20)
    if greenlet:
        run_greenlets()


def run_rounds(first_number):
    for number in range(first_number, first_number + ROUND_COUNT // 4):
        run_round(number)


def run_all(first_number):
    threads = [threading.Thread(target=run_rounds, args=[first_number + i]) for i in range(3)]
    for thread in threads:
        thread.start()
    run_rounds(first_number)
    for thread in threads:
        thread.join()
    asyncio.run(serve())
    run_traced()
    recurse(600)
    recurse_natively(100)


mode = sys.argv[2] if len(sys.argv) > 2 else "exit"
run_all(0)
if mode == "fork" and (child_pid := os.fork()):
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]))
run_all(ROUND_COUNT)
with open(sys.argv[1], "w") as output:
    json.dump({"pid": os.getpid(), "blocks": expected, "has_greenlets": bool(greenlet)}, output)
if mode == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
