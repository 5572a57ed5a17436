"""OpenBLAS's threads, kept for the products that are large enough to need them.

OpenBLAS spreads even small factorizations over its workers. That makes the small algebra between
passes slower, a hundredfold on a busy machine, and the workers then spin and starve the threads
of other libraries. So during a fit it has one thread, and gets the rest back for large products.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from .protocol import Array
from .shared_setting import SharedSetting


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(threading_layer="pthreads").lib_controllers)


class BlasThreads:
    def __init__(self) -> None:
        self.hold = SharedSetting(self._withhold).hold
        """A context with one thread. At level 1, large products get no more either."""
        self._lock = threading.RLock()
        self._lendable: list[int] = []

    @contextmanager
    def _withhold(self, strictly: int) -> Iterator[None]:
        with self._lock:
            counts = [library.get_num_threads() for library in _libraries()]
            self._lendable = [] if strictly else counts
            _set([1] * len(counts))
        try:
            yield
        finally:
            with self._lock:
                self._lendable = []
                _set(counts)

    def lend(self, product: Callable[[Array, Array], Array], left: Array, right: Array) -> Array:
        """Compute a large product with all threads, unless another caller is using them."""
        if not self._lendable or not self._lock.acquire(blocking=False):
            return product(left, right)
        try:
            _set(self._lendable)
            return product(left, right)
        finally:
            _set([1] * len(self._lendable))
            self._lock.release()


def _set(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=False):
        library.set_num_threads(count)
