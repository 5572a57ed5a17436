"""How the fits of a stack find their starts: a round for all, then more for those in doubt."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tensorcore_backends import Array, backend_of

from ..algebra.arrays import Factors, conj, is_complex, term_sizes
from ..algebra.operands import on_host
from ..algebra.stored import Stored
from ..algebra.subspace import exact_lines
from ..constraints.binding import BoundMode
from ..data.dense import Dense
from ..data.weighted import Weighted
from ..solvers import ALS
from ..solvers.algebraic.pencil import groupings, pencil_factors
from ..solvers.alignment import align, random_point
from ..solvers.assurance import is_clear_cut, weakest_components
from ..solvers.compression import attainable
from ..solvers.outcome import stack_points
from ..solvers.referee import resolution
from ..solvers.starts import balance
from ..solvers.step import Solver
from .batch_job import BatchJob
from .cp_result import point_of
from .tucker_setup import Layout
from .tucker_starts import from_model, from_subspaces, random_start

MOST_ROUNDS = 8
PENCILS = 3


def plan_cps(
    job: BatchJob, rank: int, modes: Sequence[BoundMode], unit: float, chosen: Solver | None
) -> None:
    options, data = job.options, job.data

    def draw() -> Factors:
        shape, sizes = data.shape, job.norms / data.mean_weight
        return random_point(options.rng, sizes, rank, shape, is_complex(data.template), modes)

    point = draw()
    if not isinstance(options.init, str):
        point = _for_each(point_of(options.init, modes, unit), job.count)
    elif options.init == "auto":
        point = _by_pencils(job, rank, modes, otherwise=point)
    run = partial(job.run, chosen or ALS(), parameters=rank * sum(data.shape))
    run(point, np.arange(job.count))
    settled = options.tol == 0 or not isinstance(options.init, str)
    for _ in range((options.starts or (1 if settled else MOST_ROUNDS)) - 1):
        tensors = np.arange(job.count) if options.starts else _in_doubt(job)
        if job.monitor.stopped or not len(tensors):
            break
        run(draw(), tensors)


def _in_doubt(job: BatchJob) -> Array:
    """The tensors whose best fit is neither clear-cut, perfect nor found twice."""
    weakest = weakest_components(job.data, stack_points(job.best))
    sure = is_clear_cut(weakest, np.abs(job.lowest)) | (job.lowest <= resolution(job.data))
    converged = np.array([ending.converged for ending in job.best])
    return np.flatnonzero(~((sure & converged) | (job.hits >= 2)))


def _for_each(point: Factors, count: int) -> Factors:
    return tuple(np.broadcast_to(part, (count, *part.shape[1:])) for part in point)


def _truncated(job: BatchJob, ranks: Sequence[int]) -> tuple[Stored, list[Array]]:
    """Each tensor's core and bases, on the host. Holes count as zeros."""
    data = job.data
    tensors = data.weighted if isinstance(data, Weighted) else data.tensor
    with job.monitor.stage("sequential truncation", data.template):
        truncate = backend_of(data.template).compile(_truncate)
        core, bases = on_host(truncate(tensors, tuple(ranks)))
    return Stored(core / data.mean_weight, tuple(range(len(ranks)))), bases


def _truncate(tensors: Stored, ranks: tuple[int, ...]) -> tuple[Array, list[Array]]:
    bases: list[Array] = [None] * len(ranks)
    for mode, rank in enumerate(ranks):
        if rank < tensors.shape[mode]:
            bases[mode] = exact_lines(tensors.operand(mode), rank)
            tensors = tensors.multiply(conj(bases[mode]), mode)
    return tensors.arranged(), bases


def _by_pencils(
    job: BatchJob, rank: int, modes: Sequence[BoundMode], otherwise: Factors
) -> Factors:
    ranks = attainable(job.data.shape, [rank] * len(modes))
    if not (usable := groupings(ranks, rank)):
        return otherwise
    core, bases = _truncated(job, ranks)
    with job.monitor.stage("algebraic start", core.values):
        points = pencil_factors(core.values, rank, usable[0], PENCILS, job.options.rng)
        repeated = Dense(core._replace(values=np.repeat(core.values, PENCILS, axis=0)), 0.0)
        losses = np.fmin(repeated.cp_loss(points), np.inf).reshape(job.count, PENCILS)
        best = PENCILS * np.arange(job.count) + losses.argmin(axis=1)
        lines = [f[best] if b is None else f[best] @ b for f, b in zip(points, bases, strict=True)]
        # A singular pencil gives NaN, and a nearly defective one huge terms that cancel.
        usable_start = term_sizes(lines) < 100 * job.norms / job.data.mean_weight
        lines = [
            np.where(usable_start[:, None, None], a, b)
            for a, b in zip(lines, otherwise, strict=True)
        ]
        return align(balance(tuple(lines)), modes)[0]


def plan_tuckers(job: BatchJob, layout: Layout) -> None:
    options, data = job.options, job.data

    def draw() -> Factors:
        sizes = job.norms / data.mean_weight
        return random_start(options.rng, sizes, data.shape, is_complex(data.template), layout)

    if not isinstance(options.init, str):
        point = _for_each(from_model(options.init, layout), job.count)
    elif options.init == "auto":
        point = from_subspaces(*_truncated(job, layout.sizes), layout)
    else:
        point = draw()
    run = partial(job.run, layout.solver, parameters=layout.parameters(data.shape))
    run(point, np.arange(job.count))
    for _ in range((options.starts or 1) - 1):
        if not job.monitor.stopped:
            run(draw(), np.arange(job.count))
