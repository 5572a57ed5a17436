"""How a Tucker fit finds its starts and finishes."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, is_complex
from ..algebra.operands import on_host
from ..data.compressed import Compressed
from ..data.dense import Dense
from ..data.form import DataForm
from ..data.weighted import Weighted
from ..models import Tucker
from ..solvers import compression
from ..solvers.assurance import is_clear_cut
from ..solvers.compression import SMALL
from ..solvers.driver import View
from ..solvers.outcome import Ending
from ..solvers.truncation import truncate_to_ranks
from .job import Job
from .rounds import Rounds, is_scarce, tempered
from .tucker_setup import Layout
from .tucker_starts import from_model, from_subspaces, random_start, subspaces_only

FIRST_ROUND = 4
"""How many starts run by default where one is in doubt, and there is a cheap stand-in."""
MOST_STARTS = 12

Compress = Callable[[Any, Sequence[int], np.random.Generator], Compressed]


def plan(
    job: Job[Tucker], layout: Layout, compress: Compress = compression.compress
) -> list[Ending]:
    """`compress` gives complete data of the job's form a core of the given shape."""

    def truncated(whole: DataForm) -> tuple[Compressed, Compressed]:
        """A little wider than the model, which shows what that leaves out, and at its sizes."""
        with job.monitor.stage("randomized truncation", whole.template):
            wide = compress(whole, _oversampled(layout.sizes, whole.shape), job.rng)
            core, bases = truncate_to_ranks(wide.core.tensor, layout.sizes, "svd", job.rng)
            return wide, wide.holding(Dense.in_mode_order(core), bases)

    options, data = job.options, job.data
    together = max(1, 2 * SMALL // prod(data.shape))
    starts, stand_in = [], None
    if isinstance(options.init, Tucker):
        starts = job.new_starts(from_model(options.init, layout))
    elif options.init == "auto":
        wide, small = truncated(Dense.of(data.weighted) if isinstance(data, Weighted) else data)
        starts = start_from(job, small, layout, data.mean_weight)
        if layout.orthogonal and options.starts is None and has_clear_gaps(wide, layout):
            return job.confirm(layout.solver, starts[0]._replace(objective=small.discarded))
        if is_scarce(data, layout.parameters(data.shape)):
            starts = tempered(job.prepare, job.problem, starts)
        if isinstance(data, Weighted) and not data.is_binary and options.starts != 1:
            # Very uneven weights distort the weighted values more than ignoring them does.
            starts += start_from(job, truncated(Dense.of(data.tensor))[1], layout, 1.0)
        one_optimum = layout.orthogonal and len(layout.modes) == 1 and options.starts is None
        if not (options.starts == 1 or one_optimum):
            stand_in = _stand_in(job, layout, compress)
    if stand_in is None:
        starts += random_starts(job, layout, data, max((options.starts or 1) - len(starts), 0))
    else:
        # Poorer optima of a Tucker model are rarely of interest, and never worth many passes.
        starts = job.shortlist(search(job, layout, stand_in, starts))[: min(together, 3)]
    return job.finish(layout.solver, starts, together)


def start_from(job: Job[Tucker], small: Compressed, layout: Layout, weight: float) -> list[Ending]:
    core = small.core.tensor._replace(values=small.core.tensor.values / weight)
    return job.new_starts(from_subspaces(core, small.bases, layout))


def random_starts(job: Job[Tucker], layout: Layout, data: DataForm, count: int) -> list[Ending]:
    if not count:
        return []
    norms = np.full(count, data.norm_squared / data.mean_weight)
    point = random_start(job.rng, norms, data.shape, is_complex(data.template), layout)
    return job.new_starts(point)


def _oversampled(sizes: Sequence[int], shape: Sequence[int]) -> Sequence[int]:
    for extra in (2, 1):
        wide = [min(size + extra, rows) for size, rows in zip(sizes, shape, strict=True)]
        if prod(wide) <= max(2 * prod(sizes), SMALL // 8):
            return wide
    return sizes


def has_clear_gaps(wide: Compressed, layout: Layout) -> bool:
    """Whether each mode's weakest direction stands far above the strongest that it discards."""
    for mode in layout.modes:
        if (size := layout.sizes[mode]) < wide.shape[mode]:
            energies = np.linalg.eigvalsh(gram(wide.core.tensor.unfolding(mode)[0]))[::-1]
            beyond = energies[size] if len(energies) > size else wide.discarded
            if not is_clear_cut(energies[size - 1], beyond):
                return bool(wide.discarded + energies[size:].sum() <= 1e-10 * wide.norm_squared)
    return True


def _stand_in(job: Job[Tucker], layout: Layout, compress: Compress) -> DataForm | None:
    """Something on which several starts are cheap, or the data if they are needed regardless."""
    data, entries = job.data, prod(job.data.shape)
    largest = SMALL // 4 if layout.orthogonal else SMALL
    roomy = [min(n + 2 + n // 2, rows) for n, rows in zip(layout.sizes, data.shape, strict=True)]
    if isinstance(data, Dense | Compressed) and prod(roomy) <= min(entries // 16, largest):
        with job.monitor.stage(f"compression to {'×'.join(map(str, roomy))}", data.template):
            return compress(data, roomy, job.rng)
    needed = is_scarce(data, layout.parameters(data.shape))
    return data if needed or entries <= largest // 2 else None


def search(
    job: Job[Tucker], layout: Layout, stand_in: DataForm, starts: list[Ending]
) -> list[Ending]:
    def convert(change: Callable[[int, Array], Array], point: Factors) -> Factors:
        return (*map(change, layout.modes, point), point[-1])

    view = View(visible=stand_in is job.data)
    if isinstance(stand_in, Compressed) and not view.visible and layout.orthogonal:
        # Unconstrained factors can be shortened too, and the loss is then the true one.
        inside = [convert(stand_in.project, start.point)[:-1] for start in starts]
        starts = [
            s._replace(point=subspaces_only(p, layout)) for s, p in zip(starts, inside, strict=True)
        ]
        view = View(stand_in.discarded, partial(convert, stand_in.expand))
        stand_in = stand_in.core
    problem = job.problem._replace(data=stand_in, exact=False)
    if stand_in is not job.data or prod(stand_in.shape) <= SMALL:
        problem = on_host(problem)
    draw, shape = partial(random_starts, job, layout, stand_in), stand_in.shape
    together = max(1, 32 * SMALL // prod(shape)) if stand_in is job.data else MOST_STARTS
    cheap = layout.orthogonal and prod(shape) <= SMALL // 32
    first = MOST_STARTS if cheap else FIRST_ROUND
    rounds = Rounds(layout.solver, draw, layout.parameters(shape), together, first, 2 + cheap)
    wanted = MOST_STARTS if cheap or isinstance(stand_in, Weighted) else FIRST_ROUND
    return rounds.explore(job, problem, view, starts, wanted)
