"""Starts in rounds, until the best optimum is confirmed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..algebra.arrays import Factors
from ..data.form import Measured
from ..data.uneven import Shrinkable
from ..solvers import ALS
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import View
from ..solvers.outcome import Ending, agrees, ranked
from ..solvers.step import Problem, Solver
from .job import Job

FIRST_ROUND = 8
"""How many starts run at first. Each later round is twice all before it."""
CONFIRMATIONS = 3
"""How many starts must agree on the best optimum before the search ends early."""
SCARCE = 25
"""Observations per parameter below which starts are apt to run away into the holes."""
SCARCE_STARTS = 32
"""How many starts such data may take, whatever the budget."""
TEMPERING = ((0.15, 25), (0.03, 10))
"""Shrinkages, each with its sweeps. At 2 to 6 observations per parameter, ones of about this size
let several times more random starts find a planted model."""
FAINT = 1e-4
"""The least size of a nonzero entry after them, relative to its factor's largest."""

Prepare = Callable[[str, Solver, Problem, Sequence[Ending], float], list[Ending]]


def is_scarce(data: Measured, parameters: int) -> bool:
    return isinstance(data, Shrinkable) and data.observations < SCARCE * parameters


def tempered(prepare: Prepare, problem: Any, starts: Sequence[Ending]) -> list[Ending]:
    """`starts` after some sweeps in which growing where nothing is observed has a price."""
    for shrinkage, sweeps in TEMPERING:
        shrunk = problem._replace(data=replace(problem.data, shrinkage=shrinkage), exact=False)
        starts = prepare(f"als with shrinkage {shrinkage}", ALS(), shrunk, starts, sweeps)
    revive = _revived if isinstance(problem, CPProblem) else tuple
    return [Ending(start.start, revive(start.point)) for start in starts]


def _revived(point: Factors) -> Factors:
    """Shrinkage all but erases the rows of an isolated entry, and undoing that would overflow."""
    floors = (FAINT * np.abs(factor).max(axis=(1, 2), keepdims=True) for factor in point)
    pairs = zip(point, floors, strict=True)
    return tuple(np.where(np.abs(f) < floor, np.sign(f) * floor, f) for f, floor in pairs)


class Rounds(NamedTuple):
    """How to search one problem."""

    solver: Solver
    draw: Callable[[int], list[Ending]]
    """So many random starts."""
    parameters: int
    """How many the model has."""
    together: int
    first: int = FIRST_ROUND
    confirmations: int = CONFIRMATIONS

    def explore(
        self, job: Job[Any], problem: Problem, view: View, guesses: Sequence[Ending], wanted: int
    ) -> list[Ending]:
        """Run the guesses, which are in the terms of `problem`, and random starts.

        Unless the caller has fixed their number, or the data are scarce, at most `wanted` run.
        """
        fixed, scarce = job.options.starts, is_scarce(problem.data, self.parameters)
        total = fixed or max(wanted, len(guesses), SCARCE_STARTS if scarce else 1)
        waiting, endings = list(guesses), list[Ending]()
        while len(endings) < total:
            size = min(
                total - len(endings), self.together, fixed or max(self.first, 2 * len(endings))
            )
            starts, waiting = waiting[:size], waiting[size:]
            fresh = self.draw(size - len(starts)) if len(starts) < size else []
            if (
                fresh
                and isinstance(problem.data, Shrinkable)
                and (scarce or len(endings) >= self.first)
            ):
                fresh = tempered(job.prepare, problem, fresh)
            rival = min((ending.objective for ending in endings), default=math.inf)
            name = f"{self.solver.name} from {size} start{'s' * (size > 1)}"
            endings += job.search(name, self.solver, problem, starts + fresh, view, rival=rival)
            if not (fixed or waiting) and (
                is_confirmed(job, endings, self.confirmations) or not job.can_search
            ):
                break
        return endings


def is_confirmed(job: Job[Any], endings: Sequence[Ending], needed: int = CONFIRMATIONS) -> bool:
    """Whether the best ending is perfect, or was reached by so many starts."""
    best = ranked(endings)[0]
    hits = sum(agrees(ending, best, job.resolution) for ending in endings)
    return best.objective <= job.resolution or hits >= needed
