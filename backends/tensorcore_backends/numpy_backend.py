"""NumPy: the default backend, and the host on which the others' small algebra runs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .blas_threads import BlasThreads
from .gathering import EntrySums
from .protocol import Array, Backend, Precision

_THREADS = BlasThreads()
_LARGE = 2_000_000
"""Multiplications from which a product is worth threads. Reading an entry counts as eight."""


def _nan_where_singular(routine: Callable[..., Array], matrices: Array, *rhs: Array) -> Array:
    try:
        return routine(matrices, *rhs)
    except np.linalg.LinAlgError:
        singular = (np.linalg.slogdet(matrices).sign == 0)[..., None, None]
        regular = np.where(singular, np.eye(matrices.shape[-1], dtype=matrices.dtype), matrices)
        return np.where(singular, np.nan, routine(regular, *rhs))


class _LeanNamespace:
    """NumPy, past the Python wrappers that cost more than a small array's arithmetic."""

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(np, name))
        return getattr(np, name)

    @staticmethod
    def reshape(array: Array, shape: tuple[int, ...]) -> Array:
        return array.reshape(shape)

    @staticmethod
    def permute_dims(array: Array, axes: tuple[int, ...]) -> Array:
        return array.transpose(axes)

    @staticmethod
    def take(array: Array, indices: Array, axis: int | None = None) -> Array:
        return array.take(indices, axis)

    @staticmethod
    def where(mask: Array, chosen: Any, otherwise: Any) -> Array:
        """Zeroing by a random mask is five times faster without a branch for each entry."""
        zeroing = type(otherwise) is float and otherwise == 0 and type(chosen) is np.ndarray
        if (
            zeroing
            and chosen.size > 4096
            and chosen.dtype.char in "fd"
            and np.result_type(mask) == np.bool
        ):
            return (chosen.view(f"i{chosen.itemsize}") * mask).view(chosen.dtype)
        return np.where(mask, chosen, otherwise)

    @staticmethod
    def sum(array: Array, axis: Any = None, **options: Any) -> Array:
        return np.add.reduce(array, axis, **options)

    @staticmethod
    def all(array: Array, axis: Any = None, **options: Any) -> Array:
        return np.logical_and.reduce(array, axis, **options)


class NumpyBackend(Backend):
    name = opt_einsum_name = "numpy"
    xp = _LeanNamespace()

    def owns(self, array: object) -> bool:
        return isinstance(array, (np.ndarray, np.generic))

    def from_host(self, array: Array, device: str) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def strides(self, array: Array) -> tuple[int, ...]:
        return tuple(array.strides)

    def inner(self, left: Array, right: Array) -> Array:
        large = 8 * left.size > _LARGE
        return _THREADS.lend(np.vecdot, left, right) if large else np.vecdot(left, right)

    def matmul(self, left: Array, right: Array) -> Array:
        work = max(left.size * max(right.shape[-1], 8), right.size * max(left.shape[-2], 8))
        return _THREADS.lend(np.matmul, left, right) if work > _LARGE else left @ right

    def contiguous(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def solve(self, matrices: Array, rhs: Array) -> Array:
        return _nan_where_singular(np.linalg.solve, matrices, rhs)

    def invert(self, matrices: Array) -> Array:
        return _nan_where_singular(np.linalg.inv, matrices)

    def triangle(self, matrices: Array) -> Array:
        return np.linalg.qr(matrices, mode="r")

    def add_segments(self, total: Array, rows: Array, terms: Array) -> Array:
        np.add.at(total, rows, terms)
        return total

    def entry_sums(self) -> EntrySums:
        from .entry_kernels import CompiledSums

        return CompiledSums(self)

    def is_on_host(self, array: Array) -> bool:
        return True

    def computing(
        self, device: str, precision: Precision = "highest", *, double: bool = True
    ) -> AbstractContextManager[object]:
        # A trial step may overflow; solvers see that in its objective and reject it.
        return np.errstate(all="ignore")

    def fitting(self, aside: bool = False) -> AbstractContextManager[None]:
        """A context for a run of small and large products (see `blas_threads`).

        With `aside`, another library does the large ones on the same cores.
        """
        return _THREADS.hold(aside)
