"""A quick, usually optimal, unconstrained CP model of complete data, from a small core."""

from collections.abc import Callable
from math import inf, prod
from typing import NamedTuple

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, epsilon, gram, term_sizes, tiny
from ..algebra.operands import on_host
from ..algebra.subspace import widened
from ..data.compressed import Compressed
from ..data.dense import Dense
from ..data.form import DataForm
from ..solvers import GaussNewton
from ..solvers.algebraic import algebraic_start
from ..solvers.algebraic.pencil import groupings, pencil_factors
from ..solvers.assurance import is_clear_cut, noise_ceiling, weakest_components
from ..solvers.compression import UNSETTLED, attainable
from ..solvers.cp_problem import CPProblem
from ..solvers.driver import View
from ..solvers.outcome import Ending
from ..solvers.starts import balance
from ..solvers.truncation import truncate_to_ranks
from .cp_search import CPSearch

PENCILS = 6
"""How many pencils are tried for the best one; each costs a small eigendecomposition."""

Estimated = tuple[Factors | None, float]
"""A point on the core, if one was found, and its loss."""
Estimate = Callable[[CPSearch, Compressed], Estimated]


class Guess(NamedTuple):
    ending: Ending
    """With factors of full length."""
    clear_cut: bool = False
    slack: float = 0.0
    """How much a sweep over the data may gain on it, and yet leave nothing for a second."""


def guess_for(search: CPSearch, data: DataForm) -> Guess | None:
    """A guess for complete data that only resemble the caller's."""
    small = search.compressed(data, search.rank + 2) if search.options.init == "auto" else None
    return None if small is None else guess(search, small, counted=False)


def guess(search: CPSearch, small: Compressed, counted: bool) -> Guess | None:
    """An algebraic estimate, refined on the core. None where there is no such estimate.

    Unless `counted`, `small` stands for something other than the caller's problem.
    """
    if search.options.init != "auto":
        return None
    first = _refined(search, small, counted, _estimate)
    in_doubt = first is None or not first.clear_cut
    if in_doubt and search.options.starts is None and _has_a_gap(small.core, search.rank):
        # The data have this rank, so it was the single pencil that fell short.
        second = _refined(search, small, counted, _by_any_route)
        if second and (first is None or second.ending.objective < first.ending.objective):
            return second
    return first


def _has_a_gap(core: Dense, rank: int) -> bool:
    """Whether, in two modes, `rank` directions stand far above the next."""
    longer = [mode for mode, size in enumerate(core.shape) if size > rank]
    spectra = [np.linalg.eigvalsh(gram(core.tensor.unfolding(mode)[0])) for mode in longer]
    return sum(values[-rank] > 2 * abs(values[-rank - 1]) for values in spectra) >= 2


def _refined(
    search: CPSearch, small: Compressed, counted: bool, estimate: Estimate
) -> Guess | None:
    job, core = search.job, small.core
    with job.monitor.stage("algebraic start", core.template):
        point, loss = estimate(search, small)
    if point is None:
        return None
    [start] = job.new_starts(point)
    if _is_perfect(search, small, point, loss):
        objective = loss + small.discarded
        return Guess(start._replace(point=small.expand_all(point), objective=objective), True)
    solver = search.chosen or search.newton_if_cheap(GaussNewton(1e-3), core)
    name, problem = f"{solver.name} on the core", CPProblem.free(core)
    view = View(small.discarded, small.expand_all)
    if counted:
        limit = 1.5 * solver.patience
        [ending] = job.search(name, solver, problem, [start], view, limit=limit, finest=0)
    else:
        [ending] = job.prepare(name, solver, problem, [start], 0.6 * solver.patience, view)
    if not is_tame(small, ending.point):
        return Guess(ending) if counted else None
    leftover = abs(ending.objective - small.discarded) + noise_ceiling(small.discarded, small.shape)
    weakest = weakest_components(core, small.project_all(ending.point))[0]
    slack = UNSETTLED * ending.objective * weakest / max(leftover, tiny(core.template))
    return Guess(ending, ending.settled and is_clear_cut(weakest, leftover), float(slack))


