"""Using the host well. Work is done ahead on other threads, since Pillow and hashlib release the GIL."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKERS = min(CORES, 16)


def map_ahead[In, Out](function: Callable[[In], Out], items: Iterable[In], ahead: int) -> Iterator[Out]:
    """`map`, in order, holding at most about `ahead` unread results."""
    pool = ThreadPoolExecutor(WORKERS)
    pending: deque[Future[Out]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max(ahead, WORKERS):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_quick[In, Out](function: Callable[[In], Out], items: Collection[In]) -> Iterator[Out]:
    """`map_ahead` for calls so short that a task for each would cost more than the call."""
    size = min(64, 1 + len(items) // (4 * WORKERS))
    for results in map_ahead(lambda chunk: [function(item) for item in chunk], batched(items, size), WORKERS):
        yield from results


def keep_freed_memory() -> None:
    """glibc hands every large activation back to the kernel, and faulting it in again costs a tenth of a pass.

    This cannot be undone, so only geobench's own processes call it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(mmap_threshold, 1 << 28)
        libc.mallopt(trim_threshold, 1 << 30)


def collect_garbage_seldom() -> None:
    """Python walks all that torch has imported again and again, and once more at the exit. For our own processes."""
    gc.set_threshold(100_000)
    # Triton would take its uncollected objects for leaks, and list them on standard error.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
