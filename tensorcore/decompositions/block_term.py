"""The decomposition in rank-(L, L, 1) terms, and CP with linearly dependent loadings."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorcore_backends import Array, Precision

from ..algebra.operands import as_array, moved_to, on_host
from ..constraints import Constraint, Nonnegative
from ..constraints.balancing import Balancer
from ..constraints.binding import bind, parse
from ..data.intake import prepare, read_source
from ..data.source import Prepared, Source
from ..data.weighted import Weighted
from ..errors import check_integer
from ..models import BlockTerm
from ..models.block_term import membership
from ..solvers.block_term_problem import BlockTermProblem, TermBalancer, as_cp
from ..solvers.outcome import Ending
from .block_term_plans import BlockTermSearch
from .block_term_result import Layout, build_block_terms, point_of
from .cp_setup import LARGEST_RANK, default_tolerances, lacks_a_scale
from .degeneracy import warn_if_degenerate, warn_if_runaway
from .job import Job
from .options import Callback, Seed, Starts, check_init, check_options, computing


def block_term(
    data: Any,
    ranks: Sequence[int] | None = None,
    *,
    dependency: Any = None,
    constraints: Any = None,
    entry_weights: Any = None,
    starts: Starts = "auto",
    init: str | BlockTerm = "auto",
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
) -> BlockTerm:
    """Fit a sum of terms, each a vector in mode 0 times a matrix of low rank, by least squares.

    Args:
        data: An array of any supported library, with 3 or more modes. NaN and masked entries are
            missing. Beyond 3 modes, each vector multiplies a CP model of the given rank.
        ranks: The rank of each term's matrix.
        dependency: In place of `ranks`, a known vectors × components matrix H (PARALIND): the fit
            is the CP model whose factor in mode 0 is `vectors @ H`.
        constraints: One for all modes, or `{mode: constraint or list}`. Mode 0 has a column for
            each term, and the other modes one for each component, term after term.

    The other arguments are those of `cpd`.

    Returns:
        The best model found, in the library and on the device of `data`.
    """
    options = check_options(
        (BlockTerm,), starts, init, tol, max_iter, seed, precision, progress, callback, checkpoint
    )
    source = read_source(data, entry_weights, dtype)
    links = _dependency(source, ranks, dependency)
    per_mode = parse(constraints, len(source.shape), source.labels)
    if isinstance(init, BlockTerm):
        _check_init(source, init, links)
    with computing(source, backend, device, precision) as place:
        prepared = prepare(source, *place, links.shape[1])
        layout = _bound(prepared, per_mode, links, source.dtype)
        if lacks_a_scale(layout.modes[1:]):  # a further mode, of size one, takes it
            positive = () if source.dtype.startswith("complex") else (Nonnegative(),)
            prepared = prepare(source.with_trailing_mode(), *place, links.shape[1])
            layout = _bound(prepared, (*per_mode, positive), links, source.dtype)
        problem = _pose(prepared, layout, source.dtype)
        build = partial(build_block_terms, source, layout, prepared.unit)
        job = Job("block_term", prepared, problem, options, build, default_tolerances(source.dtype))
        model = job.conclude(partial(_solve, BlockTermSearch(job, layout), problem, prepared.unit))
        if isinstance(prepared.form, Weighted) and prepared.form.is_binary:
            warn_if_runaway(prepared.form, as_cp(point_of(model, layout, prepared.unit), links))
    warn_if_degenerate(model.to_cp())
    return model


def _solve(search: BlockTermSearch, problem: BlockTermProblem, unit: float) -> list[Ending]:
    init = search.options.init
    if isinstance(init, BlockTerm):
        point = point_of(init, search.layout, unit)
        return search.finish_from_scratch(search.job.new_starts(point))
    if search.data.norm_squared == 0:
        return search.finish(search.random_starts(1, search.data))
    return search.plan(problem)


def _bound(
    prepared: Prepared, per_mode: Sequence[Sequence[Constraint]], dependency: Array, dtype: str
) -> Layout:
    shape, (terms, components) = prepared.form.shape, dependency.shape
    columns = [terms] + [components] * (len(shape) - 1)
    modes = bind(per_mode, shape, columns, dtype, prepared.unit, weight_unit=prepared.weight_unit)
    return Layout(dependency, modes)


def _pose(prepared: Prepared, layout: Layout, dtype: str) -> BlockTermProblem:
    modes, dependency = layout.modes, layout.dependency.astype(dtype)
    balancer = TermBalancer(Balancer.of(modes), dependency if layout.blocks else None)
    parts = moved_to(
        (tuple(mode.rule for mode in modes), dependency, balancer), prepared.form.template
    )
    descends = all(mode.traits.measurable for mode in modes)
    return BlockTermProblem(prepared.form, *parts, descends=descends)


def _dependency(source: Source, ranks: Any, dependency: Any) -> Array:
    """The dependency matrix on the host, from whichever of the two arguments was given."""
    if len(source.shape) < 3:
        raise ValueError(f"data must have at least 3 modes, got shape {source.shape}")
    if (ranks is None) == (dependency is None):
        raise ValueError("give either ranks or dependency, and not both")
    links = _given_matrix(source, dependency) if ranks is None else _from_ranks(ranks)
    largest = np.count_nonzero(links, axis=1).max()
    if ranks is not None and len(source.shape) == 3 and largest > min(source.shape[1:]):
        raise ValueError(
            f"ranks holds {largest}, but a matrix of shape {source.shape[1:]} has rank at most "
            f"{min(source.shape[1:])}; lower it"
        )
    return links


def _from_ranks(ranks: Any) -> Array:
    try:
        sizes = [check_integer("each of ranks", rank) for rank in list(ranks)]
    except TypeError:
        raise TypeError(
            f"ranks must hold an integer for each term, such as (2, 2, 1); got {ranks!r}"
        ) from None
    if not 0 < sum(sizes) <= LARGEST_RANK:
        raise ValueError(f"ranks must add up to between 1 and {LARGEST_RANK}, got {ranks!r}")
    return membership(sizes)


def _given_matrix(source: Source, dependency: Any) -> Array:
    links = on_host(as_array("dependency", dependency)) * 1.0
    if links.ndim != 2 or not links.size or not np.isfinite(links).all():
        raise ValueError(
            f"dependency must be a finite vectors × components matrix, got shape {links.shape}"
        )
    if np.iscomplexobj(links) and not source.dtype.startswith("complex"):
        raise ValueError("dependency is complex but the fit is real; pass dtype='complex128'")
    if not (links.any(axis=0).all() and links.any(axis=1).all()):
        raise ValueError("dependency has a row or a column of zeros, which fits nothing; drop it")
    return links


def _check_init(source: Source, init: BlockTerm, dependency: Array) -> None:
    ranks = tuple(np.count_nonzero(dependency, axis=1).tolist())
    check_init(source, init, init.ranks, ranks)
    given = on_host(init.dependency)
    if given.shape != dependency.shape or not np.allclose(given, dependency):
        raise ValueError("init has another dependency matrix; pass dependency=init.dependency")