def is_tame(small: Compressed, point: Factors) -> bool:
    """Whether no components are far larger than the tensor, cancelling each other."""
    return bool(term_sizes(point)[0] < 100 * small.norm_squared)


def _is_perfect(search: CPSearch, small: Compressed, point: Factors, loss: float) -> bool:
    """Whether nothing in the core is left to explain but the data's rounding errors."""
    rounding = (100 * epsilon(search.data.template)) ** 2 * small.norm_squared
    return loss <= rounding and is_tame(small, point)


def _estimate(search: CPSearch, small: Compressed) -> Estimated:
    """Data that fewer components explain exactly get only those, and the rest vanish."""
    rank, eps = search.rank, epsilon(search.data.template)
    if small.discarded <= 1e3 * eps * small.norm_squared:
        fewer = _multilinear_rank(small, eps)
        point, loss = _algebraic(search, small, fewer) if fewer < rank else (None, inf)
        if point is not None and loss <= 1e-4 * search.job.resolution:
            return padded(point, rank), loss
    return _algebraic(search, small, rank)


def padded(point: Factors, rank: int) -> Factors:
    return tuple(widened(factor.mT, rank).mT for factor in point)


def _multilinear_rank(small: Compressed, eps: float) -> int:
    """The largest among the modes."""
    tensor = small.core.tensor
    unfoldings = (tensor.unfolding(mode)[0] for mode in tensor.axes)
    return max(int(np.linalg.matrix_rank(matrix, rtol=16 * eps)) for matrix in unfoldings)


def _algebraic(search: CPSearch, small: Compressed, rank: int) -> Estimated:
    core, rng = small.core, search.job.rng
    values = core.tensor.arranged()[0]
    if sum(size > 1 for size in core.shape) <= 2:
        points = _singular_terms(values, rank)
    elif usable := groupings(core.shape, rank):
        count = PENCILS if prod(core.shape) * rank < 1e6 else 1
        points = pencil_factors(values[None], rank, usable[0], count, rng)
    else:
        return _by_any_route(search, small, rank)
    return _best(core, points)


def _by_any_route(search: CPSearch, small: Compressed, rank: int = 0) -> Estimated:
    """Slower than a pencil, but more accurate, and not limited to low ranks."""
    values = small.core.tensor.arranged()[0]
    found = algebraic_start(values, None, rank or search.rank, search.job.rng)
    return _best(small.core, tuple(factor[None] for factor in found)) if found else (None, inf)


def _best(core: Dense, points: Factors) -> Estimated:
    losses = np.fmin(core.cp_loss(points), inf)
    best = int(losses.argmin())
    if losses[best] == inf:
        return None, inf
    return balance(tuple(factor[best : best + 1] for factor in points)), float(losses[best])


def singular_terms(search: CPSearch, data: Dense) -> Ending:
    """For a matrix, whatever its modes of size one, the best model is its truncated SVD."""
    ranks = attainable(data.shape, [search.rank] * len(data.shape))
    with search.job.monitor.stage("truncated SVD", data.template):
        core, bases = on_host(truncate_to_ranks(data.tensor, ranks, "auto", search.job.rng))
    small = Compressed(Dense.of(core), tuple(bases), data.norm_squared)
    point = _singular_terms(core.arranged()[0], _multilinear_rank(small, epsilon(data.template)))
    return search.job.new_starts(balance(padded(small.expand_all(point), search.rank)))[0]


def _singular_terms(values: Array, rank: int) -> Factors:
    rows, columns = np.argsort(values.shape, kind="stable")[-2:]
    matrix = np.moveaxis(values, rows, 0).reshape(values.shape[rows], -1)
    left, strengths, right = np.linalg.svd(matrix, full_matrices=False)
    lines = {rows: (left * strengths).T, columns: right}
    ones = np.ones((len(strengths), 1), values.dtype)
    return padded(tuple(lines.get(m, ones)[None, :rank] for m in range(values.ndim)), rank)
