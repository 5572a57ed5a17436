"""A least-squares fit within another fit, to find starts for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..algebra.arrays import Factors
from ..algebra.operands import on_host
from ..constraints.binding import BoundMode
from ..data.source import Prepared
from ..solvers.cp_problem import CPProblem
from ..solvers.outcome import Ending
from .cp_search import CPSearch
from .forms import PLANS
from .job import Job

ENOUGH = 1e-5, 1e-4
"""The tolerance of such a fit, and what it eases to."""


def _points(endings: Sequence[Ending]) -> list[Any]:
    return [on_host(ending.point) for ending in endings]


def least_squares_points(
    search: CPSearch,
    purpose: str,
    problem: CPProblem,
    modes: Sequence[BoundMode],
    plan: Callable[[CPSearch, CPProblem], list[Ending]] | None = None,
    starts: int | None = None,
) -> list[Factors]:
    """The distinct optima that `plan`, by default that of the data, finds; the best first."""
    outer, plans = search.job, PLANS[type(problem.data)]
    options = outer.options._replace(
        starts=starts, tol=None, max_iter=None, callback=None, checkpoint=None
    )

    def fit() -> tuple[Factors, ...]:
        job = Job(purpose, Prepared(problem.data), problem, options, _points, ENOUGH)
        try:
            found = (plan or plans.cp)(plans.search(job, search.rank, modes, None), problem)
        finally:
            job.monitor.close()
        stages = job.monitor.stages
        outer.monitor.stages += [replace(each, name=f"{purpose}: {each.name}") for each in stages]
        return tuple(job.build(job.shortlist(found)))

    return list(outer.remembered(purpose, fit))
