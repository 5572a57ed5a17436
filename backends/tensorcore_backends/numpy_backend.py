"""NumPy: the default backend, and the host on which the others' small algebra runs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np

from .protocol import Array, Backend, Precision
from .shared_setting import SharedSetting


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_ONE_THREAD = SharedSetting(lambda _: _thread_pools().limit(limits=1))


def _nan_where_singular(routine: Callable[..., Array], matrices: Array, *rhs: Array) -> Array:
    try:
        return routine(matrices, *rhs)
    except np.linalg.LinAlgError:
        singular = (np.linalg.slogdet(matrices).sign == 0)[..., None, None]
        regular = np.where(singular, np.eye(matrices.shape[-1], dtype=matrices.dtype), matrices)
        return np.where(singular, np.nan, routine(regular, *rhs))


class NumpyBackend(Backend):
    name = "numpy"
    xp = np

    def owns(self, array: object) -> bool:
        return isinstance(array, (np.ndarray, np.generic))

    def from_host(self, array: Array, device: str) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def strides(self, array: Array) -> tuple[int, ...]:
        return tuple(array.strides)

    def contiguous(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def solve(self, matrices: Array, rhs: Array) -> Array:
        return _nan_where_singular(np.linalg.solve, matrices, rhs)

    def invert(self, matrices: Array) -> Array:
        return _nan_where_singular(np.linalg.inv, matrices)

    def triangle(self, matrices: Array) -> Array:
        return np.linalg.qr(matrices, mode="r")

    def computing(
        self, device: str, precision: Precision = "highest", *, double: bool = True
    ) -> AbstractContextManager[object]:
        # A trial step may overflow; solvers see that in its objective and reject it.
        return np.errstate(all="ignore")

    def single_threaded(self) -> AbstractContextManager[None]:
        """Keep BLAS workers asleep: once woken they spin, and starve another library's threads."""
        return _ONE_THREAD.hold()
