"""Starting points for CP, drawn on the host so that they are the same on every backend."""

from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, product, squared_norms, tiny


def normal(rng: np.random.Generator, shape: Sequence[int], complex_: bool) -> Array:
    if complex_:
        return rng.standard_normal((*shape, 2)).view(np.complex128)[..., 0]
    return rng.standard_normal(shape)


def random_factors(
    rng: np.random.Generator, count: int, rank: int, shape: Sequence[int], complex_: bool
) -> Factors:
    return tuple(normal(rng, (count, rank, rows), complex_) for rows in shape)


def balance(factors: Factors) -> Factors:
    """The same models, with each component equally long in all modes."""
    norms = [np.sqrt(squared_norms(factor))[..., None] for factor in factors]
    mean = product([norm ** (1 / len(factors)) for norm in norms])
    return tuple(f * (mean / (norm + tiny(norm))) for f, norm in zip(factors, norms, strict=True))


def with_norm(factors: Factors, norm_squared: float) -> Factors:
    """The models, balanced and scaled to the given squared norm."""
    present = product([gram(factor) for factor in factors]).real.sum(axis=(1, 2), keepdims=True)
    scale = (norm_squared / np.where(present > 0, present, 1)) ** (0.5 / len(factors))
    return balance(tuple(factor * scale for factor in factors))
