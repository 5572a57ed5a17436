"""Leaving a poor optimum, by trading its least useful components for what it has missed.

At high ranks nearly every random start doubles some components and misses others, so more starts
would not help.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, is_complex, product, squared_norms, unit_lines
from ..algebra.operands import on_host
from ..data.leftover import leftover
from ..solvers import ALS
from ..solvers.alignment import align
from ..solvers.assurance import drop_costs, noise_ceiling
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import View
from ..solvers.outcome import Ending, stack_points
from ..solvers.starts import balance, normal
from .cp_search import CPSearch

MOST_REPAIRS = 12
PROBES = 12
"""Random starts of the search for rank-one terms in the residual."""
PROBE_SWEEPS = 8
WORTHWHILE = 0.01
"""The share of the objective that a missed term must explain, and a repair must gain to go on."""
GLARING = 0.15
"""The share from which a trade is tried even though no component looks dispensable."""
DIVERGING = 0.7


def repair(
    search: CPSearch,
    problem: CPProblem,
    best: Ending,
    view: View,
    project: Callable[[Factors], Factors] = tuple,
) -> list[Ending]:
    """The endings of further starts, each made from the best before it.

    `project` turns the caller's points into those of `problem`.
    """
    job, solver, endings = search.job, search.chosen or ALS(), list[Ending]()
    while len(endings) < MOST_REPAIRS and job.can_search and best.objective > job.resolution:
        point = on_host(project(best.point))
        least = max(
            WORTHWHILE * best.objective, 2 * noise_ceiling(best.objective, search.data.shape)
        )
        terms, gains = missed_terms(search, problem, point, least)
        traded = _traded(problem, point, terms, gains, GLARING * best.objective)
        if traded is None:
            break
        starts = job.new_starts(align(balance(traded), search.modes)[0])
        name = f"{solver.name} after trading components"
        endings += job.search(name, solver, problem, starts, view, rival=best.objective)
        if endings[-1].objective > (1 - WORTHWHILE) * best.objective:
            break
        best = endings[-1]
    return endings


def missed_terms(
    search: CPSearch, problem: CPProblem, point: Factors, least: float
) -> tuple[Factors, Array]:
    """Distinct rank-one terms of the residual, and what each explains, at least `least`."""
    job, data = search.job, problem.data
    count = min(PROBES, search.together(data) * search.rank)
    probes = [normal(job.rng, (count, 1, rows), is_complex(data.template)) for rows in data.shape]
    return terms_near(search, problem, point, probes, least)


def terms_near(
    search: CPSearch, problem: CPProblem, point: Factors, probes: Sequence[Array], least: float
) -> tuple[Factors, Array]:
    """The same from given starts, each (count, 1, rows)."""
    job, data, count = search.job, problem.data, len(probes[0])
    rest = CPProblem.free(leftover(data, point))
    starts = [Ending(n, tuple(lines[n : n + 1] for lines in probes)) for n in range(count)]
    found = job.prepare("search of the residual", ALS(), rest, starts, PROBE_SWEEPS, tol=0.0)
    terms = [factor[:, 0] for factor in on_host(stack_points(found))]
    gains = data.mean_weight * product([squared_norms(lines) for lines in terms])
    cosines = np.abs(product([gram(unit_lines(lines)) for lines in terms]))
    kept: list[int] = []
    for candidate in np.argsort(-gains).tolist():
        if gains[candidate] > least and not np.any(cosines[candidate, kept] > 0.3):
            kept.append(candidate)
    return tuple(lines[kept] for lines in terms), gains[kept]


def _traded(
    problem: CPProblem, point: Factors, terms: Factors, gains: Array, glaring: float
) -> Factors | None:
    """`point` with terms in place of components that can be spared, or None if none can."""
    count = 0
    # One at a time: of two components that double each other, only one can go.
    for gain in gains[: point[0].shape[1]]:
        costs, opposition = drop_costs(problem.data, point)[0], oppositions(point)
        if costs.min() < gain and opposition.max() < DIVERGING:
            spare = costs.argmin()
        elif opposition.max() >= DIVERGING or (gain > glaring and count == 0):
            # Components that cancel are dear to part, yet fewer would do their work.
            spare = opposition.argmax()
        else:
            break
        point, count = tuple(np.delete(factor, spare, axis=1) for factor in point), count + 1
    pairs = zip(point, terms, strict=True)
    return tuple(np.concat([f, new[None, :count]], axis=1) for f, new in pairs) if count else None


def oppositions(point: Factors) -> Array:
    """For each component, its most negative congruence with another, negated."""
    return -product([gram(unit_lines(factor[0])) for factor in point]).real.min(axis=1)
