"""How a CP fit finds its starts and finishes, by the kind of data and constraints.

Every plan first tries one well-informed start. Only if its fit is not clear-cut do random starts
follow, on a stand-in for the data where there is a cheap one. All plans end on the data.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from tensorcore_backends import HOST, Array, backend_of, transfer

from ..algebra.arrays import Factors
from ..algebra.operands import on_host, placed_like
from ..algebra.stored import Stored
from ..data.dense import Dense
from ..data.residual import Halves
from ..data.weighted import Weighted
from ..solvers import ALS, GaussNewton
from ..solvers.algebraic import algebraic_start
from ..solvers.alignment import align
from ..solvers.assurance import is_clear_cut, weakest_component
from ..solvers.compression import SMALL, attainable, compress
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import View
from ..solvers.outcome import Ending
from ..solvers.starts import balance
from .cp_guess import Guess, guess, singular_terms
from .cp_search import CPSearch

NEARLY_FEASIBLE = 0.97
"""The cosine to its projection from which a free fit is taken to show the constrained optimum."""
FEWEST_STARTS = 3
"""Run where the first start is in doubt, even beyond the budget."""


def plan(search: CPSearch, problem: CPProblem) -> list[Ending]:
    data, options = search.data, search.options
    if options.init == "random" and (search.chosen or options.starts == 1):
        return search.finish_from_scratch([])
    if not problem.is_free:
        return _constrained(search, problem)
    if isinstance(data, Weighted):
        return _weighted(search, data, problem)
    if sum(size > 1 for size in data.shape) <= 2 and options.init == "auto":
        return search.finish_from_scratch([singular_terms(search, data)])
    return _complete(search, data)


def _first_guess(search: CPSearch, data: Dense) -> Guess | None:
    small = search.compressed(data, search.rank + 2) if search.options.init == "auto" else None
    return None if small is None else guess(search, small, counted=False)


def _suffices(search: CPSearch, clear_cut: bool) -> bool:
    return search.options.starts == 1 or (clear_cut and search.options.starts is None)


def _complete(search: CPSearch, data: Dense) -> list[Ending]:
    small = search.compressed(data, search.rank + 2)
    if small is None:
        return _on_the_data(search, CPProblem.free(data), [])
    first = guess(search, small) if search.options.init == "auto" else None
    clear_cut = first is not None and first.clear_cut
    if first is not None and _suffices(search, clear_cut):
        if clear_cut and not search.chosen:
            return search.job.confirm(ALS(), first.ending)
        return search.finish([first.ending], search.newton_if_cheap(1e-3))
    if not clear_cut:
        # What the weakest components will fit may lie outside the first compression.
        roomy = max(data.shape) if prod(data.shape) <= SMALL // 4 else 2 * search.rank + 4
        small = search.compressed(data, roomy) or small
    guesses = [first.ending._replace(point=small.project_all(first.ending.point))] if first else []
    view = View(small.discarded, small.expand_all)
    wanted = search.affordable_starts(small.core)
    endings = search.explore(CPProblem.free(small.core), view, guesses, wanted)
    return search.finish(search.job.shortlist(endings), search.newton_if_cheap(1e-5))


def _on_the_data(
    search: CPSearch, problem: CPProblem, guesses: Sequence[Ending], fewest: int = 1
) -> list[Ending]:
    wanted = search.options.starts or max(search.affordable_starts(search.data), fewest)
    if wanted == 1:
        return search.finish_from_scratch(guesses[:1])
    endings = search.explore(search.nearby(problem), View(), guesses[:wanted], wanted)
    return search.finish(search.job.shortlist(endings))


def _weighted(search: CPSearch, data: Weighted, problem: CPProblem) -> list[Ending]:
    guesses, clear_cut = _weighted_guesses(search, data, counted=True)
    if guesses and _suffices(search, clear_cut):
        return (
            guesses[:1]
            if guesses[0].converged and search.options.tol != 0
            else search.finish(guesses[:1])
        )
    return _on_the_data(search, problem, guesses, FEWEST_STARTS)


def _weighted_guesses(search: CPSearch, data: Weighted, counted: bool) -> tuple[list[Ending], bool]:
    """Unconstrained starts, and whether the first is a clear-cut optimum."""
    if search.options.init != "auto":
        return [], False
    job, free = search.job, CPProblem.free(data)
    first = _first_guess(search, Dense.of(data.weighted))
    if first is None:
        return _from_fibres(search, data), False
    # With the holes as zeros, each row of a factor comes out short by its share of the weight.
    scales = on_host(data.row_scales)
    start = first.ending._replace(
        point=balance(tuple(f / s**2 for f, s in zip(first.ending.point, scales, strict=True))),
        objective=np.inf,
    )
    if not _is_scattered(data):
        return [*_from_fibres(search, data), start], False
    if not first.clear_cut:
        start = _by_imputation(search, data, start)
    solver = search.chosen or GaussNewton(1e-4, weighted_iterations=0)
    [ending] = job.search(
        solver.name, solver, free, [start], View(visible=counted),
        limit=2 * solver.patience, rough=not counted, counted=counted,
    )  # fmt: skip
    return [ending], ending.converged and _is_clear_cut(search, data, ending)


def _is_scattered(data: Weighted) -> bool:
    """Whether the weights may be like those of entries missing at random."""
    even = all(scale.min() > 0.6 * scale.max() for scale in on_host(data.row_scales))
    return even and tuple(data.weights.shape) == data.tensor.lengths


def _by_imputation(search: CPSearch, data: Weighted, start: Ending) -> Ending:
    """Zeros in the holes drown weak components, which show once a rough model fills them."""
    [rough] = search.job.search(
        "als for a rough model", ALS(), CPProblem.free(data), [start], View(visible=False),
        limit=4, counted=False,
    )  # fmt: skip
    second = _first_guess(search, _derived(data, rough.point, with_model=True))
    return start._replace(point=(second.ending if second else rough).point)


def _is_clear_cut(search: CPSearch, data: Weighted, ending: Ending) -> bool:
    weakest = weakest_component(data, ending.point)
    if is_clear_cut(weakest, abs(ending.objective)):
        return True
    residual = _derived(data, ending.point, with_model=False)
    ranks = attainable(data.shape, [2] * len(data.shape))
    structure = compress(residual, ranks, search.job.rng).core.norm_squared
    return is_clear_cut(weakest, structure * data.mean_weight)


def _derived(data: Weighted, point: Factors, with_model: bool) -> Dense:
    """The weighted residual, scaled to be unbiased, and added to the model if so asked."""
    compute = backend_of(data.template).compile(_residual)
    return Dense.of(compute(data, placed_like(point, data.template), with_model))


def _residual(data: Weighted, point: Factors, with_model: bool) -> Stored:
    model = Halves.of_cp(point, data.tensor).expand(data.tensor)
    residual = (data.weighted.values - data.weigh(model).values[0, ...]) / data.mean_weight
    return Stored(residual + model.values[0, ...] if with_model else residual, model.axes)


def _from_fibres(search: CPSearch, data: Weighted) -> list[Ending]:
    """The algebraic completion, where whole fibres are missing and it is cheap."""
    if tuple(data.weights.shape) == data.tensor.lengths or prod(data.shape) > 64 * SMALL:
        return []
    with search.job.monitor.stage("algebraic start from fibres", np.empty(0)):
        found = algebraic_start(*on_the_host(data), search.rank, search.job.rng)
    return search.job.new_starts(balance(tuple(f[None] for f in found))) if found else []


def on_the_host(data: Weighted) -> tuple[Array, Array]:
    """The values, and where they are observed, as NumPy arrays in mode order."""
    observed = Stored(transfer(data.weights, HOST, "cpu") > 0, data.tensor.axes)
    return on_host(data.tensor).arranged()[0], observed.arranged()[0]


def _constrained(search: CPSearch, problem: CPProblem) -> list[Ending]:
    data = search.data
    if isinstance(data, Weighted):
        free_fits, clear_cut = _weighted_guesses(search, data, counted=False)
    else:
        first = _first_guess(search, data)
        free_fits, clear_cut = ([first.ending], first.clear_cut) if first else ([], False)
    guesses = []
    for fit in free_fits:
        point, nearness = align(fit.point, search.modes)
        guesses.append(Ending(fit.start, point))
        clear_cut = clear_cut and nearness > NEARLY_FEASIBLE
    if guesses and _suffices(search, clear_cut) and (clear_cut or isinstance(data, Weighted)):
        return search.finish(guesses[:1])
    small = None
    if isinstance(data, Dense) and prod(data.shape) > SMALL // 4:
        small = search.compressed(data, 2 * search.rank + 4)
    if small is None:
        return _on_the_data(search, problem, guesses, FEWEST_STARTS)
    stand_in = on_host(problem._replace(data=small, exact=False))
    wanted = max(search.affordable_starts(small), FEWEST_STARTS)
    endings = search.explore(stand_in, View(visible=False), guesses, wanted)
    return search.finish(search.job.shortlist(endings))
