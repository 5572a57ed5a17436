"""Truncation and Tucker fits of coordinate data."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from tensorcore_backends import Array

from ..algebra.arrays import epsilon, is_complex
from ..algebra.operands import on_host
from ..data.incomplete import Incomplete
from ..data.occupied import Occupied
from ..data.sparse import Sparse
from ..data.unfolded import ModeGram
from ..models import Tucker
from ..solvers.block_krylov import leading_eigenlines
from ..solvers.driver import View
from ..solvers.outcome import Ending
from ..solvers.spectral import core_of, sketched
from ..solvers.truncation import truncate_to_loss, truncate_to_ranks
from .coordinate_job import narrow
from .job import Job
from .plans import Truncated, Truncation
from .rounds import Rounds, is_scarce, tempered
from .tucker_plans import FIRST_ROUND, MOST_STARTS, _random_starts
from .tucker_setup import Layout
from .tucker_starts import from_model, from_subspaces

LARGEST = 2**28
"""How many numbers a core, or the data's projection on all factors but one, may hold."""
SMALL_CORE = 2**22
"""From so few numbers on, a partly truncated tensor is held as an array."""
SEARCH_WORK = 2**25
"""Up to so many multiplications for each projection, further starts are worth their cost."""


def plan(job: Job[Tucker], layout: Layout) -> list[Ending]:
    options, sizes = job.options, layout.sizes
    data = job.data if isinstance(options.init, Tucker) else narrow(job, layout.bound)
    room = max(prod(sizes) // sizes[mode] * data.shape[mode] for mode in layout.modes)
    _check_room(room, sizes, "lower the ranks, and give one for each mode")
    together = max(2**22 // (room + data.entries.count * max(sizes)), 1)
    scarce, starts = is_scarce(data, layout.parameters(data.shape)), []
    if isinstance(options.init, Tucker):
        starts = job.new_starts(from_model(options.init, layout))
    elif options.init == "auto":
        starts = _spectral_start(job, data, layout)
        starts = tempered(job.prepare, job.problem, starts) if scarce else starts
    draw = partial(_random_starts, job, layout, data)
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


def truncate(data: Sparse, wanted: Truncation) -> Truncated:
    sizes = wanted.sizes if wanted.allowed is None else [1] * len(data.shape)
    occupied = Occupied.of(data.entries, dict(enumerate(sizes)))
    small = occupied.narrow(data)
    core, bases, loss = _truncated(small, wanted)
    for mode, rows in occupied.rows.items():
        basis = np.eye(len(rows))[None] if bases[mode] is None else bases[mode]
        bases[mode] = occupied.widen(mode, basis)
    return Truncated(core, bases, loss)


def _truncated(data: Any, wanted: Truncation) -> Truncated:
    """Modes are truncated from the data themselves, until what is left is small.

    From there on it is the sequential truncation of an array. Both have the same error bound.
    """
    shape, allowed, rng = data.shape, wanted.allowed, wanted.rng
    sizes, bases = list(shape), list[Array | None]([None] * len(shape))
    if allowed is None:
        _check_room(prod(wanted.sizes), wanted.sizes, "give lower ranks")
        pending = [mode for mode, rows in enumerate(shape) if wanted.sizes[mode] < rows]
        pending.sort(key=lambda mode: wanted.sizes[mode] / shape[mode])
    else:
        pending = sorted(range(len(shape)), key=lambda mode: -shape[mode])
    while pending and prod(sizes) > SMALL_CORE:
        mode = pending.pop(0)
        if allowed is None:
            bases[mode] = _spectrum(data, mode, wanted.sizes[mode], rng)[0]
        else:
            bases[mode], tail = _within(data, mode, allowed / (len(pending) + 1), rng)
            allowed -= tail
        sizes[mode] = bases[mode].shape[1]
    _check_room(prod(sizes), sizes, "raise max_error")
    core = core_of(data.entries, bases)
    if allowed is None:
        core, further = truncate_to_ranks(core, wanted.sizes, wanted.method, rng)
    else:
        core, further = truncate_to_loss(core, allowed, wanted.method, rng)
    bases = [
        a if b is None else b if a is None else b @ a for a, b in zip(bases, further, strict=True)
    ]
    kept = float(np.linalg.vector_norm(core.values)) ** 2
    return Truncated(core, bases, max(data.norm_squared - kept, 0.0))


def _spectrum(data: Sparse, mode: int, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    gram, shape = ModeGram.of(*data.entries.listed(), mode), (count, data.shape[mode])
    tol = max(1e-9, 4 * epsilon(data.template))
    lines, energies = leading_eigenlines(gram.apply, shape, is_complex(data.template), rng, tol, 30)
    return lines[None], energies


def _within(data: Sparse, mode: int, share: float, rng: np.random.Generator) -> tuple[Array, float]:
    """The fewest lines that discard at most `share`, and what they discard."""
    count, rows = 8, data.shape[mode]
    blur = 16 * epsilon(data.template) * data.norm_squared
    while True:
        count = min(count, rows)
        lines, energies = _spectrum(data, mode, count, rng)
        tails = data.norm_squared - np.cumsum(energies) - blur
        if tails[-1] <= share or count == rows:
            rank = min(int(np.sum(tails > share)) + 1, count)
            return lines[:, :rank], min(max(tails[rank - 1], 0.0), share)
        # No further line can hold more than the last one does.
        fewest = min(count + int((tails[-1] - share) / max(energies[-1], blur)), rows)
        count = max(3 * count, fewest)
        _check_room(16 * min(count, rows) * rows, [f"{fewest} or more"], "raise max_error")


def _check_room(numbers: int, ranks: Sequence[object], advice: str) -> None:
    if numbers > LARGEST:
        raise ValueError(
            f"ranks of {'×'.join(map(str, ranks))} need dense arrays of {numbers:,} numbers for "
            f"these data, and at most {LARGEST:,} are allowed; {advice}"
        )
