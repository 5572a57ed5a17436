"""How a Tucker fit of coordinate data finds its starts: one from the spectra, then random ones."""

from functools import partial
from math import prod

import numpy as np

from ..algebra.operands import on_host
from ..data.incomplete import Incomplete
from ..data.sparse import Sparse
from ..models import Tucker
from ..solvers.driver import View
from ..solvers.outcome import Ending
from ..solvers.spectral import sketched
from .coordinate_job import narrow
from .coordinate_mlsvd import check_room
from .job import Job
from .rounds import Rounds, is_scarce, tempered
from .tucker_plans import FIRST_ROUND, MOST_STARTS, random_starts
from .tucker_setup import Layout
from .tucker_starts import from_model, from_subspaces

SEARCH_WORK = 2**25
"""Up to so many multiplications for each projection, further starts are worth their cost."""


def plan(job: Job[Tucker], layout: Layout) -> list[Ending]:
    options, sizes = job.options, layout.sizes
    data = job.data if isinstance(options.init, Tucker) else narrow(job, layout.bound)
    room = max(prod(sizes) // sizes[mode] * data.shape[mode] for mode in layout.modes)
    check_room(room, sizes, "lower the ranks, and give one for each mode")
    together = max(2**22 // (room + data.entries.count * max(sizes)), 1)
    scarce, starts = is_scarce(data, layout.parameters(data.shape)), []
    if isinstance(options.init, Tucker):
        starts = job.new_starts(from_model(options.init, layout))
    elif options.init == "auto":
        starts = _spectral_start(job, data, layout)
        starts = tempered(job.prepare, job.problem, starts) if scarce else starts
    draw = partial(random_starts, job, layout, data)
    cheap = data.entries.count * prod(sizes) // min(sizes) <= SEARCH_WORK
    if options.init == "auto" and options.starts != 1 and (cheap or scarce):
        rounds = Rounds(
            layout.solver, draw, layout.parameters(data.shape), together, FIRST_ROUND, 2
        )
        problem = job.problem._replace(exact=False)
        starts = job.shortlist(rounds.explore(job, problem, View(), starts, MOST_STARTS))[:3]
    else:
        starts += draw(max((options.starts or 1) - len(starts), 0))
    return job.finish(layout.solver, starts, together)


def _spectral_start(job: Job[Tucker], data: Sparse | Incomplete, layout: Layout) -> list[Ending]:
    with job.monitor.stage("spectral truncation", np.empty(0)):
        small = sketched(data, layout.sizes, job.rng)
    core, bases = small.core.tensor, list(small.bases)
    if isinstance(data, Incomplete):
        for mode, scale in enumerate(on_host(data.row_scales)):
            if bases[mode] is None:
                core = core.multiply(np.diag(1 / scale)[None], mode)
            else:
                basis, mixing = np.linalg.qr((bases[mode] / scale).mT)
                core, bases[mode] = core.multiply(mixing, mode), basis.mT
    return job.new_starts(from_subspaces(core, bases, layout))
