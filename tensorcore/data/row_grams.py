"""The Gram matrices of weighted data, one for each row of a factor."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array, Backend, backend_of, namespace

from ..algebra.arrays import adjoint, conj, is_complex, product
from ..algebra.dimension_tree import mttkrps
from ..algebra.stored import Stored
from .complete import shared_grams
from .form import tracking


class FromWeights(NamedTuple):
    """All rows' Gram matrices are one MTTKRP of the weights with the products of column pairs."""

    weights: Stored
    """With length 1 in each mode along which they are constant, whose rows then share a matrix."""
    lengths: tuple[int, ...]
    """Those of the stored values, whose sweep this one must keep step with."""

    def grams(self, factors: Sequence[Array]) -> Callable[[int], Array]:
        """A function from mode to Gram matrices, to be called in the order of a sweep."""
        xp = namespace(factors[0])

        def pairs_of(mode: int, factor: Array) -> Array:
            pairs = column_pairs(factor)
            constant = self.weights.shape[mode] == 1
            return xp.sum(pairs, axis=2, keepdims=True) if constant else pairs

        products = mttkrps(self.weights, tracking(factors, pairs_of), plan_for=self.lengths)
        return lambda _: unpack_pairs(next(products)[1], factors[0].shape[1])


class FromHoles(NamedTuple):
    """With few entries missing, each row has the complete data's matrix less its holes' terms."""

    neighbours: tuple[tuple[Array, ...], ...]
    """For each mode, the other modes' indices of its rows' holes. Rows are padded to equally many
    holes with an index one past the end, and flattened."""

    @classmethod
    def at(cls, holes: Sequence[Array], shape: tuple[int, ...]) -> "FromHoles":
        """From NumPy index vectors, one per mode."""
        return cls(tuple(tuple(_by_row(holes, shape, mode)) for mode in range(len(shape))))

    def grams(self, factors: Sequence[Array]) -> Callable[[int], Array]:
        xp = namespace(factors[0])
        complete = shared_grams(factors)
        rows_of = tracking(
            factors, lambda _, f: xp.concat([f.mT, xp.zeros_like(f[..., :1].mT)], axis=1)
        )

        def gram_of(mode: int) -> Array:
            members, rank, rows = factors[mode].shape
            others = (other for other in range(len(factors)) if other != mode)
            picks = zip(others, self.neighbours[mode], strict=True)
            terms = product([xp.take(rows_of(other), index, axis=1) for other, index in picks])
            terms = xp.reshape(terms, (members, rows, -1, rank))
            return complete(mode) - xp.permute_dims(adjoint(terms) @ terms, (0, 2, 3, 1))

        return gram_of


def _by_row(holes: Sequence[Array], shape: tuple[int, ...], mode: int) -> Iterator[Array]:
    counts = np.bincount(holes[mode], minlength=shape[mode])
    # The narrowest type lets NumPy sort by radix.
    order = np.argsort(holes[mode].astype(np.min_scalar_type(shape[mode])), kind="stable")
    used = (np.arange(counts.max()) < counts[:, None]).ravel()
    for other, indices in enumerate(holes):
        if other != mode:
            padded = np.full(used.size, shape[other])
            padded[used] = indices[order]
            yield padded


def _pair_indices(rank: int, symmetric: bool) -> tuple[Array, Array, Array]:
    """Each pair's first and second column, and each Gram entry's pair."""
    first, second = np.triu_indices(rank) if symmetric else np.indices((rank, rank)).reshape(2, -1)
    position = np.empty((rank, rank), np.int64)
    position[second, first] = position[first, second] = np.arange(first.size)
    return first, second, position.ravel()


@lru_cache(maxsize=64)
def _placed_indices(backend: Backend, device: str, rank: int, symmetric: bool) -> Any:
    """Kept on the device, since a step must not wait for a transfer. A compiler embeds its own."""
    indices = _pair_indices(rank, symmetric)
    return indices if backend.compiles else [backend.from_host(part, device) for part in indices]


def _indices_for(array: Array, rank: int) -> Any:
    backend = backend_of(array)
    return _placed_indices(backend, backend.device_of(array), rank, not is_complex(array))


def column_pairs(lines: Array) -> Array:
    """conj(a_r)·a_s for (members, rank, rows) lines; for real ones, each pair only once."""
    first, second, _ = _indices_for(lines, lines.shape[1])
    xp = namespace(lines)
    return xp.take(conj(lines), first, axis=1) * xp.take(lines, second, axis=1)


def unpack_pairs(sums: Array, rank: int) -> Array:
    """Sums over `column_pairs` as (members, rank, rank, rows) matrices."""
    entries = namespace(sums).take(sums, _indices_for(sums, rank)[2], axis=1)
    return namespace(sums).reshape(entries, (sums.shape[0], rank, rank, sums.shape[2]))


def holes_pay(holes: int, weights_shape: Sequence[int], rank: int) -> bool:
    """Whether gathering the factors at each hole is cheaper than two passes over the weights."""
    order = len(weights_shape)
    gathering = holes * order * rank * (1.5 * order + 0.1 * rank)
    return gathering < prod(weights_shape) * (0.8 + 0.02 * rank * rank)
