"""Random draws and balanced factors, on the host so that they are the same on every backend."""

from collections.abc import Sequence

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, product, squared_norms, tiny


def normal(rng: np.random.Generator, shape: Sequence[int], complex_: bool) -> Array:
    if complex_:
        return rng.standard_normal((*shape, 2)).view(np.complex128)[..., 0]
    return rng.standard_normal(shape)


def balance(factors: Factors) -> Factors:
    """The same models, with each component equally long in all modes."""
    norms = [np.sqrt(squared_norms(factor))[..., None] for factor in factors]
    mean = product([norm ** (1 / len(factors)) for norm in norms])
    return tuple(f * (mean / (norm + tiny(norm))) for f, norm in zip(factors, norms, strict=True))
