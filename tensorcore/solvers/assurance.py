"""Whether a CP fit is so clear-cut that further starts would only find it again."""

import math

import numpy as np

from tensorcore_backends import Array, backend_of

from ..algebra.arrays import Factors, conj
from ..algebra.operands import on_host, placed_like
from ..data.form import DataForm

MARGIN = 6
"""How much more than anything left in the residual the weakest component must explain."""


def weakest_component(data: DataForm, factors: Factors) -> float:
    """The least by which the loss rises if one component goes and the others' weights adapt."""
    compute = backend_of(data.template).compile(_overlaps)
    overlaps = on_host(compute(data, placed_like(factors, data.template)))
    sizes = np.sqrt(np.diagonal(overlaps).real)
    if not (sizes > 0).all():
        return 0.0
    values, vectors = np.linalg.eigh(overlaps / np.outer(sizes, sizes))
    if values[0] <= 0:
        return 0.0
    return float(np.min(sizes**2 / (np.abs(vectors) ** 2 @ (1 / values))))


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
