"""What the forms with weights or missing entries share, given their products."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array, namespace

from ..algebra.arrays import Factors, identity, split_rows
from ..algebra.krylov import conjugate_gradient
from ..algebra.stored import Stored
from .complete import Complete, shared_grams
from .form import TuckerFactors, Uneven
from .gramian import Gramian


class Filling(NamedTuple):
    """How to make a complete tensor of one with weights or missing entries."""

    weighted: bool = True
    """Without a model, whether the values are multiplied by their weights."""
    model: Factors = ()
    """A CP model, whose weighted residual over the mean weight estimates the complete one."""
    plus_model: bool = False


class Shrinkable(Uneven, ABC):
    """A dataclass that can put a price on growing where nothing is observed."""

    row_scales: Factors
    """A vector per mode whose outer product is near the weights' square root."""
    mean_weight: float
    shrinkage: float | None
    """Relative to the mean weight, a penalty in the equations on the size of the model's terms."""

    @abstractmethod
    def cp_curvature(self, factors: Factors, steps: Factors) -> Factors:
        """The Gauss-Newton matrix JᴴWJ, applied to the steps."""

    def gauss_newton_step(
        self, factors: Factors, descents: Factors, damping: Array, inner: int, outer: int
    ) -> Factors:
        """Conjugate gradients, preconditioned by the solution for weights of rank one.

        For such weights the system is that of complete data, with the factors' rows rescaled.
        """
        xp, scales = namespace(factors[0]), self.row_scales
        nearby = Gramian.at(tuple(f * s for f, s in zip(factors, scales, strict=True)), damping)
        scale, rhs = xp.concat(scales, axis=-1), xp.concat(descents, axis=2)

        def precondition(residual: Array) -> Array:
            steps = nearby.solve(split_rows(residual / scale, factors), inner)
            return xp.concat(steps, axis=2) / scale

        def apply(joined: Array) -> Array:
            steps = split_rows(joined, factors)
            images = self.cp_curvature(factors, steps)
            damped = [
                images[mode] + nearby.shift[:, mode, :, None] * scales[mode] ** 2 * step
                for mode, step in enumerate(steps)
            ]
            return xp.concat(damped, axis=2)

        if outer == 0:
            return split_rows(precondition(rhs), factors)
        return split_rows(conjugate_gradient(apply, precondition, rhs, outer, 0.1), factors)

    def _shrunk_cp(self, gram: Array, factors: Sequence[Array], mode: int) -> Array:
        if self.shrinkage is None:
            return gram
        sizes = shared_grams(factors)(mode) * identity(gram.shape[1], gram)[..., None]
        return gram + self.shrinkage * self.mean_weight * sizes

    def _shrunk_tucker(self, gram: Array, core: Stored, factors: TuckerFactors, mode: int) -> Array:
        if self.shrinkage is None:
            return gram
        sizes = Complete().tucker_gram(core, factors, mode)
        return gram + self.shrinkage * self.mean_weight * sizes

    def _shrunk_core(self, image: Stored, core: Stored, factors: TuckerFactors) -> Stored:
        if self.shrinkage is None:
            return image
        sizes = Complete().core_curvature(core, factors).arranged()
        total = image.arranged() + self.shrinkage * self.mean_weight * sizes
        return Stored(total, tuple(range(len(factors))))


def tangent(factors: Factors, steps: Factors) -> Factors:
    """The model's first-order change, as a CP model with one block of components per mode."""
    xp, modes = namespace(factors[0]), range(len(factors))
    return tuple(
        xp.concat([steps[mode] if moved == mode else factors[mode] for moved in modes], axis=1)
        for mode in modes
    )


def rank_one_scales(means: Factors) -> Factors:
    """Square roots of the rank-one weights that have these slice means, on the host."""
    overall = means[0].mean()
    share = overall ** (1 / len(means))
    return tuple(np.sqrt(share * np.where(mean > 0, mean / overall, 1)) for mean in means)
