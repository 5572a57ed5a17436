"""CP models of several data sets that share factors."""

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorcore_backends import Precision

from ..data.source import Prepared, Source
from ..data.weighted import Weighted
from ..models import Coupled
from .coupled_arguments import Spelling, read_modes, read_noise, read_numbers
from .coupled_points import part_of
from .coupled_result import build_coupled, with_course
from .coupled_search import CoupledSearch
from .coupled_setup import Layout, lay_out
from .cp_setup import check_rank, default_tolerances
from .degeneracy import warn_if_degenerate, warn_if_runaway
from .job import Job
from .options import Callback, Seed, Starts, check_init, check_options, computing
from .several import leading_source, prepare_all, read_sources

USUAL_SPARSITY = 1e-3
"""The penalty that `sparsity=True` stands for, on data of norm 1."""


def coupled(
    datasets: Sequence[Any],
    rank: int,
    modes: Sequence[str] | str | None = None,
    *,
    noise: Any = None,
    slack: Any = None,
    maps: Any = None,
    shared: Any = None,
    sparsity: Any = None,
    constraints: Any = None,
    entry_weights: Sequence[Any] | None = None,
    starts: Starts = "auto",
    init: str | Coupled = "auto",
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
) -> Coupled:
    """Fit a CP model to each data set, with one factor for each letter of `modes`.

    The objective is Σ_n ‖X_n − model_n‖² / noise_n², plus any penalties.

    Args:
        datasets: A list of matrices and tensors. NaN and masked entries are missing.
        rank: The number of components in each model.
        modes: A letter for each mode of each data set, such as ["ijk", "il"]. By default labelled
            data share the modes of equal name, and other data their first.
        noise: Each data set's standard deviation: one number, a list, or {data set: number}.
        slack: Soft coupling. Each data set has its own unit columns C_n, at the cost
            ‖C_n − C‖² / slack_n². One number, a list by data set, or {letter: either}.
        maps: Matrices H_n for data sets whose factor is H_n @ the common one. A list with None or
            a matrix for each data set, or {letter: such a list}.
        shared: How many components are coupled; they come first. A number, or {letter: number}.
        sparsity: Adds sparsity·Σ|weights|, so that each data set holds only the components it
            needs; see `Coupled.holds`. One number, a list by data set, or True for a small one.
        constraints: One for all letters, or {letter: constraint or list}; see `tc.constraints`.
        entry_weights: A list with None or, as for `cpd`, an array for each data set.

    The other options are as for `cpd`; `init` may be a `Coupled` model.
    """
    rank = check_rank(rank)
    options = check_options(
        (Coupled,), starts, init, tol, max_iter, seed, precision, progress, callback, checkpoint
    )
    sources = read_sources("datasets", datasets, dtype, entry_weights)
    letters, levels = read_modes(modes, sources), read_noise(noise, len(sources))
    specs = Spelling(sources, letters).specs(rank, slack, maps, shared, constraints)
    if isinstance(init, Coupled):
        _check_init(sources, init, rank)
    with computing(leading_source(sources), backend, device, precision) as place:
        prepared = prepare_all("datasets", sources, place, rank)
        strengths = _strengths(sparsity, prepared, levels)
        layout = lay_out(sources, prepared, specs, rank, levels, strengths)
        problem = layout.placed()
        joint: Any = problem.data
        build = partial(build_coupled, layout, letters)
        tolerances = default_tolerances(sources[0].dtype)
        job = Job("coupled", Prepared(joint, layout.unit), problem, options, build, tolerances)
        model = with_course(job.conclude(CoupledSearch(job, layout).run))
        _warn_of_divergence(layout, model)
    return model


def _warn_of_divergence(layout: Layout, model: Coupled) -> None:
    for n, (own, prepared) in enumerate(zip(model.models, layout.prepared, strict=True)):
        if isinstance(prepared.form, Weighted):
            weights, (first, *others) = part_of(layout, n, own)
            warn_if_runaway(prepared.form, (weights * first, *others))
        if len(own.factors) > 2:  # a matrix's terms may cancel without diverging
            warn_if_degenerate(own)


def _strengths(sparsity: Any, prepared: Sequence[Prepared], noise: Sequence[float]) -> list[float]:
    if sparsity is not True:
        return read_numbers("sparsity", None if sparsity is False else sparsity, len(noise), 0.0)
    return [
        USUAL_SPARSITY * math.sqrt(part.form.norm_squared) * part.unit * part.weight_unit / s / s
        for part, s in zip(prepared, noise, strict=True)
    ]


def _check_init(sources: Sequence[Source], init: Coupled, rank: int) -> None:
    if len(init.models) != len(sources):
        raise ValueError(f"init has {len(init.models)} models for {len(sources)} data sets")
    for source, model in zip(sources, init.models, strict=True):
        check_init(source, model, model.rank, rank)
