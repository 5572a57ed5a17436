"""Tensors given as a list of entries."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tensorcore_backends import HOST, Array, backend_of, transfer

from ..algebra.operands import as_array, cast, moved_to, working_dtype
from ..algebra.pattern import Pattern, checked_coordinates
from ..errors import check_integer

LARGEST_DENSE = 2**29
"""How many entries `to_dense` will make."""


@dataclass(frozen=True, eq=False, repr=False, init=False)
class CoordinateTensor:
    """What sparse and incomplete tensors share. No two entries have the same coordinates."""

    pattern: Pattern
    values: Array
    """One for each entry, in the caller's array library."""

    absent: ClassVar[float]
    """What a dense array holds where there is no entry."""

    def __init__(self, coords: Any, values: Any, shape: Any) -> None:
        sizes, values = _checked_shape(shape), as_array("values", values)
        indices = _checked_indices(coords, sizes)
        if tuple(values.shape) != (len(indices),):
            raise ValueError(
                f"values must hold one number for each of the {len(indices)} rows of coords, got "
                f"shape {tuple(values.shape)}"
            )
        pattern = Pattern(tuple(indices.T), sizes)
        if repeats := pattern.repeats():
            pattern, values = self._merged(pattern, values, *repeats)
        vars(self).update(pattern=pattern, values=values)

    def _merged(
        self, pattern: Pattern, values: Array, order: Array, fresh: Array
    ) -> tuple[Pattern, Array]:
        """Deal with repeated coordinates, as `Pattern.repeats` has found them."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pattern.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nnz(self) -> int:
        """How many entries there are."""
        return int(self.values.shape[0])

    @cached_property
    def coords(self) -> Array:
        """A read-only NumPy array with a row of indices for each entry."""
        coords = np.stack(self.pattern.indices, axis=1, dtype=np.int64)
        coords.flags.writeable = False
        return coords

    def to_dense(self) -> Array:
        """The whole array, in the library and on the device of the values."""
        if math.prod(self.shape) > LARGEST_DENSE:
            raise ValueError(
                f"data of shape {self.shape} would have over {LARGEST_DENSE:,} entries as a dense "
                "array; cpd, tucker, mlsvd and mttkrp work on the coordinates themselves"
            )
        values = transfer(self.values, HOST, "cpu")
        dense = np.full(self.shape, self.absent, working_dtype(values))
        dense[self.pattern.indices] = values
        return moved_to(dense, self.values)

    def __repr__(self) -> str:
        dtype = str(self.values.dtype).rpartition(".")[2]
        return f"{type(self).__name__}(shape={self.shape}, entries={self.nnz}, dtype={dtype})"


class SparseTensor(CoordinateTensor):
    """A tensor that is zero but for the given entries. Those with equal coordinates add up.

    Args:
        coords: Integers from 0, with a row for each entry and a column for each mode.
        values: A vector in any supported library. Results come back in that library.
        shape: The size of each mode. Their product may be of any size.
    """

    absent = 0.0

    def _merged(
        self, pattern: Pattern, values: Array, order: Array, fresh: Array
    ) -> tuple[Pattern, Array]:
        backend, kept = backend_of(values), order[fresh]
        dtype = working_dtype(values)
        with backend.computing(backend.device_of(values)):
            zeros = np.zeros(len(kept), dtype)
            order, rows, zeros = moved_to((order, np.cumsum(fresh) - 1, zeros), values)
            terms = backend.xp.take(cast(values, dtype), order)
            return pattern.select(kept), backend.add_segments(zeros, rows, terms)


class IncompleteTensor(CoordinateTensor):
    """A tensor of which only the given entries are known. A value of NaN is unknown too.

    The arguments are as for `SparseTensor`, but no coordinates may repeat.
    """

    absent = math.nan

    def _merged(
        self, pattern: Pattern, values: Array, order: Array, fresh: Array
    ) -> tuple[Pattern, Array]:
        twice = [int(index[order[fresh.argmin()]]) for index in pattern.indices]
        raise ValueError(
            f"coords holds the duplicate {twice}, but an incomplete tensor takes each entry once; "
            "average repeated measurements first"
        )


def _checked_shape(shape: Any) -> tuple[int, ...]:
    if not np.iterable(shape):
        raise TypeError(f"shape must hold one size for each mode, got {shape!r}")
    sizes = tuple(check_integer("each size in shape", size) for size in shape)
    if len(sizes) < 2 or max(sizes) >= 2**63:
        raise ValueError(f"shape must have at least 2 modes, each shorter than 2**63, got {sizes}")
    return sizes


def _checked_indices(coords: Any, shape: tuple[int, ...]) -> Array:
    indices = transfer(as_array("coords", coords), HOST, "cpu")
    return checked_coordinates(indices if indices.size else np.zeros((0, len(shape)), int), shape)
