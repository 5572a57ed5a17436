"""How a Tucker fit finds its starts and finishes."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import Factors, gram, is_complex
from ..algebra.operands import on_host
from ..data.compressed import Compressed
from ..data.dense import Dense
from ..data.form import DataForm
from ..models import Tucker
from ..solvers.assurance import is_clear_cut
from ..solvers.compression import SMALL, compress
from ..solvers.driver import View
from ..solvers.outcome import Ending
from .job import Job
from .tucker_setup import Layout
from .tucker_starts import from_model, from_subspaces, random_start, subspaces_only

SEARCH_STARTS = 4
"""How many starts run by default where one is in doubt, and there is a cheap stand-in."""


def plan(job: Job[Tucker], layout: Layout) -> list[Ending]:
    options, data = job.options, job.data
    starts, stand_in = [], None
    if isinstance(options.init, Tucker):
        starts = job.new_starts(from_model(options.init, layout))
    elif options.init == "auto":
        small = _truncated(job, layout)
        core = small.core.tensor._replace(values=small.core.tensor.values / data.mean_weight)
        starts = job.new_starts(from_subspaces(core, small.bases, layout))
        if layout.orthogonal and options.starts is None and _is_clear_cut(small, layout):
            return job.confirm(layout.solver, starts[0]._replace(objective=small.discarded))
        stand_in = _stand_in(job, layout) if options.starts != 1 else None
    if more := (options.starts or (SEARCH_STARTS if stand_in else 1)) - len(starts):
        norms = np.full(more, data.norm_squared / data.mean_weight)
        starts += job.new_starts(
            random_start(job.rng, norms, data.shape, is_complex(data.template), layout)
        )
    if stand_in is not None:
        # Poorer optima of a Tucker model are rarely of interest, and never worth many passes.
        starts = job.shortlist(_search(job, layout, stand_in, starts))[: 1 + 2 * (stand_in is data)]
    return job.finish(layout.solver, starts, together=max(1, 2 * SMALL // prod(data.shape)))


def _truncated(job: Job[Tucker], layout: Layout) -> Compressed:
    data = job.data
    with job.monitor.stage("randomized truncation", data.template):
        dense = data if isinstance(data, Dense) else Dense.of(data.weighted)
        return compress(dense, layout.sizes, job.rng)


def _is_clear_cut(small: Compressed, layout: Layout) -> bool:
    """Whether each mode's weakest direction stands far above the average one that it discards."""
    for mode in layout.modes:
        if spare := small.shape[mode] - layout.sizes[mode]:
            slices = small.core.tensor.unfolding(mode)[0]
            if not is_clear_cut(np.linalg.eigvalsh(gram(slices))[0], small.discarded / spare):
                return small.discarded <= 1e-10 * small.norm_squared
    return True


def _stand_in(job: Job[Tucker], layout: Layout) -> DataForm | None:
    """Something on which several starts cost little more than one does on the data."""
    data, entries = job.data, prod(job.data.shape)
    largest = SMALL // 4 if layout.orthogonal else SMALL
    roomy = [min(n + 2 + n // 2, rows) for n, rows in zip(layout.sizes, data.shape, strict=True)]
    if isinstance(data, Dense) and prod(roomy) <= min(entries // 16, largest):
        with job.monitor.stage(f"compression to {'×'.join(map(str, roomy))}", data.template):
            return compress(data, roomy, job.rng)
    return data if entries <= largest // 2 else None


def _search(
    job: Job[Tucker], layout: Layout, stand_in: DataForm, starts: list[Ending]
) -> list[Ending]:
    def convert(change: Callable[[int, Array], Array], point: Factors) -> Factors:
        return (*map(change, layout.modes, point), point[-1])

    view = View(visible=not isinstance(stand_in, Compressed))
    if isinstance(stand_in, Compressed) and layout.orthogonal:
        # Unconstrained factors can be shortened too, and the loss is then the true one.
        inside = [convert(stand_in.project, start.point)[:-1] for start in starts]
        starts = [
            s._replace(point=subspaces_only(p, layout)) for s, p in zip(starts, inside, strict=True)
        ]
        view = View(stand_in.discarded, partial(convert, stand_in.expand))
        stand_in = stand_in.core
    problem = on_host(job.problem._replace(data=stand_in, exact=False))
    return job.search(
        f"{layout.solver.name} from {len(starts)} starts", layout.solver, problem, starts, view
    )
