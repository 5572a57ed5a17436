"""Where starts stand between runs, on the host."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from ..algebra.arrays import Factors

SAME_OPTIMUM = 1e-4
"""Objectives that differ by less than this share are taken for one optimum."""


class Ending(NamedTuple):
    """Where one start has got to."""

    start: int
    """Which start this is, counted through the whole fit."""
    point: Factors
    """NumPy arrays, with a leading axis of length 1."""
    objective: float = inf
    converged: bool = False
    settled: bool = False
    """Near enough to an optimum to stand for it."""
    exact: bool = False
    """Whether the objective came from the residual."""
    memory: Any = None
    """What the constraints remembered."""


def stack_points(endings: Sequence[Ending]) -> Factors:
    return tuple(map(np.concatenate, zip(*(ending.point for ending in endings), strict=True)))


def ranked(endings: Iterable[Ending]) -> list[Ending]:
    return sorted(endings, key=lambda ending: ending.objective)


def agrees(ending: Ending, better: Ending, resolution: float) -> bool:
    """Whether `ending` is no worse than `better`, but for convergence and rounding errors."""
    return ending.objective - better.objective <= SAME_OPTIMUM * abs(better.objective) + resolution


def distinct(endings: Iterable[Ending], resolution: float) -> list[Ending]:
    """The best ending, then one for each poorer optimum."""
    best, *others = ranked(endings)
    optima = [best]
    for ending in others:
        if ending.settled and ending.objective < inf and not agrees(ending, optima[-1], resolution):
            optima.append(ending)
    return optima
