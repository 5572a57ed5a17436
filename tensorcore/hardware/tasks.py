"""The work that is timed: how to call it, what it must cost, and how to check its result."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra import contract, mttkrp
from ..algebra.operands import on_host
from ..decompositions.cpd import cpd
from ..decompositions.tucker import tucker
from ..models import CP, Tucker
from . import planted
from .planted import Planted, relative_error

SWEEPS = 16
"""Run in one call, so that the start and the end of the loop weigh little."""
FIT_TOLERANCE = 1e-3
"""The share by which a fit's error may exceed the planted model's."""


class Cost(NamedTuple):
    """The least that the method needs. Copies and small algebra count as time, not as work."""

    products: int
    passes: int
    """Over the tensor."""


class Task(NamedTuple):
    call: Callable[[Array, list[Array]], Any]
    """Of the tensor and three matrices, all on the device."""
    error: Callable[[Planted, Any], float]
    cost: Callable[[int, int], Cost] | None = None
    """By size and rank. A whole fit has none: its plan depends on the data."""
    tolerance: float | None = None
    """None asks for agreement to rounding."""
    own_clock: Callable[[Any], float] | None = None


def rounding_tolerance(dtype: str) -> float:
    """Loose for sums of a million terms in `dtype`, too tight for a lower precision or TF32."""
    return 1e-4 if np.finfo(dtype).bits == 32 else 1e-11


def _contraction_error(problem: Planted, result: Array) -> float:
    expected = planted.projection(problem.tensor, on_host(problem.factors))
    return relative_error(expected, on_host(result))


def _mttkrp_error(problem: Planted, results: list[Array]) -> float:
    expected = planted.mttkrps(problem.tensor, on_host(problem.factors))
    return relative_error(expected, on_host(results))


def _sweep(tensor: Array, factors: list[Array]) -> CP:
    rank = factors[0].shape[1]
    return cpd(tensor, rank, method="als", init="random", starts=1, tol=0, max_iter=SWEEPS)


def _seconds_per_sweep(model: CP) -> float:
    """Without the checks of the input and the making of the model, which are no part of one."""
    assert model.report is not None
    return sum(stage.seconds for stage in model.report.stages) / model.report.iterations


def _weighted_factors(model: CP) -> list[Array]:
    weights, (first, *others) = on_host(tuple(model))
    return [first * weights, *others]


def _sweep_error(problem: Planted, model: CP) -> float:
    return planted.distance_from_update(problem.tensor, _weighted_factors(model))


def _excess_error(problem: Planted, slabs: Any) -> float:
    return float(np.maximum(relative_error(problem.tensor, slabs) / problem.truth_error - 1, 0))


def _cpd_error(problem: Planted, model: CP) -> float:
    return _excess_error(problem, planted.cp_slabs(_weighted_factors(model)))


def _tucker_error(problem: Planted, model: Tucker) -> float:
    return _excess_error(problem, planted.tucker_slabs(*on_host(tuple(model))))


TASKS = {
    "contraction": Task(
        lambda tensor, factors: contract("ijk,ia,jb,kc->abc", tensor, *factors),
        _contraction_error,
        lambda size, rank: Cost(size**3 * rank + size**2 * rank**2 + size * rank**3, passes=1),
    ),
    "mttkrp": Task(
        lambda tensor, factors: [mttkrp(tensor, factors, mode) for mode in range(3)],
        _mttkrp_error,
        lambda size, rank: Cost(3 * size**3 * rank, passes=3),
    ),
    "sweep": Task(
        _sweep,
        _sweep_error,
        lambda size, rank: Cost(2 * size**3 * rank, passes=2),
        own_clock=_seconds_per_sweep,
    ),
    "cpd": Task(
        lambda tensor, factors: cpd(tensor, factors[0].shape[1]),
        _cpd_error,
        tolerance=FIT_TOLERANCE,
    ),
    "tucker": Task(
        lambda tensor, factors: tucker(tensor, factors[0].shape[1]),
        _tucker_error,
        tolerance=FIT_TOLERANCE,
    ),
}
