"""Unconstrained starts for a CP model of coordinate data, from the spectra of its unfoldings."""

from dataclasses import replace
from math import prod
from typing import Any, cast

import numpy as np

from tensorcore_backends import backend_of

from ..algebra.arrays import Factors, is_complex, unit_lines
from ..algebra.operands import on_host, placed_like
from ..data.incomplete import Incomplete
from ..data.leftover import at_the_entries
from ..solvers import ALS
from ..solvers.assurance import drop_costs
from ..solvers.compression import SMALL, attainable
from ..solvers.cp_problem import CPProblem
from ..solvers.outcome import Ending
from ..solvers.spectral import leading_subspaces, sketched
from ..solvers.starts import balance, normal
from .cp_guess import guess, padded
from .cp_repair import oppositions, terms_near
from .cp_search import CPSearch
from .rounds import TEMPERING, is_scarce, tempered

SPARE = 3
MOST_SPARE = 12
"""A model is widened by its rank plus the first of these, but by no more than the second."""
OPPOSED = 0.3
"""The negative congruence from which components count as cancelling."""
LARGEST_PROJECTION = 2**25
"""How many numbers the data may have when all modes but one are compressed."""
WIDE_SWEEPS = 15
SCARCE_WIDE_SWEEPS = 50


def spectral_start(search: CPSearch, free: CPProblem) -> Ending:
    """The algebraic fit of the data's core, or else what widening makes of no model at all."""
    nothing = tuple(np.zeros((1, 1, rows)) for rows in search.data.shape)
    return _from_the_core(search, free) or widened_start(search, free, nothing)


def _from_the_core(search: CPSearch, free: CPProblem) -> Ending | None:
    job, data = search.job, search.data
    ranks = attainable(data.shape, [search.rank + 2] * len(data.shape))
    if prod(ranks) > SMALL or prod(ranks) * min(np.divide(data.shape, ranks)) > LARGEST_PROJECTION:
        return None
    with job.monitor.stage(f"spectral compression to {'×'.join(map(str, ranks))}", np.empty(0)):
        small = sketched(data, ranks, job.rng)
    if (found := guess(search, small, counted=False)) is None:
        return None
    start = Ending(found.ending.start, balance(_unscaled(data, found.ending.point)))
    if is_scarce(data, search.parameters):
        [start] = tempered(job.prepare, free, [start])
    return start


def widened_start(search: CPSearch, free: CPProblem, point: Factors) -> Ending:
    """`point` joined by spare components from its residual, fitted, and cut back to the rank.

    Spare components take up what a poor optimum has missed, and what they replace is then cheap to
    drop. Where entries are scarce, they also keep the others from fitting the sample's accidents.
    """
    job, data, rank = search.job, search.data, search.rank
    point = on_host(point)
    # Components that cancel each other are dear to drop one by one, yet fewer would do their work.
    sound = (oppositions(point) < OPPOSED) & np.any(point[0][0], axis=1)
    count = min(rank + SPARE, MOST_SPARE) + rank - int(sound.sum())
    spare = _spare_components(search, free, tuple(f * sound[:, None] for f in point), count)
    wide = tuple(np.concat([f[:, sound], s], axis=1) for f, s in zip(point, spare, strict=True))
    [start], problem = job.new_starts(wide), free
    if isinstance(data, Incomplete):
        problem = free._replace(
            data=replace(cast(Incomplete, free.data), shrinkage=TEMPERING[0][0])
        )
    sweeps = SCARCE_WIDE_SWEEPS if is_scarce(data, search.parameters) else WIDE_SWEEPS
    name = f"als at rank {wide[0].shape[1]}"
    [start] = job.prepare(name, ALS(), problem, [start], sweeps, tol=0.0)
    with job.monitor.stage(f"pruning to rank {rank}", problem.data.template):
        start = Ending(start.start, _pruned(problem, on_host(start.point), rank))
    return tempered(job.prepare, free, [start])[0] if isinstance(data, Incomplete) else start


def _spare_components(search: CPSearch, free: CPProblem, point: Factors, count: int) -> Factors:
    """Random ones within the residual's leading subspaces, or the terms that these lead to."""
    job, data = search.job, search.data
    with job.monitor.stage("spectra of the residual", np.empty(0)):
        sizes = [min(count, rows) for rows in data.shape]
        bases = leading_subspaces(at_the_entries(data, point), sizes, job.rng)
    mixings = [normal(job.rng, (1, count, size), is_complex(data.template)) for size in sizes]
    lines = [m if basis is None else m @ basis for m, basis in zip(mixings, bases, strict=True)]
    if isinstance(data, Incomplete):
        size = (data.norm_squared / data.mean_weight / (count + search.rank)) ** (0.5 / len(lines))
        return tuple(size * unit_lines(factor) for factor in _unscaled(data, tuple(lines)))
    # Sparse terms hardly overlap, so each singular vector points to another. Fitted together from
    # random mixtures, several components would share a strong one and never part.
    longest = max(range(1, len(lines)), key=lambda mode: data.shape[mode])
    if (basis := bases[longest]) is not None:
        lines[longest] = basis
    probes = [factor.transpose(1, 0, 2) for factor in lines]
    terms, _ = terms_near(search, free, point, probes, 0.0)
    return balance(padded(tuple(factor[None] for factor in terms), count))


def _unscaled(data: Any, point: Factors) -> Factors:
    if not isinstance(data, Incomplete):
        return point
    return tuple(
        lines / scale for lines, scale in zip(point, on_host(data.row_scales), strict=True)
    )


def _pruned(problem: CPProblem, point: Factors, rank: int) -> Factors:
    """One at a time, with a sweep between, since of two that double each other only one can go.

    Dropped components stay as zeros, so that the sweep is compiled once.
    """
    template, kept = problem.data.template, np.ones(point[0].shape[1], bool)
    while kept.sum() > rank:
        kept[np.where(kept, drop_costs(problem.data, point)[0], np.inf).argmin()] = False
        point = placed_like(tuple(factor * kept[:, None] for factor in point), template)
        point = balance(on_host(backend_of(template).compile(_swept)(problem, point)))
    return tuple(factor[:, kept] for factor in point)


def _swept(problem: CPProblem, point: Factors) -> Factors:
    return problem.sweep(*problem.begin(point)[:2])[0]
