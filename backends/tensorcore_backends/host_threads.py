"""Threads for NumPy's large products, while OpenBLAS's own are kept asleep.

OpenBLAS spreads even small factorizations over its workers, which then spin: that slows the small
algebra between passes, starves other libraries' threads, and costs a hundredfold on a busy
machine. So during a fit it gets one thread, and large products are cut into parts here instead.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from .protocol import Array
from .shared_setting import SharedSetting

LEAST_WORK = 3_000_000
"""Multiplications that are worth waking a thread for. Reading an entry counts as eight."""


@cache
def _openblas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(threading_layer="pthreads")


class HostThreads:
    def __init__(self) -> None:
        self.hold = SharedSetting(self._take_over).hold
        self._pool: ThreadPoolExecutor | None = None
        self._count = 1

    @contextmanager
    def _take_over(self, _: int) -> Iterator[None]:
        libraries = _openblas()
        count = min((library.num_threads for library in libraries.lib_controllers), default=1)
        with libraries.limit(limits=1), ThreadPoolExecutor(max(count - 1, 1)) as pool:
            self._pool, self._count = pool, count
            try:
                yield
            finally:
                self._pool, self._count = None, 1

    def matmul(self, left: Array, right: Array) -> Array:
        (rows, inner), columns = left.shape[-2:], right.shape[-1]
        work = max(left.size * max(columns, 8), right.size * max(rows, 8))
        parts = min(self._count, work // LEAST_WORK)
        if parts < 2:
            return left @ right
        if inner > 4 * max(rows, columns) and max(left.size, right.size) == inner * max(
            rows, columns
        ):
            return sum(self._map(lambda part: left[..., part] @ right[..., part, :], inner, parts))
        stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        result = np.empty((*stack, rows, columns), np.result_type(left, right))
        left, right = (np.broadcast_to(a, (*stack, *a.shape[-2:])) for a in (left, right))
        axis = int(np.argmax(stack)) if prod(stack) >= 4 * parts else len(stack) + (columns > rows)

        def fill(part: slice) -> None:
            at = (*(slice(None),) * axis, part)
            np.matmul(
                left if axis > len(stack) else left[at],
                right if axis == len(stack) else right[at],
                out=result[at],
            )

        self._map(fill, result.shape[axis], parts)
        return result

    def vecdot(self, left: Array, right: Array) -> Array:
        parts = min(self._count, 3 * left.size // LEAST_WORK, len(left))
        if parts < 2 or left.ndim < 2 or left.shape != right.shape:
            return np.vecdot(left, right)
        return np.concat(
            self._map(lambda part: np.vecdot(left[part], right[part]), len(left), parts)
        )

    def _map(self, function: Callable[[slice], Any], length: int, parts: int) -> Sequence[Any]:
        """`function` of each of so many slices of `range(length)`, one in the calling thread."""
        edges = (length * part // parts for part in range(parts + 1))
        first, *others = (slice(*ends) for ends in pairwise(edges))
        quiet = np.errstate(**np.geterr())(function)
        with self.hold():
            assert self._pool is not None
            pending = [self._pool.submit(quiet, part) for part in others]
            return [function(first), *(future.result() for future in pending)]
