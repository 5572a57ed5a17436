"""Unconstrained starts for a CP model of coordinate data, from the spectra of its unfoldings."""

from dataclasses import replace
from math import prod
from typing import Any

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
from .cp_guess import guess
from .cp_search import CPSearch
from .rounds import TEMPERING, is_scarce, tempered

SPARE = 3
MOST_SPARE = 12
"""A model is widened by its rank plus the first of these, but by no more than the second."""
WIDE_SWEEPS = 15
SCARCE_WIDE_SWEEPS = 50


def spectral_start(search: CPSearch, free: CPProblem) -> Ending | None:
    """The algebraic fit of the data's core, where there is one."""
    job, data = search.job, search.data
    ranks = attainable(data.shape, [search.rank + 2] * len(data.shape))
    if prod(ranks) > SMALL:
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
    with job.monitor.stage("spectra of the residual", np.empty(0)):
        spare = _spare_components(search, on_host(point), min(rank + SPARE, MOST_SPARE))
    wide = tuple(np.concat(pair, axis=1) for pair in zip(on_host(point), spare, strict=True))
    [start], problem = job.new_starts(wide), free
    if isinstance(data, Incomplete):
        problem = free._replace(data=replace(free.data, shrinkage=TEMPERING[0][0]))
    sweeps = SCARCE_WIDE_SWEEPS if is_scarce(data, search.parameters) else WIDE_SWEEPS
    name = f"als at rank {wide[0].shape[1]}"
    [start] = job.prepare(name, ALS(), problem, [start], sweeps, tol=0.0)
    with job.monitor.stage(f"pruning to rank {rank}", problem.data.template):
        start = Ending(start.start, _pruned(problem, on_host(start.point), rank))
    return tempered(job.prepare, free, [start])[0] if isinstance(data, Incomplete) else start


def _spare_components(search: CPSearch, point: Factors, count: int) -> Factors:
    """Random ones within the residual's leading subspaces, as large as its parts may be."""
    data, rng = search.data, search.job.rng
    rest = at_the_entries(data, point)
    bases = leading_subspaces(rest, [min(count, rows) for rows in data.shape], rng)
    lines = []
    for basis, rows in zip(bases, data.shape, strict=True):
        mixing = normal(rng, (1, count, min(count, rows)), is_complex(data.template))
        lines.append(mixing if basis is None else mixing @ basis)
    size = (data.norm_squared / data.mean_weight / (count + search.rank)) ** (0.5 / len(lines))
    return tuple(size * unit_lines(factor) for factor in _unscaled(data, tuple(lines)))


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
