"""How far a CP fit can be trusted: would further starts only find it again?"""

import math

import numpy as np

from tensorcore_backends import Array, backend_of

from ..algebra.arrays import Factors, conj, product, squared_norms, tiny
from ..algebra.operands import on_host, placed_like
from ..data.form import DataForm

MARGIN = 6
"""How much more than anything left in the residual the weakest component must explain."""


def weakest_components(data: DataForm, factors: Factors) -> Array:
    """For each member, the least that the loss rises if one component goes and the rest adapt."""
    overlaps = _host_overlaps(data, factors)
    sizes = np.linalg.diagonal(overlaps).real
    lengths = np.sqrt(np.abs(sizes) + tiny(sizes))
    values, vectors = np.linalg.eigh(
        np.nan_to_num(overlaps / lengths[:, None] / lengths[..., None])
    )
    redundancy = np.abs(vectors) ** 2 @ (1 / np.maximum(values, 1e-30))[..., None]
    return np.min(sizes / redundancy[..., 0], axis=1)


def hidden_components(data: DataForm, factors: Factors, share: float) -> Array:
    """Which components show in the data at less than `share` of what their size would suggest.

    A least-squares fit may grow one without bound where entries are missing, for a trifling gain.
    """
    seen = np.linalg.diagonal(_host_overlaps(data, factors)).real
    whole = product([squared_norms(factor) for factor in on_host(factors)])
    sizable = whole > 0.01 * np.reshape(on_host(data.norm_squared), (-1, 1))
    return sizable & (seen < share * data.mean_weight * whole)


def _host_overlaps(data: DataForm, factors: Factors) -> Array:
    compute = backend_of(data.template).compile(_overlaps)
    return on_host(compute(data, placed_like(factors, data.template)))


def _overlaps(data: DataForm, factors: Factors) -> Array:
    """The components' inner products in the data's weighting."""
    mode, equations = next(data.cp_equations(factors))
    pairs = conj(factors[mode])[:, :, None, :] * equations.gram * factors[mode][:, None, ...]
    return backend_of(pairs).xp.sum(pairs, axis=3)


def noise_ceiling(loss: float, shape: tuple[int, ...]) -> float:
    """What the best rank-one term explains of white noise with this sum of squares."""
    return min(sum(map(math.sqrt, shape)) ** 2 / math.prod(shape), 1.0) * abs(loss)


def is_clear_cut(weakest: Array, leftover: Array) -> Array:
    """A poor optimum spends a component on noise or on a duplicate, and leaves structure behind."""
    return weakest > MARGIN * leftover
