"""The sums of any entrywise loss over a dense tensor, block by block."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from tensorcore_backends import Array, backend_of, namespace

from ..algebra.arrays import Factors, is_eager_on_cpu, like, matmul, outer_lines
from ..algebra.dimension_tree import balanced_cut, narrowed
from ..algebra.stored import Stored, spans
from ..losses import Loss
from .row_grams import column_pairs, unpack_pairs

_BLOCK_ENTRIES = {"numpy": 2**16, "torch": 2**18}
"""On a CPU, blocks whose temporaries stay in the cache. Elsewhere they are few and large."""


class Grid(NamedTuple):
    """The tensor as a matrix, whose rows run through the first `cut` of its axes."""

    values: Array
    """One row stands for all where they are equal."""
    weights: Array | None
    observed: Array | None
    axes: tuple[int, ...]
    cut: int

    @classmethod
    def of(cls, tensor: Stored, weights: Array | None = None) -> "Grid":
        xp, cut = namespace(tensor.values), balanced_cut(tensor.lengths)
        values = tensor.grouped(prod(tensor.lengths[:cut]))
        if weights is None:
            return cls(values, None, None, tensor.axes, cut)
        weights = xp.reshape(xp.broadcast_to(weights, tensor.lengths), values.shape)
        observed = xp.astype(weights, xp.bool, copy=False)
        if xp.all(observed):
            return cls(values, weights, None, tensor.axes, cut)
        # Holes get an observed value, at which the loss is finite and so can be weighted away.
        filler = xp.max(xp.where(observed, values, -xp.inf))
        return cls(xp.where(observed, values, filler), weights, observed, tensor.axes, cut)

    @classmethod
    def of_zeros(cls, shape: tuple[int, ...], template: Array) -> "Grid":
        axes = tuple(sorted(range(len(shape)), key=lambda mode: -shape[mode]))
        cut = balanced_cut([shape[mode] for mode in axes])
        row = namespace(template).zeros((1, prod(shape[m] for m in axes[cut:])), **like(template))
        return cls(row, None, None, axes, cut)

    def derivatives(self, loss: Loss, factors: Sequence[Array], mode: int) -> tuple[Array, Array]:
        xp, rank = namespace(self.values), factors[0].shape[1]
        left, right = self._halves(factors)
        leading = mode in self.axes[: self.cut]
        other = right if leading else left
        lines = other, column_pairs(other)
        parts: tuple[list[Array], ...] = [], []
        for rows, x, m, weights in self._blocks(left, right):
            for found, line, terms in zip(parts, lines, loss.derivatives(x, m), strict=True):
                weighted = terms if weights is None else terms * weights
                if leading:
                    found.append(matmul(line, weighted.mT))
                elif found:
                    found[0] += matmul(line[..., rows], weighted)
                else:
                    found.append(matmul(line[..., rows], weighted))
        slopes, bends = (xp.concat(found, axis=2) for found in parts)
        pairs = [column_pairs(factor) for factor in factors]
        gram = unpack_pairs(self._narrow(bends, pairs, mode), rank)
        return self._narrow(slopes, factors, mode), gram

    def slice_losses(self, loss: Loss, factors: Sequence[Array], modes: Sequence[int]) -> Factors:
        xp = namespace(self.values)
        by_row, by_column = [], 0
        for _, x, m, weights in self._blocks(*self._halves(factors)):
            losses = loss.value(x, m) if weights is None else loss.value(x, m) * weights
            by_row.append(xp.sum(losses, axis=2))
            by_column = by_column + xp.sum(losses, axis=1)
        halves = xp.concat(by_row, axis=1)[:, None, :], xp.expand_dims(by_column, axis=1)
        ones = [xp.ones_like(factor[:, :1, :]) for factor in factors]
        return tuple(
            self._narrow(halves[mode in self.axes[self.cut :]], ones, mode)[:, 0, :]
            for mode in modes
        )

    def _halves(self, factors: Sequence[Array]) -> tuple[Array, Array]:
        lines = [factors[mode] for mode in self.axes]
        return outer_lines(lines[: self.cut]), outer_lines(lines[self.cut :])

    def _blocks(self, left: Array, right: Array) -> Iterator[tuple[slice, Array, Array, Array]]:
        """Spans of rows, each with its data, model and weights."""
        backend = backend_of(left)
        xp, (members, _, length) = backend.xp, left.shape
        size = _BLOCK_ENTRIES.get(backend.name, 2**18) if is_eager_on_cpu(left) else 2**25
        count = min(members * length * right.shape[2] // size, length // 16)
        for rows in spans(length, count):
            x = self.values[rows, :] if self.values.shape[0] > 1 else self.values
            m = matmul(left[..., rows].mT, right)
            if self.observed is not None:
                m = xp.where(self.observed[rows, :], m, x)
            weights = None if self.weights is None else xp.astype(self.weights[rows, :], m.dtype)
            yield rows, x, m, weights

    def _narrow(self, sums: Array, lines: Sequence[Array], mode: int) -> Array:
        """Sums for the half that holds `mode`, contracted with the lines of its other modes."""
        axis = self.axes.index(mode)
        start, stop = (0, self.cut) if axis < self.cut else (self.cut, len(self.axes))
        ordered = [lines[other] for other in self.axes]
        return narrowed(sums, ordered[start:axis], ordered[axis + 1 : stop])
