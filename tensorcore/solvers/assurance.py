"""How far a CP fit can be trusted: would further starts only find it again?"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorcore_backends import Array, backend_of

from ..algebra.arrays import Factors, product, squared_norms
from ..algebra.equations import damped
from ..algebra.operands import on_host, placed_like
from ..data.complete import Complete, shared_grams
from ..data.form import DataForm

MARGIN = 6
"""How much more than anything left in the residual the weakest component must explain."""


def weakest_components(data: DataForm, factors: Factors) -> Array:
    """The least of each member's `drop_costs`."""
    return drop_costs(data, factors).min(axis=1)


def drop_costs(data: DataForm, factors: Factors) -> Array:
    """For each component, how much the loss rises if it goes and the best-placed factor adapts."""
    if isinstance(data, Complete):
        return complete_drop_costs(factors)
    return _on_data(_weighted_costs, data, factors)


def complete_drop_costs(factors: Factors) -> Array:
    factors = on_host(factors)
    return _costs(factors, enumerate(map(shared_grams(factors), range(len(factors)))))


def _weighted_costs(data: DataForm, factors: Factors) -> Array:
    return _costs(factors, ((mode, found.gram) for mode, found in data.cp_equations(factors)))


def _costs(factors: Factors, grams: Iterable[tuple[int, Array]]) -> Array:
    backend, costs = backend_of(factors[0]), []
    xp = backend.xp
    for mode, gram in grams:
        inverses = backend.invert(damped(xp.permute_dims(gram, (0, 3, 1, 2))))
        redundancy = xp.abs(xp.linalg.diagonal(inverses)).mT
        costs.append(xp.sum(xp.abs(factors[mode]) ** 2 / redundancy, axis=2))
    return xp.min(xp.stack(costs), axis=0)


def hidden_components(data: Any, factors: Factors, share: float) -> Array:
    """Which components show in the data at less than `share` of what their size would suggest.

    A least-squares fit may grow one without bound where entries are missing, for a trifling gain.
    """
    seen = _on_data(_seen, data, factors)
    whole = product([squared_norms(factor) for factor in on_host(factors)])
    sizable = whole > 0.01 * np.reshape(on_host(data.norm_squared), (-1, 1))
    return sizable & (seen < share * data.mean_weight * whole)


def _seen(data: DataForm, factors: Factors) -> Array:
    """The components' squared norms in the data's weighting."""
    mode, equations = next(data.cp_equations(factors))
    xp = backend_of(data.template).xp
    return xp.sum(xp.abs(factors[mode]) ** 2 * equations.diagonal(), axis=2)


def _on_data(function: Callable[..., Array], data: DataForm, factors: Factors) -> Array:
    compute = backend_of(data.template).compile(function)
    return on_host(compute(data, placed_like(factors, data.template)))


def noise_ceiling(loss: float, shape: tuple[int, ...]) -> float:
    """What the best rank-one term explains of white noise with this sum of squares."""
    return min(sum(map(math.sqrt, shape)) ** 2 / math.prod(map(float, shape)), 1.0) * abs(loss)


def is_clear_cut(weakest: Array, leftover: Array) -> Array:
    """A poor optimum spends a component on noise or on a duplicate, and leaves structure behind."""
    return weakest > MARGIN * leftover
