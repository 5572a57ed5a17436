"""Random blocks that stand for a tensor.

Each mode has a block of its own, with all its rows and a random choice of the other modes'. So an
update sees a whole factor, as constraints need, and a row's share of the data is what limits it.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors
from ..algebra.equations import NormalEquations
from ..algebra.operands import moved_to
from ..losses import Loss
from .excerpts import Picks, excerpt


class Sampled(NamedTuple):
    """Its blocks are data forms, or a loss's `Sums`. The last one estimates the objective."""

    blocks: tuple[Any, ...]
    picks: tuple[Picks, ...]
    scales: tuple[float, ...]
    """The size of the tensor over that of each block."""
    shape: tuple[int, ...]
    template: Array
    norm_squared: float
    mean_weight: float

    @classmethod
    def of(cls, form: Any, orders: Sequence[Array], fibres: float) -> "Sampled":
        """With so many fibres along each mode, from the first rows in the given `orders`."""
        picks = [_first_rows(orders, fibres, whole=mode) for mode in range(len(orders))]
        blocks = tuple(excerpt(form, rows) for rows in picks)
        scales = tuple(prod(form.shape) / prod(block.shape) for block in blocks)
        placed, norm = moved_to(tuple(picks), form.template), scales[-1] * blocks[-1].norm_squared
        return cls(blocks, placed, scales, form.shape, blocks[0].template, norm, form.mean_weight)

    def cp_equations(self, factors: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]:
        for mode, (block, scale) in enumerate(zip(self.blocks, self.scales, strict=True)):
            found = block.cp_equations(self._within(mode, factors))
            gram, rhs = next(equations for number, equations in found if number == mode)
            yield mode, NormalEquations(scale * gram, scale * rhs)

    def cp_loss(self, factors: Factors) -> Array:
        return self.scales[-1] * self.blocks[-1].cp_loss(self._within(-1, factors))

    def derivatives(self, loss: Loss, factors: Sequence[Array], mode: int) -> tuple[Array, Array]:
        gradient, hessian = self.blocks[mode].derivatives(loss, self._within(mode, factors), mode)
        return self.scales[mode] * gradient, self.scales[mode] * hessian

    def slice_losses(self, loss: Loss, factors: Sequence[Array], modes: Sequence[int]) -> Factors:
        return tuple(
            self.scales[m] * self.blocks[m].slice_losses(loss, self._within(m, factors), [m])[0]
            for m in modes
        )

    def _within(self, mode: int, factors: Sequence[Array]) -> Factors:
        xp, pairs = namespace(self.template), zip(factors, self.picks[mode], strict=True)
        return tuple(f if rows is None else xp.take(f, rows, axis=2) for f, rows in pairs)


def block_lengths(shape: Sequence[int], entries: float, whole: int | None = None) -> list[int]:
    """The most even block with at least so many entries in each slice of the mode `whole`."""
    lengths = list(shape)
    cut = sorted((mode for mode in range(len(shape)) if mode != whole), key=shape.__getitem__)
    for position, mode in enumerate(cut):
        lengths[mode] = min(shape[mode], int(np.ceil(entries ** (1 / (len(cut) - position)))))
        entries /= lengths[mode]
    return lengths


def _first_rows(orders: Sequence[Array], entries: float, whole: int | None = None) -> Picks:
    lengths = block_lengths([len(order) for order in orders], entries, whole)
    pairs = zip(orders, lengths, strict=True)
    return tuple(None if n == len(order) else np.sort(order[:n]) for order, n in pairs)
