"""How a CP fit of coordinate data finds its starts: one from the spectra, then random ones."""

import numpy as np

from tensorcore_backends import HOST

from ..algebra.arrays import Factors
from ..algebra.operands import on_host
from ..data.form import DataForm
from ..data.incomplete import Incomplete
from ..data.sparse import Sparse
from ..solvers import ALS
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import View
from ..solvers.outcome import Ending
from .coordinate_job import narrow
from .coordinate_starts import spectral_start, widened_start
from .cp_guess import Guess
from .cp_holes import is_beyond_doubt
from .cp_plans import from_guesses
from .cp_repair import missed_terms
from .cp_search import CPSearch
from .rounds import is_scarce

MOST_WIDENINGS = 8
WORTHWHILE = 2e-3
"""The share of the objective that a widening must gain, or else it counts as a failure."""
SCARCE_FAILURES = 3
"""How many of those end the widening of scarce data. For other data one does."""
ROOM = 2**23
"""How many numbers the members that run at once may take, each for its factors and equations."""


class CoordinateSearch(CPSearch):
    def sweep_flops(self, data: DataForm) -> float:
        if not isinstance(data, Sparse | Incomplete):
            return super().sweep_flops(data)
        order, rank, rows = len(data.shape), self.rank, sum(data.shape)
        flops: float = 2 * data.entries.count * order**2 * (rank + 2) + rows * rank * (
            4 * rank + 200
        )
        if isinstance(data, Incomplete):
            flops += 2 * data.entries.count * order * (rank + 4) ** 2 + rows * (2e4 + 40 * rank**2)
        return float(flops + 8 * order * rank**3)

    def together(self, data: DataForm) -> int:
        if not isinstance(data, Sparse | Incomplete):
            return super().together(data)
        lines = self.rank**2 if isinstance(data, Incomplete) else self.rank
        return max(ROOM // (lines * sum(data.shape) + data.entries.count), 1)


def plan(search: CPSearch, problem: CPProblem) -> list[Ending]:
    options, search.data = search.options, narrow(search.job, dict(enumerate(search.modes)))
    problem, search.parameters = (
        problem._replace(data=search.data),
        search.rank * sum(search.data.shape),
    )
    # OpenBLAS's idle workers would spin on the cores that the kernels need.
    with HOST.fitting(aside=True):
        if options.init == "random" and (search.chosen or options.tol == 0):
            return search.finish_from_scratch([])
        guesses = _guesses(search, problem.is_free) if options.init == "auto" else []
        return from_guesses(search, problem, guesses)


def _guesses(search: CPSearch, counted: bool) -> list[Guess]:
    """Unless `counted`, the caller's problem is not the unconstrained one."""
    job, free = search.job, search.nearby(CPProblem.free(search.data))
    start = spectral_start(search, free)
    if search.options.tol == 0 or search.options.starts is not None:
        return [Guess(start)]
    best, scarce = _refined(search, free, start, counted), is_scarce(search.data, search.parameters)
    failures = 0
    for _ in range(MOST_WIDENINGS):
        if best.clear_cut or best.ending.objective <= job.resolution or not job.can_search:
            break
        # A free fit of scarce data may have run away, unlike the start that it came from.
        start = widened_start(search, free, (start if scarce else best.ending).point)
        found = _refined(search, free, start, counted)
        failures += found.ending.objective > (1 - WORTHWHILE) * best.ending.objective
        best = min(found, best, key=lambda one: one.ending.objective)
        if failures >= (SCARCE_FAILURES if scarce else 1):
            break
    return [best]


def _refined(search: CPSearch, free: CPProblem, start: Ending, counted: bool) -> Guess:
    job, solver = search.job, search.chosen or ALS()
    run, limit = (solver.name, solver, free, [start]), 2 * solver.patience
    [ending] = job.search(*run, View(), limit=limit) if counted else job.prepare(*run, limit)

    def structure(point: Factors) -> float:
        return float(np.max(missed_terms(search, free, on_host(point), 0.0)[1], initial=0.0))

    clear_cut = ending.converged and is_beyond_doubt(search, free.data, ending, structure)
    return Guess(ending._replace(converged=False), clear_cut)
