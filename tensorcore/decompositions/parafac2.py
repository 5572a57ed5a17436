"""PARAFAC2: slices that share their loadings, but each have profiles of their own."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorcore_backends import Precision

from ..algebra.arrays import Factors
from ..algebra.operands import moved_to
from ..constraints import Constraint
from ..constraints.balancing import Balancer
from ..constraints.binding import BoundMode, bind, parse
from ..constraints.ragged import RaggedRule
from ..data.slice_intake import Ragged, prepare_slices, read_slices
from ..data.slices import Slices
from ..models import CP, Parafac2
from ..solvers.alignment import share_scale
from ..solvers.parafac2_problem import Parafac2Problem, factors_of
from ..solvers.parafac2_splitting import SplitProblem
from .cp_setup import check_rank, default_tolerances
from .degeneracy import warn_if_degenerate
from .job import Job
from .options import Callback, Seed, Starts, check_init, check_options, computing
from .parafac2_result import build_parafac2s, lines_of, point_near
from .parafac2_search import Parafac2Search


def parafac2(
    slices: Any,
    rank: int,
    *,
    constraints: Any = None,
    starts: Starts = "auto",
    init: str | Parafac2 = "auto",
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
) -> Parafac2:
    """Fit slice k by `profiles[k] @ diag(scores[k]) @ loadings.T`, by least squares.

    The profiles differ from slice to slice, but all have the same cross-product.

    Args:
        slices: A list of matrices with equally many columns, or an array of slices × rows ×
            columns. NaN and masked entries are missing.
        rank: The number of components, at most the rows of the longest slice.
        constraints: One for all modes, or `{mode: constraint or list}`, where mode 0 is the
            scores, 1 the profiles and 2 the loadings.
        init: "auto", "random", or a `Parafac2` model to continue from.

    The other options are those of `cpd`.

    Returns:
        The best model found, in the library and on the device of the first slice.
    """
    rank = check_rank(rank)
    options = check_options(
        (Parafac2,), starts, init, tol, max_iter, seed, precision, progress, callback, checkpoint
    )
    ragged = read_slices(slices, dtype)
    source = ragged.source
    if rank > source.shape[1]:
        raise ValueError(
            f"rank must be at most the {source.shape[1]} rows of the longest slice, got {rank}"
        )
    per_mode = parse(constraints, 3, source.labels)
    with computing(source, backend, device, precision) as place:
        data, prepared = prepare_slices(ragged, *place, rank)
        problem, modes = _pose(data, ragged, per_mode, rank, prepared.unit)
        build = partial(build_parafac2s, ragged, modes, prepared.unit)
        tolerances = default_tolerances(source.dtype)
        job = Job("parafac2", prepared, problem, options, build, tolerances)
        search = Parafac2Search(job, data, rank, modes, free=not any(per_mode))
        if isinstance(init, Parafac2):
            _check_init(init, ragged, rank)
            model = job.conclude(partial(search.resume, _in_units(init, modes, prepared.unit)))
        else:
            model = job.conclude(search.run)
    longest = model.profiles[ragged.lengths.index(source.shape[1])]
    warn_if_degenerate(CP(None, (model.scores, longest, model.loadings)))
    return model


def _pose(
    data: Slices, ragged: Ragged, per_mode: Sequence[Sequence[Constraint]], rank: int, unit: float
) -> tuple[Parafac2Problem | SplitProblem, tuple[BoundMode, ...]]:
    def bound(rows: int) -> tuple[BoundMode, ...]:
        shape = (data.shape[0], rows, data.shape[2])
        return bind(per_mode, shape, [rank] * 3, ragged.source.dtype, unit)

    if not per_mode[1]:  # the profiles' mode is then that of the square mixing matrix
        modes = bound(rank)
        rules, balancer = moved_to((tuple(m.rule for m in modes), Balancer.of(modes)), data.values)
        descends = all(mode.traits.measurable for mode in modes)
        return Parafac2Problem(data, rules, balancer, descends=descends), modes
    modes = bound(data.shape[1])
    if modes[1].traits.pins_scale:
        raise ValueError(
            "constraints of mode 1: the profiles cannot be Fixed, on a Simplex or Bounded away "
            "from zero; constrain the scores or the loadings so, with {mode: constraint}"
        )
    profile_rule = RaggedRule.of(ragged.spans(rank), lambda rows: bound(rows)[1].rule)
    rules = moved_to((modes[0].rule, profile_rule, modes[2].rule), data.values)
    # A bound on each slice's norm, or on roughness, is not one on the joined profiles.
    joinable = not (modes[1].confined or modes[1].terms.roughness)
    balancer = moved_to(Balancer.of(modes if joinable else ()), data.values)
    return SplitProblem(data, rules, balancer), modes


def _check_init(init: Parafac2, ragged: Ragged, rank: int) -> None:
    check_init(ragged.source, init, init.rank, rank)
    if init.lengths != ragged.lengths:
        raise ValueError(
            f"init has slices of lengths {init.lengths}, but this fit {ragged.lengths}"
        )


def _in_units(init: Parafac2, modes: Sequence[BoundMode], unit: float) -> Factors:
    """The factors of `init` for data that were divided by `unit`, scaled as the modes need."""
    factors = list(lines_of(init, init.shape[1]))
    units = [mode.unit if mode.traits.fixes_scale else 1.0 for mode in modes]
    carrier = min(range(3), key=lambda position: modes[position].traits.fixes_scale)
    units[carrier] = unit / units[carrier - 1] / units[carrier - 2]
    scaled = tuple(factor / share for factor, share in zip(factors, units, strict=True))
    if any(mode.traits.fixes_scale for mode in modes):
        return scaled
    point = point_near(scaled)
    return factors_of((*share_scale(point[:3], modes), point[3]))
