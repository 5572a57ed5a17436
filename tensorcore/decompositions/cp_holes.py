"""Unconstrained starts for a CP model of data with missing entries or weights."""

from collections.abc import Callable
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np

from tensorcore_backends import HOST, Array, transfer

from ..algebra.arrays import Factors
from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..data.streamed import StreamedWeighted
from ..data.uneven import Filling
from ..data.weighted import Weighted
from ..solvers import ALS, GaussNewton
from ..solvers.algebraic import algebraic_start
from ..solvers.assurance import complete_drop_costs, is_clear_cut, weakest_components
from ..solvers.compression import SMALL
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import View
from ..solvers.outcome import Ending
from ..solvers.starts import balance
from .cp_guess import Guess, guess_for
from .cp_search import CPSearch
from .rounds import is_scarce, tempered

Fillable = Weighted | StreamedWeighted


def weighted_guesses(search: CPSearch, data: Fillable, counted: bool) -> list[Guess]:
    """Starts, the most promising first. Unless `counted`, the caller's problem is another."""
    filled = guess_for(search, data.filled(Filling()))
    if filled is None:
        return _from_fibres(search, data)
    # With the holes as zeros, each row of a factor comes out short by its share of the weight.
    rescaled = zip(filled.ending.point, on_host(data.row_scales), strict=True)
    start = Ending(filled.ending.start, balance(tuple(f / s**2 for f, s in rescaled)))
    if is_scarce(data, search.parameters):
        [start] = tempered(search.job.prepare, search.nearby(CPProblem.free(data)), [start])
    if not _is_scattered(data):
        return [*_from_fibres(search, data), Guess(start), *_unweighted(search, data)]
    if not (filled.clear_cut or is_scarce(data, search.parameters)):
        # Zeros in the holes drown weak components, which show once a rough model fills them.
        free = CPProblem.free(data)
        [rough] = search.job.prepare("als for a rough model", ALS(), free, [start], limit=4)
        start = (_by_imputation(search, data, rough) or rough)._replace(start=start.start)
    first = _refined(search, data, start, counted)
    if first.clear_cut or search.options.starts == 1 or not search.job.can_search:
        return [first]
    second = _by_imputation(search, data, first.ending)
    return [first] if second is None else [first, Guess(second)]


def _is_scattered(data: Fillable) -> bool:
    """Whether the weights may be like those of entries missing at random."""
    even = all(scale.min() > 0.6 * scale.max() for scale in on_host(data.row_scales))
    return even and not data.is_fibrewise


def _unweighted(search: CPSearch, data: Fillable) -> list[Guess]:
    """Very uneven weights distort the weighted values more than ignoring them does."""
    found = None if data.is_binary else guess_for(search, data.filled(Filling(weighted=False)))
    return [] if found is None else [Guess(Ending(found.ending.start, found.ending.point))]


def _refined(search: CPSearch, data: Fillable, start: Ending, counted: bool) -> Guess:
    """Under scattered weights, the curvature of complete data is usually close enough."""
    quick = search.newton_if_cheap(GaussNewton(1e-4, weighted_iterations=0))
    job, ending, free = search.job, start, search.nearby(CPProblem.free(data))
    for solver in [search.chosen] if search.chosen else [quick, ALS()]:
        run = solver.name, solver, free, [ending]
        limit = solver.patience * (1 if solver is quick else 3)
        [ending] = (
            job.search(*run, View(), limit=limit, finest=0) if counted else job.prepare(*run, limit)
        )
        if ending.converged:
            return Guess(
                ending, is_beyond_doubt(search, data, ending, partial(_structure, search, data))
            )
    return Guess(ending)


def _by_imputation(search: CPSearch, data: Fillable, model: Ending) -> Ending | None:
    found = guess_for(search, data.filled(Filling(model=model.point, plus_model=True)))
    return None if found is None else Ending(found.ending.start, found.ending.point)


def is_beyond_doubt(
    search: CPSearch, data: Any, ending: Ending, structure: Callable[[Factors], float]
) -> bool:
    """`structure` is about what one more component would explain, and dear to find."""
    loss, scarce = abs(ending.objective), is_scarce(data, search.parameters // 3)
    if isinstance(data, Fillable) and not scarce and _is_scattered(data):
        # Such weights act much like ones of rank one, under which no pass is needed.
        scaled = tuple(f * s for f, s in zip(ending.point, on_host(data.row_scales), strict=True))
        if is_clear_cut(complete_drop_costs(scaled).min(), 2 * loss):
            return True
    weakest = weakest_components(data, ending.point)[0]
    if scarce:  # a missed component then leaves no structure, and less of a loss
        return bool(is_clear_cut(weakest, 20 * loss))
    return bool(is_clear_cut(weakest, loss) or is_clear_cut(weakest, structure(ending.point)))


def _structure(search: CPSearch, data: Fillable, point: Factors) -> float:
    residual = search.compressed(data.filled(Filling(model=point)), 2)
    return inf if residual is None else float(residual.core.norm_squared) * data.mean_weight


def _from_fibres(search: CPSearch, data: Fillable) -> list[Guess]:
    """The algebraic completion, where whole fibres are missing and it is cheap."""
    cheap = prod(data.shape) <= 64 * SMALL and search.options.init == "auto"
    if not (isinstance(data, Weighted) and data.is_fibrewise and cheap):
        return []
    with search.job.monitor.stage("algebraic start from fibres", np.empty(0)):
        found = algebraic_start(*host_arrays(data), search.rank, search.job.rng)
    starts = search.job.new_starts(balance(tuple(f[None] for f in found))) if found else []
    return [Guess(start) for start in starts]


def host_arrays(data: Weighted) -> tuple[Array, Array]:
    """The values, and where they are observed, as NumPy arrays in mode order."""
    observed = Stored(transfer(data.weights, HOST, "cpu") > 0, data.tensor.axes)
    return on_host(data.tensor).arranged()[0], observed.arranged()[0]
