"""From coordinate data to a data form on the chosen backend."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorcore_backends import HOST, Array, Backend, transfer

from ..algebra.entries import Entries
from ..algebra.foreign import listing_of
from ..algebra.operands import moved_to
from ..algebra.pattern import Pattern
from ..algebra.stored import Stored
from .coordinates import IncompleteTensor, SparseTensor
from .dense_intake import prepare_dense
from .incomplete import Incomplete, slice_weights
from .source import Implicit, Prepared, Source
from .sparse import Sparse
from .weighting import check_weights, warn_of_empty_slices

LARGEST_MODEL = 2**31
"""How many numbers the factors may hold."""


def recognize(data: Any) -> Implicit | None:
    if found := listing_of(data):
        kind = SparseTensor if found.complete else IncompleteTensor
        data = kind(found.coords, found.values, found.shape)
    return Listed(data, data.pattern) if isinstance(data, SparseTensor | IncompleteTensor) else None


@dataclass(frozen=True)
class Listed(Implicit):
    tensor: SparseTensor | IncompleteTensor
    pattern: Pattern

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pattern.shape

    @property
    def sample(self) -> Array:
        return self.tensor.values

    def expanded(self) -> Array:
        return self.tensor.to_dense()

    def with_trailing_mode(self) -> "Listed":
        indices = self.pattern.indices
        return replace(self, pattern=Pattern((*indices, 0 * indices[0]), (*self.shape, 1)))

    def prepare(self, source: Source, backend: Backend, device: str, rank: int | None) -> Prepared:
        if sum(self.shape) * (rank or 1) > LARGEST_MODEL:
            raise ValueError(
                f"data of shape {self.shape} need factors of over {LARGEST_MODEL:,} numbers; "
                "number only the slices that have entries, as np.unique(return_inverse=True) does"
            )
        complete = isinstance(self.tensor, SparseTensor)
        known = (_nonzeros if complete else _observed)(self.pattern, source)
        pattern, values, weights, weight_unit = known
        # The values alone, as a dense tensor, get the checks and the scaling of any other.
        column = Source(values[:, None], None, None, source.dtype)
        dense, unit, _ = prepare_dense(column, HOST, "cpu", rank)
        values = transfer(dense.tensor.values[:, 0], *where_to_sum(backend, device))
        if complete:
            return Prepared(Sparse.of(Entries.of(pattern, values)), unit)
        if weights is not None:
            weights = moved_to(weights.astype(np.finfo(source.dtype).dtype), values)
        form = Incomplete.of(Entries.of(pattern, values, weights))
        warn_of_empty_slices(slice_weights(form.entries), source.labels)
        return Prepared(form, unit, weight_unit)


def where_to_sum(backend: Backend, device: str) -> tuple[Backend, str]:
    """On a CPU, NumPy's compiled kernels are many times faster than any library's gathers."""
    return (HOST, "cpu") if device == "cpu" else (backend, device)


_Known = tuple[Pattern, Array, Array | None, float]
"""The pattern, the values and weights as NumPy vectors, and the unit of the weights."""


def _nonzeros(pattern: Pattern, source: Source) -> _Known:
    values = transfer(source.array, HOST, "cpu").reshape(-1)
    if source.weights is not None or np.isnan(values).any():
        what = "NaN in data" if source.weights is None else "entry_weights"
        raise ValueError(
            f"{what} cannot go with a sparse tensor, whose entries all count alike; list the known "
            "entries, zeros too, in an IncompleteTensor, or use to_dense()"
        )
    if not len(values):
        origin = np.zeros((len(pattern.shape), 1), np.int32)
        return Pattern(tuple(origin), pattern.shape), np.zeros(1, values.dtype), None, 1.0
    return pattern, values, None, 1.0


def _by_entry(weights: Array, pattern: Pattern) -> Array:
    """From weights that broadcast to the tensor, or else are one for each entry already."""
    modes = slice(len(pattern.shape) - weights.ndim, None)
    if weights.shape[:1] in [(), (1,), pattern.shape[modes][:1]]:
        rows = zip(pattern.indices[modes], weights.shape, strict=True)
        weights = weights[tuple(index if size > 1 else 0 for index, size in rows)]
    return np.broadcast_to(weights.ravel(), pattern.indices[0].shape)


def _observed(pattern: Pattern, source: Source) -> _Known:
    values = transfer(source.array, HOST, "cpu").reshape(-1)
    observed, weights, unit = ~np.isnan(values), None, 1.0
    if source.weights is not None and len(values):
        spread = _by_entry(transfer(source.weights, HOST, "cpu"), pattern)
        weights, unit = check_weights(spread, Stored(np.empty(0), (0,)))
        observed &= weights > 0
        weights = None if np.all(weights[observed] == 1) else weights[observed]
    if not observed.any():
        raise ValueError("data has no observed entry: all are absent, NaN or of weight 0")
    if observed.all():
        return pattern, values, weights, unit
    return pattern.select(observed), values[observed], weights, unit
