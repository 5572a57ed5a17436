"""Finding the signs of the scores. Most poor optima have a wrong one, which no descent changes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, dtype_name, gram, unit_lines
from ..algebra.equations import NormalEquations
from ..algebra.operands import cast, moved_to, on_host
from ..algebra.subspace import phases_of
from ..constraints.rule import Free, Rule
from ..data.slices import Slices
from ..solvers import ALS
from ..solvers.outcome import Ending, stack_points
from ..solvers.parafac2_problem import Parafac2Problem, factors_of
from .job import Job
from .parafac2_result import slice_phases

EVERY_PATTERN_UP_TO = 5
"""The rank beyond which only one sign is changed at a time."""
COMPLEX_SWEEPS = 100
HAIR = 0.01
"""The share of the objective that scores of mixed sign must always save."""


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
    """`point` with the best pattern of signs for each slice, and whether any has a new one.

    With the rest held the slices are independent, so that one trial of a pattern serves them all.
    """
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


def without_chance_signs(ordered: list[Ending], data: Slices, resolution: float) -> list[Ending]:
    """Without the leading endings that win by a hair, through scores of mixed sign.

    The data say little of the signs where profiles hardly overlap, and noise then picks them.
    """
    chance = chance_share(data, ordered[0].point[0].shape[1])
    tolerated = (1 + HAIR + chance) * ordered[0].objective + resolution
    for position, ending in enumerate(ordered):
        if ending.objective <= tolerated and has_one_sign(ending):
            return ordered[position:]
    return ordered


def chance_share(data: Slices, rank: int) -> float:
    """Of the loss: noise can save about twice its variance on each entry of each cross-product."""
    return min(rank * (rank - 1) / math.prod(data.shape[1:]), 5 * HAIR)


def has_one_sign(ending: Ending) -> bool:
    """Whether each component's scores agree in sign, but for small ones, once the slices do."""
    scores = ending.point[0][0]
    lines = unit_lines(scores * slice_phases(scores, scores).conj())
    lines = lines * phases_of(lines.sum(axis=1, keepdims=True)).conj()
    return bool(np.sum(np.minimum(lines.real, 0) ** 2) < 1e-3)


def through_complex(job: Job[Any], data: Slices, starts: Sequence[Ending]) -> list[Ending]:
    """Better starts for real data, from a complex fit: there a score can turn to the other sign."""
    wider = "complex64" if dtype_name(data.template) == "float32" else "complex128"
    relaxed = Parafac2Problem(replace(data, values=cast(data.values, wider)))
    turned = []
    for start in starts:
        scores, *rest = start.point
        phases = np.exp(2j * np.pi * job.rng.random(scores.shape))
        turned.append(Ending(start.start, (scores * phases, *rest)))
    endings = job.prepare("als with complex scores", ALS(), relaxed, turned, COMPLEX_SWEEPS)
    problem = Parafac2Problem(data)
    return [
        Ending(ending.start, with_best_signs(job, problem, _made_real(on_host(ending.point)))[0])
        for ending in endings
    ]


def _made_real(point: Factors) -> Factors:
    """A real model near a complex one whose loadings and slices' Gram matrices are nearly real."""
    scores, mixing, loadings, bases = point
    turns = _half_phases(loadings, axis=2)
    loadings, scores = loadings / turns, scores * turns
    # The cross-product is real as seen from any slice that holds all components well.
    fullest = np.abs(unit_lines(scores)).min(axis=1).argmax()
    turns = phases_of(scores[..., fullest, None])
    values, vectors = np.linalg.eigh(gram(mixing * turns).real)
    scores = scores / turns
    scores = scores / _half_phases(unit_lines(scores), axis=1)
    return scores.real, vectors * np.sqrt(np.abs(values))[:, None], loadings.real, bases.real


def _half_phases(values: Array, axis: int) -> Array:
    """The common phase along `axis` of values that are real but for it."""
    return np.sqrt(phases_of(np.sum(values**2, axis=axis, keepdims=True)))


def _patterns(rank: int) -> Array:
    """The first changes nothing. A pattern's negative is the same model."""
    if rank > EVERY_PATTERN_UP_TO:
        return 1 - 2 * np.eye(rank + 1, rank, k=-1)
    return np.array([(1, *signs) for signs in product((1, -1), repeat=rank - 1)])


def _slice_losses(problem: Parafac2Problem, ending: Ending) -> Array:
    template = problem.data.template
    point = tuple(part.astype(dtype_name(template)) for part in ending.point)
    return on_host(problem.data.losses(*factors_of(moved_to(point, template))))
