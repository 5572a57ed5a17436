"""How a CP fit of coordinate data finds its starts: one from the spectra, then random ones."""

from math import prod

import numpy as np

from ..algebra.operands import on_host
from ..data.form import DataForm
from ..data.incomplete import Incomplete
from ..data.sparse import Sparse
from ..solvers import ALS
from ..solvers.assurance import is_clear_cut, weakest_components
from ..solvers.compression import SMALL, attainable
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import View
from ..solvers.outcome import Ending
from ..solvers.spectral import sketched
from ..solvers.starts import balance
from .cp_guess import Guess, guess
from .cp_plans import from_guesses
from .cp_repair import _missed_terms
from .cp_search import CPSearch
from .rounds import is_scarce, tempered

ROOM = 2**23
"""How many numbers the members that run at once may take, each for its factors and equations."""


class CoordinateSearch(CPSearch):
    def sweep_flops(self, data: DataForm) -> float:
        if not isinstance(data, Sparse | Incomplete):
            return super().sweep_flops(data)
        order, rank, rows = len(data.shape), self.rank, sum(data.shape)
        flops = 2 * data.entries.count * order**2 * (rank + 2) + rows * rank * (4 * rank + 200)
        if isinstance(data, Incomplete):
            flops += 2 * data.entries.count * order * (rank + 4) ** 2 + rows * (2e4 + 40 * rank**2)
        return float(flops + 8 * order * rank**3)

    def together(self, data: DataForm) -> int:
        if not isinstance(data, Sparse | Incomplete):
            return super().together(data)
        lines = self.rank**2 if isinstance(data, Incomplete) else self.rank
        return max(ROOM // (lines * sum(data.shape) + data.entries.count), 1)


def plan(search: CPSearch, problem: CPProblem) -> list[Ending]:
    options = search.options
    if options.init == "random" and (search.chosen or options.tol == 0):
        return search.finish_from_scratch([])
    start = _spectral(search) if options.init == "auto" else None
    if start is None:
        return from_guesses(search, problem, [])
    if options.tol == 0 or options.starts is not None:
        return from_guesses(search, problem, [Guess(start)])
    return from_guesses(search, problem, [_refined(search, start, problem.is_free)])


def _spectral(search: CPSearch) -> Ending | None:
    job, data = search.job, search.data
    sampled = isinstance(data, Incomplete)
    ranks = attainable(data.shape, [search.rank + (0 if sampled else 2)] * len(data.shape))
    if prod(ranks) > SMALL:
        return None
    with job.monitor.stage(f"spectral compression to {'×'.join(map(str, ranks))}", data.template):
        small = sketched(data, ranks, job.rng)
    found = guess(search, small, counted=False)
    if found is None:
        return None
    start = Ending(found.ending.start, found.ending.point)
    if not sampled:
        return start
    rescaled = zip(start.point, on_host(data.row_scales), strict=True)
    start = start._replace(point=balance(tuple(lines / scale for lines, scale in rescaled)))
    if is_scarce(data, search.parameters):
        [start] = tempered(job.prepare, search.nearby(CPProblem.free(data)), [start])
    return start


def _refined(search: CPSearch, start: Ending, counted: bool) -> Guess:
    job, solver, free = (
        search.job,
        search.chosen or ALS(),
        search.nearby(CPProblem.free(search.data)),
    )
    run, limit = (solver.name, solver, free, [start]), 3 * solver.patience
    [ending] = job.search(*run, View(), limit=limit) if counted else job.prepare(*run, limit)
    clear_cut = ending.converged and _is_clear_cut(search, free, ending)
    return Guess(ending._replace(converged=False), clear_cut)


def _is_clear_cut(search: CPSearch, free: CPProblem, ending: Ending) -> bool:
    weakest, loss = weakest_components(free.data, ending.point)[0], abs(ending.objective)
    if is_scarce(free.data, search.parameters // 3):
        return bool(is_clear_cut(weakest, 20 * loss))
    if is_clear_cut(weakest, loss):
        return True
    gains = _missed_terms(search, free, on_host(ending.point), 0.0)[1]
    return bool(is_clear_cut(weakest, np.max(gains, initial=0.0)))
