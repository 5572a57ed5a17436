"""Choosing the signs of each slice's scores. With the rest held, the slices are independent."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, dtype_name
from ..algebra.equations import NormalEquations
from ..algebra.operands import moved_to, on_host
from ..constraints.rule import Free, Rule
from ..solvers import ALS
from ..solvers.outcome import Ending, stack_points
from ..solvers.parafac2_problem import Parafac2Problem, factors_of
from .job import Job

EVERY_PATTERN_UP_TO = 5
"""The rank beyond which only one sign is changed at a time."""


@dataclass(frozen=True)
class _Held(Free):
    def update(self, equations: NormalEquations, factor: Array, memory: Any) -> tuple[Array, Any]:
        return factor, memory


def scores_only(rule: Rule) -> tuple[Rule, ...]:
    """Rules that leave the cross-product and the loadings as they are."""
    return rule, _Held(), _Held()


def with_best_signs(
    job: Job[Any], problem: Parafac2Problem, point: Factors, sweeps: int = 4
) -> tuple[Factors, bool]:
    """`point` with the best pattern of signs for each slice, and whether any has a new one."""
    scores, mixing, loadings, bases = point
    starts = [
        Ending(number, (scores * signs[:, None], mixing, loadings, bases))
        for number, signs in enumerate(_patterns(scores.shape[1]))
    ]
    problem = problem._replace(rules=scores_only(problem.rules[0]))
    endings = job.prepare("trial of the scores' signs", ALS(), problem, starts, sweeps)
    losses = np.concatenate([_slice_losses(problem, ending) for ending in endings])
    best, slices = np.nan_to_num(losses, nan=np.inf).argmin(axis=0), np.arange(scores.shape[2])
    tried = stack_points(endings)
    chosen = tried[0][best, :, slices].T[None], mixing, loadings, tried[3][best, slices][None]
    return chosen, bool(best.any())


def _patterns(rank: int) -> Array:
    """The first changes nothing. A pattern's negative is the same model."""
    if rank > EVERY_PATTERN_UP_TO:
        return 1 - 2 * np.eye(rank + 1, rank, k=-1)
    return np.array([(1, *signs) for signs in product((1, -1), repeat=rank - 1)])


def _slice_losses(problem: Parafac2Problem, ending: Ending) -> Array:
    template = problem.data.template
    point = tuple(part.astype(dtype_name(template)) for part in ending.point)
    return on_host(problem.data.losses(*factors_of(moved_to(point, template))))
