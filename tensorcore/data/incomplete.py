"""A tensor of which only a list of entries is known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from math import prod

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, conj, dot
from ..algebra.entries import Entries
from ..algebra.equations import NormalEquations
from ..algebra.operands import on_host, placed_like
from ..algebra.stored import Stored
from .form import TuckerFactors, present
from .uneven import Shrinkable, rank_one_scales, tangent


@dataclass(frozen=True)
class Incomplete(Shrinkable):
    entries: Entries
    """With any weights."""
    row_scales: Factors
    norm_squared: float
    mean_weight: float
    """Over the whole tensor, so at most the share that is observed."""
    observations: float
    shrinkage: float | None = None

    @classmethod
    def of(cls, entries: Entries) -> "Incomplete":
        size, sums = float(prod(entries.shape)), slice_weights(entries)
        scales = rank_one_scales(tuple(weights * (len(weights) / size) for weights in sums))
        total, weights = float(sums[0].sum()), on_host(entries.weights)
        observations = total if weights is None else total**2 / float(weights @ weights)
        scales = placed_like(scales, entries.values)
        return cls(entries, scales, entries.norm_squared(), total / size, observations)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    @property
    def template(self) -> Array:
        return self.entries.values

    @property
    def is_binary(self) -> bool:
        return self.entries.weights is None

    def cp_equations(self, factors: Sequence[Array]) -> Iterator[tuple[int, NormalEquations]]:
        for mode in range(len(factors)):
            gram = self._shrunk_cp(self.entries.grams(factors, mode), factors, mode)
            yield mode, NormalEquations(gram, self.entries.mttkrp(factors, mode))

    def cp_loss(self, factors: Factors) -> Array:
        return self._loss(self.entries.model_at(factors))

    def cp_curvature(self, factors: Factors, steps: Factors) -> Factors:
        change = self.entries.weigh(self.entries.model_at(tangent(factors, steps)))
        return tuple(self.entries.mttkrp(factors, mode, change) for mode in range(len(factors)))

    def projections(self, factors: TuckerFactors) -> Iterator[tuple[int, Stored]]:
        return ((mode, self.entries.project(factors, mode)) for mode in present(factors))

    def tucker_gram(self, core: Stored, factors: TuckerFactors, mode: int) -> Array:
        gram = self.entries.tucker_grams(core, factors, mode)
        return self._shrunk_tucker(gram, core, factors, mode)

    def core_curvature(self, core: Stored, factors: TuckerFactors) -> Stored:
        model = self.entries.weigh(self.entries.tucker_at(core, factors))
        mode = max(range(len(factors)), key=lambda mode: core.shape[mode])
        image = self.entries.project(factors, mode, model)
        if (lines := factors[mode]) is not None:
            image = image.multiply(conj(lines), mode)
        return self._shrunk_core(image, core, factors)

    def tucker_loss(self, core: Stored, factors: TuckerFactors) -> Array:
        return self._loss(self.entries.tucker_at(core, factors))

    def _loss(self, model: Array) -> Array:
        residual = model - self.template
        return dot(residual, self.entries.weigh(residual))


def slice_weights(entries: Entries) -> Factors:
    """For each mode, the sum of the weights in each slice, on the host."""
    if entries.weights is None:
        return tuple(np.diff(on_host(grouping.starts)) for grouping in entries.groupings)
    weights, indices = on_host((entries.weights, entries.indices))
    return tuple(map(np.bincount, indices, repeat(weights), entries.shape))
