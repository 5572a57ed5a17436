"""How a CP fit finds its starts and finishes, by the kind of data and constraints.

Every plan first tries one well-informed start. Only if its fit is not clear-cut do random starts
follow, on a stand-in for the data where there is a cheap one. All plans end on the data.
"""

from collections.abc import Callable, Sequence
from math import prod

from ..algebra.arrays import Factors
from ..algebra.operands import on_host
from ..data.compressed import Compressed
from ..data.dense import Dense
from ..solvers import ALS, GaussNewton
from ..solvers.alignment import align
from ..solvers.compression import SMALL
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import HIDDEN, View
from ..solvers.outcome import Ending, ranked
from .cp_guess import Guess, guess, singular_terms
from .cp_holes import Fillable, weighted_guesses
from .cp_repair import repair
from .cp_search import CPSearch
from .rounds import is_confirmed

NEARLY_FEASIBLE = 0.97
"""The cosine to its projection from which a free fit is taken to show the constrained optimum."""
FEWEST_STARTS = 3
"""Run where the first start is in doubt, even beyond the budget."""


def plan(search: CPSearch, problem: CPProblem) -> list[Ending]:
    data, options = search.data, search.options
    if options.init == "random" and (search.chosen or options.tol == 0):
        return search.finish_from_scratch([])
    if isinstance(data, Fillable):
        return from_guesses(search, problem, weighted_guesses(search, data, problem.is_free))
    if not problem.is_free:
        return _constrained(search, data, problem)
    matrix = sum(size > 1 for size in data.shape) <= 2
    if matrix and isinstance(data, Dense) and options.init == "auto":
        return search.finish_from_scratch([singular_terms(search, data)])
    return _complete(search, data)


def _complete(search: CPSearch, data: Dense) -> list[Ending]:
    small = search.compressed(data, search.rank + 2)
    if small is None:
        return _on_the_data(search, CPProblem.free(data), [], fewest=1)
    first = guess(search, small, counted=True)
    if first is not None and _suffices(search, first):
        if first.clear_cut and not search.chosen:
            return search.job.confirm(ALS(), first.ending, first.slack)
        return search.finish([first.ending], search.newton_if_cheap(GaussNewton(1e-3)))
    if first is None or not first.clear_cut:
        # What the weakest components will fit may lie outside the first compression.
        roomy = max(data.shape) if prod(data.shape) <= SMALL // 4 else 2 * search.rank + 4
        small = search.compressed(data, roomy) or small
    guesses = [first.ending._replace(point=small.project_all(first.ending.point))] if first else []
    view = View(small.discarded, small.expand_all)
    wanted = search.affordable_starts(small.core)
    endings = _explore(search, CPProblem.free(small.core), view, guesses, wanted, small.project_all)
    return search.polish(endings, search.newton_if_cheap(GaussNewton(1e-5)))


def from_guesses(search: CPSearch, problem: CPProblem, guesses: Sequence[Guess]) -> list[Ending]:
    """For data without a cheap stand-in. The guesses are unconstrained, the best first."""
    if not problem.is_free:
        guesses = [_aligned(search, free) for free in guesses]
    starts = [found.ending for found in guesses]
    if not (guesses and _suffices(search, guesses[0])):
        return _on_the_data(search, problem, starts)
    done = starts[0].converged and search.options.tol != 0 and prod(search.data.shape) > SMALL
    return starts[:1] if done else search.finish(starts[:1])


def _constrained(search: CPSearch, data: Dense, problem: CPProblem) -> list[Ending]:
    small = search.compressed(data, search.rank + 2)
    free = None if small is None else guess(search, small, counted=False)
    first = None if free is None else _aligned(search, free)
    starts = [] if first is None else [first.ending]
    if small is not None and first is not None and first.clear_cut and _suffices(search, first):
        if prod(data.shape) <= 4 * SMALL or search.chosen:
            return search.finish(starts)
        [start] = search.job.search(
            "als through the core", ALS(), _stand_in(small, problem), starts, HIDDEN, finest=0
        )
        return search.job.confirm(ALS(), start) if start.converged else search.finish([start])
    large = prod(data.shape) > SMALL // 4
    small = search.compressed(data, 2 * search.rank + 4) if large else None
    if small is None:
        return _on_the_data(search, problem, starts)
    wanted = max(search.affordable_starts(small), FEWEST_STARTS)
    return search.polish(_explore(search, _stand_in(small, problem), HIDDEN, starts, wanted))


def _suffices(search: CPSearch, first: Guess) -> bool:
    return search.options.starts == 1 or (first.clear_cut and search.options.starts is None)


def _explore(
    search: CPSearch,
    problem: CPProblem,
    view: View,
    guesses: Sequence[Ending],
    wanted: int,
    project: Callable[[Factors], Factors] = tuple,
) -> list[Ending]:
    """Rounds of starts, and then repairs of a best one that is still in doubt."""
    endings = search.explore(problem, view, guesses, wanted)
    if search.options.starts is None and not is_confirmed(search.job, endings):
        endings += repair(search, problem, ranked(endings)[0], view, project)
    return endings


def _aligned(search: CPSearch, free: Guess) -> Guess:
    point, nearness = align(free.ending.point, search.modes)
    return Guess(Ending(free.ending.start, point), free.clear_cut and nearness[0] > NEARLY_FEASIBLE)


def _stand_in(small: Compressed, problem: CPProblem) -> CPProblem:
    """The problem with factors of full length, whose products pass through the core."""
    stand_in: CPProblem = on_host(problem._replace(data=small, exact=False))
    return stand_in


def _on_the_data(
    search: CPSearch, problem: CPProblem, guesses: Sequence[Ending], fewest: int = FEWEST_STARTS
) -> list[Ending]:
    affordable = search.affordable_starts(search.data)
    wanted = search.options.starts or max(affordable, fewest + max(len(guesses) - 1, 0))
    if wanted == 1 and (search.options.starts or search.options.tol == 0):
        return search.finish_from_scratch(guesses[:1])
    return search.polish(_explore(search, search.nearby(problem), View(), guesses[:wanted], wanted))
