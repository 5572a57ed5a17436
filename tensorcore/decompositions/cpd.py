"""The canonical polyadic decomposition."""

from functools import partial
from typing import Any

import numpy as np

from tensorcore_backends import Precision, map_arrays

from ..algebra.arrays import Factors
from ..algebra.operands import on_host
from ..constraints import Nonnegative
from ..constraints.balancing import Balancer
from ..constraints.binding import BoundMode, bind, parse
from ..data.dense import Dense
from ..data.intake import Prepared, Source, prepare, read_source
from ..errors import check_choice, check_integer
from ..models import CP
from ..solvers import ALS, LBFGS, Algebraic, GaussNewton
from ..solvers.algebraic import decompose
from ..solvers.alignment import share_scale
from ..solvers.cp_problem import CPProblem
from ..solvers.outcome import Ending
from ..solvers.starts import balance
from .cp_holes import host_arrays
from .cp_plans import plan
from .cp_result import build_cp, factors_of, warn_if_degenerate, warn_if_runaway
from .cp_search import CPSearch
from .job import Job
from .options import Callback, Seed, Starts, check_init, check_options, computing

Method = ALS | GaussNewton | LBFGS | Algebraic
METHODS: dict[str, Method | None] = {
    "auto": None,
    "als": ALS(),
    "gauss-newton": GaussNewton(),
    "lbfgs": LBFGS(),
    "algebraic": Algebraic(),
}
LARGEST_RANK = 10_000


def cpd(
    data: Any,
    rank: int,
    *,
    constraints: Any = None,
    entry_weights: Any = None,
    loss: str = "squared",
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
) -> CP:
    """Fit a sum of `rank` rank-one terms to `data`, by least squares.

    Args:
        data: An array of any supported library, with 2 or more modes. NaN and masked entries are
            missing.
        rank: The number of components.
        constraints: One for all modes, or `{mode: constraint or list}`; see `tc.constraints`.
        entry_weights: Booleans or non-negative reals w that broadcast to the data. The loss is
            Σw|x − m|².
        loss: "squared".
        method: "auto", "als", "gauss-newton", "lbfgs", "algebraic", or an object from
            `tc.solvers`. "auto" chooses a plan, which `report.stages` shows.
        starts: How many starts to run. "auto" runs more only while the best fit is in doubt.
        init: "auto", "random", or a `CP` model to continue from.
        tol: Stop when an iteration lowers the objective by less than this share. The default is
            1e-8 (1e-6 in single precision), eased a hundredfold as a slow fit drags on. With 0,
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

    Returns:
        The best model found, in the library and on the device of `data`.
    """
    rank = check_integer("rank", rank)
    if rank > LARGEST_RANK:
        raise ValueError(f"rank must be at most {LARGEST_RANK}, got {rank}")
    check_choice("loss", loss, ("squared",))
    options = check_options(CP, starts, init, tol, max_iter, seed, precision, progress, callback)
    solver = (
        method if isinstance(method, Method) else METHODS[check_choice("method", method, METHODS)]
    )
    source = read_source(data, entry_weights, dtype)
    per_mode = parse(constraints, len(source.shape), source.labels)
    _check_combination(source, rank, any(per_mode), solver, init)
    with computing(source, backend, device, precision) as (chosen, place):
        prepared, modes = _prepare(
            source, per_mode, rank, partial(prepare, backend=chosen, device=place, rank=rank)
        )
        rules, balancer = map_arrays(
            lambda array: chosen.from_host(array, place),
            (tuple(mode.rule for mode in modes), Balancer.of(modes)),
        )
        descends = all(mode.traits.measurable for mode in modes)
        problem = CPProblem(prepared.form, rules, balancer, descends=descends)
        single = source.dtype in ("float32", "complex64")
        build = partial(build_cp, source, modes, prepared.unit)
        job = Job(
            "cpd", prepared, problem, options, build, (1e-6, 1e-5) if single else (1e-8, 3e-6)
        )
        search = CPSearch(job, rank, modes, None if isinstance(solver, Algebraic) else solver)
        model = job.conclude(partial(_solve, search, problem, solver, prepared.unit))
        warn_if_runaway(prepared.form, factors_of(model, modes, prepared.unit))
    warn_if_degenerate(model)
    return model


def _check_combination(
    source: Source, rank: int, constrained: bool, solver: Method | None, init: str | CP
) -> None:
    if constrained and not isinstance(solver, ALS | None):
        raise ValueError(
            f"constraints are not supported by {type(solver).__name__}; use method='auto' or 'als'"
        )
    if isinstance(solver, Algebraic) and init != "auto":
        raise ValueError("method='algebraic' takes no init; drop one of the two")
    if isinstance(init, CP):
        check_init(source, init, init.rank, rank)


def _prepare(
    source: Source, per_mode: Any, rank: int, prepare: Any
) -> tuple[Prepared, tuple[BoundMode, ...]]:
    def bound(source: Source, per_mode: Any) -> tuple[Prepared, tuple[BoundMode, ...]]:
        prepared = prepare(source)
        ranks = [rank] * len(source.shape)
        return prepared, bind(
            per_mode,
            source.shape,
            ranks,
            source.dtype,
            prepared.unit,
            weight_unit=prepared.weight_unit,
        )

    prepared, modes = bound(source, per_mode)
    if not all(mode.traits.pins_scale for mode in modes):
        return prepared, modes
    # No factor can take the components' sizes, so a further mode of size one does.
    positive = () if source.dtype.startswith("complex") else (Nonnegative(),)
    return bound(source.with_trailing_mode(), (*per_mode, positive))


def _solve(
    search: CPSearch, problem: CPProblem, solver: Method | None, unit: float
) -> list[Ending]:
    job, init = search.job, search.options.init
    if isinstance(solver, Algebraic) and search.data.norm_squared > 0:
        return _algebraic(search, solver)
    if isinstance(init, CP):
        point = share_scale(balance(factors_of(init, search.modes, unit)), search.modes)
        quick = (
            search.newton_if_cheap(GaussNewton(1e-3))
            if problem.is_free and isinstance(search.data, Dense)
            else None
        )
        return search.finish_from_scratch(job.new_starts(point), quick)
    if search.data.norm_squared == 0:
        zeros = tuple(np.zeros((1, search.rank, rows)) for rows in search.data.shape)
        return search.finish(job.new_starts(zeros), ALS())
    return plan(search, problem)


def _algebraic(search: CPSearch, settings: Algebraic) -> list[Ending]:
    job, data = search.job, search.data
    expand: Any = tuple
    if isinstance(data, Dense):
        small = search.compressed(data, search.rank + 2)
        if small is not None:
            data, expand = small.core, small.expand_all
        values, observed = on_host(data.tensor).arranged()[0], None
    else:
        values, observed = host_arrays(data)
    with job.monitor.stage("algebraic", values):
        factors, description = decompose(values, observed, search.rank, settings, job.rng)
    job.monitor.rename_stage(description)
    point: Factors = expand(balance(tuple(factor[None] for factor in factors)))
    return [start._replace(converged=True) for start in job.new_starts(point)]
