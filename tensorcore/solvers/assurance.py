"""How far a CP fit can be trusted: would further starts only find it again?"""

import math

import numpy as np

from tensorcore_backends import Array, backend_of

from ..algebra.arrays import Factors, conj, product, squared_norms
from ..algebra.operands import on_host, placed_like
from ..data.form import DataForm

MARGIN = 6
"""How much more than anything left in the residual the weakest component must explain."""


def weakest_component(data: DataForm, factors: Factors) -> float:
    """The least by which the loss rises if one component goes and the others' weights adapt."""
    overlaps = _host_overlaps(data, factors)
    sizes = np.sqrt(np.diagonal(overlaps).real)
    if not (sizes > 0).all():
        return 0.0
    values, vectors = np.linalg.eigh(overlaps / np.outer(sizes, sizes))
    if values[0] <= 0:
        return 0.0
    return float(np.min(sizes**2 / (np.abs(vectors) ** 2 @ (1 / values))))


def hidden_components(data: DataForm, factors: Factors, share: float) -> Array:
    """The components that show in the data at less than `share` of what their size would suggest.

    A least-squares fit may grow one without bound where entries are missing, for a trifling gain.
    """
    seen = np.diagonal(_host_overlaps(data, factors)).real
    whole = product([squared_norms(factor[0]) for factor in on_host(factors)])
    return np.flatnonzero(
        (seen < share * data.mean_weight * whole) & (whole > 0.01 * data.norm_squared)
    )


def _host_overlaps(data: DataForm, factors: Factors) -> Array:
    compute = backend_of(data.template).compile(_overlaps)
    return on_host(compute(data, placed_like(factors, data.template)))


def _overlaps(data: DataForm, factors: Factors) -> Array:
    """The components' inner products in the data's weighting."""
    mode, equations = next(data.cp_equations(factors))
    lines = factors[mode][0, ...]
    pairs = conj(lines)[:, None, :] * equations.gram[0, ...] * lines[None, :, :]
    return backend_of(pairs).xp.sum(pairs, axis=2)


def noise_ceiling(loss: float, shape: tuple[int, ...]) -> float:
    """What the best rank-one term explains of white noise with this sum of squares."""
    return min(sum(map(math.sqrt, shape)) ** 2 / math.prod(shape), 1.0) * abs(loss)


def is_clear_cut(weakest: float, leftover: float) -> bool:
    """A poor optimum spends a component on noise or on a duplicate, and leaves structure behind."""
    return weakest > MARGIN * leftover
