"""Threads for kernels that release the GIL.

numba's own pools will not do: one ends the process when two threads call it at once, and another
when it is used after a fork. These threads sleep when idle, so they starve nobody either.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from numba import config


def thread_count() -> int:
    """The cores of this process, or fewer if NUMBA_NUM_THREADS or OMP_NUM_THREADS says so."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores: int = config.NUMBA_NUM_THREADS
    return min(int(limit) or cores, cores) if limit.isdecimal() else cores


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process: a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(config.NUMBA_NUM_THREADS, "tensorcore")


def share(task: Callable[[int], object], count: int) -> None:
    """Run `task` on every number below `count`. The calling thread takes part."""
    numbers = iter(range(count))

    def work() -> None:
        for number in numbers:
            task(number)

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(thread_count(), count) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():  # one that is queued behind another caller's has nothing left to do
            helper.result()
