"""The Tucker decomposition."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorcore_backends import Backend, Precision, map_arrays

from ..algebra.operands import on_host
from ..constraints import Nonnegative
from ..constraints.binding import bind, bind_core, parse
from ..constraints.rule import Free
from ..data.dense import Dense
from ..data.intake import Prepared, Source, prepare, read_source
from ..models import Tucker
from ..solvers.hooi import OrthogonalTucker
from ..solvers.outcome import Ending
from ..solvers.truncation import principal_axes
from ..solvers.tucker_point import split
from ..solvers.tucker_problem import TuckerProblem
from .job import Job
from .options import Callback, Seed, Starts, check_init, check_options, computing
from .tucker_plans import Layout, plan
from .tucker_result import check_ranks, to_model


def tucker(
    data: Any,
    ranks: Any,
    *,
    constraints: Any = None,
    core_constraints: Any = None,
    entry_weights: Any = None,
    starts: Starts = "auto",
    init: str | Tucker = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: Seed = 0,
    backend: str | None = None,
    device: Any = None,
    dtype: Any = None,
    precision: Precision = "highest",
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Tucker:
    """Fit a core of shape `ranks`, multiplied by a factor in each mode, by least squares.

    Without constraints the factors are orthonormal and the core is all-orthogonal.

    Args:
        data: An array of any supported library. NaN and masked entries are missing.
        ranks: One for all modes, one per mode, or `{mode: rank}`. None leaves a mode whole: its
            factor is the identity.
        constraints: On the factors, as for `cpd`. A bare "nonnegative" covers the core too.
        core_constraints: Any of `Nonnegative`, `Bounded`, `Zeros`, `L1` and `Ridge`.
        tol: As for `cpd`, but by default 1e-6, eased as a slow fit drags on.

    The other arguments are as for `cpd`.
    """
    options = check_options(
        Tucker, starts, init, tol, max_iter, seed, precision, progress, callback
    )
    source = read_source(data, entry_weights, dtype)
    wanted = check_ranks(ranks, source)
    sizes = tuple(rank or size for rank, size in zip(wanted, source.shape, strict=True))
    modes = tuple(mode for mode, rank in enumerate(wanted) if rank is not None)
    if not modes:
        raise ValueError("ranks leaves every mode whole; give a rank for at least one")
    if isinstance(init, Tucker):
        check_init(source, init, init.ranks, sizes)
    per_mode = _factor_constraints(constraints, source, modes)
    if core_constraints is None and _is_bare_nonnegative(constraints):
        core_constraints = constraints
    with computing(source, backend, device, precision) as (chosen, place):
        prepared = prepare(source, chosen, place, rank=max(sizes[mode] for mode in modes))
        layout = _layout(source, prepared, sizes, modes, per_mode, core_constraints)
        problem = _problem(prepared, layout, chosen, place)
        eased = 1e-4 if isinstance(problem, OrthogonalTucker) else 1e-5
        job = Job(
            "tucker", prepared, problem, options, partial(_build, source, layout), (1e-6, eased)
        )
        return job.conclude(partial(plan, job, layout))


def _is_bare_nonnegative(constraints: Any) -> bool:
    return isinstance(constraints, (str, Nonnegative)) and parse(constraints, 1, None) == (
        (Nonnegative(),),
    )


def _factor_constraints(constraints: Any, source: Source, modes: tuple[int, ...]) -> list[Any]:
    per_mode = parse(constraints, len(source.shape), source.labels)
    for mode, given in enumerate(per_mode):
        if given and mode not in modes and isinstance(constraints, dict):
            raise ValueError(
                f"constraints names mode {mode}, which ranks leaves whole; give it a rank"
            )
    return [given if mode in modes else () for mode, given in enumerate(per_mode)]


def _layout(
    source: Source,
    prepared: Prepared,
    sizes: tuple[int, ...],
    modes: tuple[int, ...],
    per_mode: list[Any],
    core_constraints: Any,
) -> Layout:
    units = {"unit": prepared.unit, "weight_unit": prepared.weight_unit}
    probe = bind_core(core_constraints, sizes, source.dtype)
    penalized = probe is not None and probe.penalized
    every = bind(per_mode, source.shape, sizes, source.dtype, also_penalized=penalized, **units)
    bound = tuple(every[mode] for mode in modes)
    unit = prepared.unit / float(np.prod([mode.unit for mode in bound]))
    core_rule = bind_core(core_constraints, sizes, source.dtype, share=unit, **units)
    escapes = any(mode.traits.penalized and not mode.traits.fixes_scale for mode in bound)
    return Layout(sizes, modes, bound, core_rule, escapes and not penalized, unit)


def _problem(
    prepared: Prepared, layout: Layout, backend: Backend, device: str
) -> OrthogonalTucker | TuckerProblem:
    if isinstance(prepared.form, Dense) and layout.is_free:
        return OrthogonalTucker(prepared.form, layout.modes)
    rules = tuple(mode.rule for mode in layout.bound), layout.core_rule
    return TuckerProblem(
        prepared.form,
        layout.modes,
        *map_arrays(lambda array: backend.from_host(array, device), rules),
        layout.confines_core,
        descends=all(mode.traits.measurable for mode in layout.bound),
    )


def _build(source: Source, layout: Layout, ending: Ending) -> Tucker:
    core, factors = split(on_host(ending.point), layout.modes)
    free = []
    for mode, bound in zip(layout.modes, layout.bound, strict=True):
        lines = factors[mode] * bound.unit
        if layout.core_rule is None and isinstance(bound.rule, Free):
            basis, mixing = np.linalg.qr(lines.mT)
            lines, core = basis.mT, core.multiply(mixing, mode)
            free.append(mode)
        elif not (bound.traits.fixes_scale or layout.penalizes_core):
            norms = np.linalg.norm(lines, axis=2, keepdims=True)
            lines = lines / np.where(norms > 0, norms, 1)
            core = core.multiply(norms * np.eye(norms.size), mode)
        factors[mode] = lines
    model = to_model(source, *principal_axes(core, factors, free), layout.unit)
    memories = ending.memory or [None] * len(layout.modes)
    found = {
        mode: bound.parameters(factors[mode][0].T, memory)
        for mode, bound, memory in zip(layout.modes, layout.bound, memories, strict=True)
    }
    return replace(model, parameters={mode: value for mode, value in found.items() if value})
