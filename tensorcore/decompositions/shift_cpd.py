"""The CP decomposition with shifted, and perhaps stretched, profiles."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorcore_backends import Precision

from ..algebra.arrays import Factors
from ..algebra.operands import on_host
from ..constraints import Constraint, Dictionary, Fixed
from ..constraints.binding import BoundMode, parse
from ..data.intake import read_source
from ..data.merging import merge_with_first
from ..data.source import Source
from ..models import CP, ShiftCP
from ..models.shift_cp import check_shifted_mode
from ..solvers.outcome import Ending, stack_points
from ..solvers.shift_problem import ShiftProblem
from .cp_result import build_cps, component_order, point_of
from .cp_setup import check_rank, default_tolerances, prepare_and_pose
from .degeneracy import warn_if_degenerate
from .delivery import deliver
from .job import Job
from .options import Callback, Seed, Starts, check_init, check_options, computing
from .shift_search import ShiftSearch, at_rest

ANCHORS = (Fixed, Dictionary)
"""The constraints that say where a profile lies, so that it cannot move to the mean shift."""


def shift_cpd(
    data: Any,
    rank: int,
    *,
    mode: int | str = 1,
    warp: bool = False,
    constraints: Any = None,
    entry_weights: Any = None,
    starts: Starts = "auto",
    init: str | ShiftCP | CP = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: Seed = 0,
    backend: str | None = None,
    device: Any = None,
    dtype: Any = None,
    precision: Precision = "highest",
    progress: bool | None = None,
    callback: Callback | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> ShiftCP:
    """Fit a CP model in which each sample has each component's profile at a shift of its own.

    Args:
        data: An array with 3 or more modes, the samples in mode 0. NaN and masked entries are
            missing.
        rank: The number of components.
        mode: The mode along which profiles shift, circularly and in fractions of a step.
        warp: Whether profiles also stretch, about the middle of the axis.
        constraints: One for all modes, or `{mode: constraint or list}`; see `tc.constraints`. In
            `mode` they hold for the unshifted profiles.
        entry_weights: Booleans or non-negative reals w that broadcast to the data. The loss is
            Σw|x − m|².
        init: "auto", "random", or a `ShiftCP` or `CP` model to continue from.

    The other options are those of `cpd`.

    Returns:
        The best model found, in the library and on the device of `data`. Each component's shifts
        have mean 0, unless a constraint says where its profile lies.
    """
    rank, kinds = check_rank(rank), (ShiftCP, CP)
    options = check_options(
        kinds, starts, init, tol, max_iter, seed, precision, progress, callback, checkpoint
    )
    source = read_source(data, entry_weights, dtype)
    mode = check_shifted_mode(mode, len(source.shape), source.labels)
    if not isinstance(warp, bool | np.bool_):
        raise TypeError(f"warp must be True or False, got {warp!r}")
    per_mode = parse(constraints, len(source.shape), source.labels)
    if not isinstance(init, str):
        _check_init(source, init, rank, mode, warp)
    with computing(source, backend, device, precision) as place:
        prepared, plain, modes = prepare_and_pose(source, place, per_mode, rank)
        prepared = prepared._replace(form=merge_with_first(prepared.form, mode))
        problem = ShiftProblem(
            prepared.form,
            plain.rules,
            plain.balancer,
            mode,
            warps=bool(warp),
            centres=not _is_anchored(per_mode[mode]),
            positive=modes[0].traits.fixes_sign and not source.dtype.startswith("complex"),
            descends=plain.descends,
        )
        build = partial(_build, source, modes, prepared.unit, problem)
        job = Job("shift_cpd", prepared, problem, options, build, default_tolerances(source.dtype))
        start = None if isinstance(init, str) else _point_of(init, modes, prepared.unit)
        model = job.conclude(partial(ShiftSearch(job, problem, modes, rank).run, start))
        warn_if_degenerate(_as_cp(model))
    return model


def _is_anchored(constraints: Sequence[Constraint]) -> bool:
    return any(isinstance(constraint, ANCHORS) for constraint in constraints)


def _check_init(source: Source, init: ShiftCP | CP, rank: int, mode: int, warp: bool) -> None:
    check_init(source, init, init.rank, rank)
    if isinstance(init, CP):
        return
    if init.mode != mode:
        raise ValueError(f"init is shifted along mode {init.mode}, but this fit along mode {mode}")
    if init.stretches is not None and not warp:
        raise ValueError("init has stretches; pass warp=True")
    if init.stretches is not None and (on_host(init.stretches) <= 0).any():
        raise ValueError("init must have stretches above 0")


def _motion_of(model: ShiftCP) -> Factors:
    """The last two parts of a point."""
    shifts, stretches = on_host((model.shifts, model.stretches))
    logs = np.zeros(shifts.shape) if stretches is None else np.log(stretches)
    return shifts.T[None], logs.T[None]


def _point_of(model: ShiftCP | CP, modes: Sequence[BoundMode], unit: float) -> Factors:
    factors = point_of(CP(model.weights, model.factors), modes, unit)
    return at_rest(factors) if isinstance(model, CP) else (*factors, *_motion_of(model))


def _build(
    source: Source,
    modes: Sequence[BoundMode],
    unit: float,
    problem: ShiftProblem,
    endings: Sequence[Ending],
) -> list[ShiftCP]:
    unshifted = [ending._replace(point=ending.point[:-2]) for ending in endings]
    order = component_order(modes, unit, unshifted)
    shifts, logs = (part[order].real.mT for part in on_host(stack_points(endings)[-2:]))
    return [
        ShiftCP(
            cp.weights,
            cp.factors,
            deliver(source, shifts[member], real=True),
            deliver(source, np.exp(logs[member]), real=True) if problem.warps else None,
            mode=problem.mode,
            labels=cp.labels,
            parameters=cp.parameters,
        )
        for member, cp in enumerate(build_cps(source, modes, unit, unshifted))
    ]


def _as_cp(model: ShiftCP) -> CP:
    """The model of the tensor whose samples and positions are merged into one mode."""
    weights, (scores, *others), profiles = on_host((model.weights, model.factors, model.profiles()))
    del others[model.mode - 1]
    return CP(weights, ((scores[:, None] * profiles).reshape(-1, model.rank), *others))
