"""The canonical polyadic decomposition."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorcore_backends import Backend, Precision

from ..algebra.arrays import Factors, product, squared_norms, term_sizes
from ..algebra.operands import on_host
from ..constraints import Constraint
from ..constraints.binding import parse
from ..data.dense import Dense
from ..data.excerpts import check_explicit
from ..data.form import Uneven
from ..data.intake import explicit_if_it_fits, read_any_source
from ..data.source import Source
from ..data.streamed import Streamed
from ..data.structured import Structured
from ..data.weighted import Weighted
from ..models import CP
from ..solvers import ALS, Algebraic, GaussNewton, Stochastic
from ..solvers.algebraic import decompose
from ..solvers.cp_problem import CPProblem
from ..solvers.outcome import Ending
from ..solvers.starts import balance
from . import cp_sampling
from .cp_holes import host_arrays
from .cp_result import build_cps, point_of
from .cp_search import CPSearch
from .cp_setup import Method, check_method, check_rank, default_tolerances, prepare_and_pose
from .degeneracy import warn_if_degenerate, warn_if_runaway
from .forms import PLANS
from .job import Job
from .loss_fit import fit_under
from .loss_setup import check_loss
from .options import Callback, Options, Seed, Starts, check_init, check_options, computing


def cpd(
    data: Any,
    rank: int,
    *,
    constraints: Any = None,
    entry_weights: Any = None,
    loss: Any = "squared",
    method: str | Method = "auto",
    starts: Starts = "auto",
    init: str | CP = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: Seed = 0,
    backend: str | None = None,
    device: Any = None,
    dtype: Any = None,
    precision: Precision = "highest",
    progress: bool | None = None,
    callback: Callback | None = None,
    memory_limit: int | str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> CP:
    """Fit a sum of `rank` rank-one terms to `data`, by default by least squares.

    Args:
        data: An array of any supported library, in memory or on disk, a sparse or incomplete
            tensor, or a model; with 2 or more modes. NaN and masked entries are missing.
        rank: The number of components.
        constraints: One for all modes, or `{mode: constraint or list}`; see `tc.constraints`.
        entry_weights: Booleans or non-negative reals w that broadcast to the data. The loss is
            Σw|x − m|².
        loss: "squared", "huber", "absolute", "poisson", "gamma" (the model is the mean),
            "bernoulli" (it is the log-odds), or an object with entrywise `value(x, m)` and
            `gradient(x, m)`; see `tc.losses`.
        method: "auto", "als", "gauss-newton", "lbfgs", "stochastic", "algebraic", or an object from
            `tc.solvers`. "auto" chooses a plan, which `report.stages` shows.
        starts: How many starts to run. "auto" runs more only while the best fit is in doubt.
        init: "auto", "random", or a `CP` model to continue from.
        tol: Stop when an iteration lowers the objective by less than this share. The default is
            1e-8 (1e-6 in single precision), eased as a slow fit drags on. With 0,
            exactly `max_iter` iterations run.
        max_iter: A limit on `report.iterations`.
        seed: For the random draws, which are the same on every backend.
        backend: "numpy", "torch", "jax" or "cupy"; by default that of the data.
        device: "cpu", "cuda" or "cuda:1"; by default that of the data.
        dtype: The precision to compute in; by default that of the data.
        precision: "fast" allows TF32 products on a GPU.
        progress: Whether to show a bar. By default one appears after a second, if anyone watches.
        callback: Called after each iteration with `iteration`, `objective` and `model()`. Return
            True to stop.
        memory_limit: Bytes, or a text such as "2GB". Data on disk, or too large for the device,
            are streamed in blocks that stay within it.
        checkpoint: A file in which progress is kept; the same call resumes from it.

    Returns:
        The best model found, in the library and on the device of `data`.
    """
    rank = check_rank(rank)
    options = check_options(
        (CP,), starts, init, tol, max_iter, seed, precision, progress, callback, checkpoint
    )
    source = read_any_source(data, entry_weights, dtype, memory_limit)
    per_mode = parse(constraints, len(source.shape), source.labels)
    loss = check_loss(loss)
    solver = check_method(method, loss, any(per_mode), init)
    if loss is not None or isinstance(solver, Stochastic):
        source = explicit_if_it_fits(source)
    if isinstance(init, CP):
        check_init(source, init, init.rank, rank)
    with computing(source, backend, device, precision) as place:
        if loss is None:
            model = _least_squares(source, place, per_mode, rank, solver, options)
        else:
            model = fit_under(loss, source, place, per_mode, rank, solver, options)
    warn_if_degenerate(model)
    return model


def _least_squares(
    source: Source,
    place: tuple[Backend, str],
    per_mode: Sequence[Sequence[Constraint]],
    rank: int,
    solver: Method | None,
    options: Options,
) -> CP:
    prepared, problem, modes = prepare_and_pose(source, place, per_mode, rank)
    if isinstance(solver, Stochastic):
        check_explicit(prepared.form, "method='stochastic'")
    build = partial(build_cps, source, modes, prepared.unit)
    job = Job("cpd", prepared, problem, options, build, default_tolerances(source.dtype))
    iterative = None if isinstance(solver, Algebraic | Stochastic) else solver
    search = PLANS[type(prepared.form)].search(job, rank, modes, iterative)
    model = job.conclude(partial(_solve, search, problem, solver, prepared.unit))
    if isinstance(prepared.form, Uneven):
        warn_if_runaway(job.data, point_of(model, modes, prepared.unit))
    return model


def _solve(
    search: CPSearch, problem: CPProblem, solver: Method | None, unit: float
) -> list[Ending]:
    job, data, init = search.job, search.data, search.options.init
    given = point_of(init, search.modes, unit) if isinstance(init, CP) else None
    if isinstance(solver, Stochastic) and data.norm_squared > 0:
        return cp_sampling.plan(solver, search, problem, given)
    if given is not None:
        return _continue(search, problem, given)
    if data.norm_squared == 0:
        zeros = tuple(np.zeros((1, search.rank, rows)) for rows in data.shape)
        return search.finish(job.new_starts(zeros), ALS())
    if isinstance(solver, Algebraic):
        return _algebraic(search, solver)
    return PLANS[type(data)].cp(search, problem)


def _continue(search: CPSearch, problem: CPProblem, point: Factors) -> list[Ending]:
    job, data = search.job, search.data
    plain = problem.is_free and isinstance(data, Dense)
    solver = search.chosen or (search.newton_if_cheap(GaussNewton(1e-3)) if plain else ALS())
    starts = job.new_starts(point)
    if term_sizes(point)[0] > 100 * data.norm_squared:  # the fast loss would cancel to noise
        job.problem = job.problem._replace(exact=True)
    if not isinstance(solver, ALS):
        # Gradients vanish with a component's size, whereas a sweep finds each size at once.
        shares = product([squared_norms(factor) for factor in point]) / (data.norm_squared or 1)
        if not 1e-8 < shares.min() <= shares.max() < 1e4:
            starts = job.prepare("als for the components' sizes", ALS(), problem, starts, limit=1)
        starts = [Ending(start.start, balance(start.point)) for start in starts]
    return search.finish_from_scratch(starts, solver)


def _algebraic(search: CPSearch, settings: Algebraic) -> list[Ending]:
    job, data = search.job, search.data
    expand: Any = tuple
    compressible = isinstance(data, Dense | Structured | Streamed)
    if compressible and (small := search.compressed(data, search.rank + 2)):
        data, expand = small.core, small.expand_all
    if isinstance(data, Dense):
        values, observed = on_host(data.tensor).arranged()[0], None
    elif isinstance(data, Weighted):
        values, observed = host_arrays(data)
    else:
        raise ValueError(
            "method='algebraic' needs an array in memory, or complete data that compress to a "
            "small core; use method='auto'"
        )
    with job.monitor.stage("algebraic", values):
        factors, description = decompose(values, observed, search.rank, settings, job.rng)
    job.monitor.rename_stage(description)
    point = expand(balance(tuple(factor[None] for factor in factors)))
    return [start._replace(converged=True) for start in job.new_starts(point)]
