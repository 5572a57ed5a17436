"""The plans of a Tucker fit, and of the MLSVD, for a tensor in blocks."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ..algebra.arrays import epsilon
from ..algebra.operands import placed_like
from ..algebra.stored import Stored
from ..data.compressed import Compressed, composed
from ..data.form import present
from ..data.sketch import Sketch
from ..data.streamed import Streamed, StreamedWeighted
from ..data.uneven import Filling
from ..models import Tucker
from ..solvers.compression import SMALL
from ..solvers.driver import View
from ..solvers.hooi import OrthogonalTucker
from ..solvers.outcome import Ending
from ..solvers.refinement import best_within, nested, polished, sharpened
from ..solvers.truncation import Bases, truncate_to_loss
from . import tucker_plans
from .chunked_stages import improve_sketch, show_passes
from .job import Job
from .plans import Truncated, Truncation
from .tucker_setup import Layout
from .tucker_starts import subspaces_only

FIRST_SIZE = 12
"""The rank that the MLSVD first reckons with, where ranks are to follow from an error."""
MOST_PASSES = 6
"""That go into a truncation."""
LONGEST = 60
"""The same, where there is no room to finish by orthogonal iteration."""


def plan(job: Job[Tucker], layout: Layout) -> list[Ending]:
    data, options = job.data, job.options
    show_passes(job.monitor, data)
    if isinstance(data, StreamedWeighted) or options.init != "auto":
        return tucker_plans.plan(job, layout, partial(_compress, job))
    tol = options.tol or layout.tolerances[0]
    with job.monitor.stage("subspace iteration", data.template):
        small = _compress(job, data, layout.sizes, job.rng, tol)
    if layout.orthogonal and options.tol != 0:
        cramped = not _can_sweep(data, small, layout)
        if cramped and not data.sketch.is_settled:
            with job.monitor.stage("further subspace iteration", data.template):
                _compress(job, data, layout.sizes, job.rng, tol, options.max_iter or LONGEST)
        single = options.starts in (None, 1) and data.sketch.is_settled
        if cramped or (single and tucker_plans.has_clear_gaps(data.sketch.compressed, layout)):
            return _on_the_core(job, layout, data.sketch)
    starts = tucker_plans.start_from(job, small, layout, 1.0)
    roomy = [n + 2 + n // 2 for n in layout.sizes]
    stand_in = nested(data.sketch, best_within(data.sketch, roomy, job.rng, tol))
    if options.starts == 1 or (prod(stand_in.core.shape) > SMALL and not options.starts):
        return job.finish(layout.solver, starts, 1)
    best = job.shortlist(tucker_plans.search(job, layout, stand_in, starts))[:1]
    return job.finish(layout.solver, best, 1)


def _compress(
    job: Job[Tucker],
    data: Any,
    sizes: Sequence[int],
    rng: np.random.Generator,
    tol: float = 1e-3,
    most_passes: int = MOST_PASSES,
) -> Compressed:
    whole = data.filled(Filling()) if isinstance(data, StreamedWeighted) else data
    iterate = partial(polished, whole.stream, _latest(whole), sizes, rng, tol, most_passes)
    sketch = improve_sketch(job, whole, f"subspace iteration to {sizes}", iterate)
    return nested(sketch, best_within(sketch, sizes, rng, tol))


def _can_sweep(data: Streamed, small: Compressed, layout: Layout) -> bool:
    """Whether there is room for the projections that orthogonal iteration works on."""
    kept = prod(small.core.shape)
    largest = max(kept // layout.sizes[mode] * data.shape[mode] for mode in layout.modes)
    return largest <= data.stream.room


def _on_the_core(job: Job[Tucker], layout: Layout, sketch: Sketch) -> list[Ending]:
    """The losses of models within a sketch's subspaces are those on the data."""
    outer, inner = sketch.compressed, best_within(sketch, layout.sizes, job.rng, 1e-9)
    pairs = zip(inner.bases, layout.sizes, strict=True)
    lines = [np.eye(size)[None] if basis is None else basis for basis, size in pairs]
    [start] = job.new_starts(subspaces_only([lines[mode] for mode in layout.modes], layout))
    view = View(outer.discarded, lambda p: (*map(outer.expand, layout.modes, p), p[-1]))
    problem = OrthogonalTucker(outer.core, layout.modes)
    [ending] = job.search("hooi on the core", layout.solver, problem, [start], view, finest=0)
    return [ending._replace(converged=sketch.is_settled, exact=False)]


def truncate(data: Streamed, wanted: Truncation) -> Truncated:
    """Whatever the method, by subspace iteration; "svd" draws the same each time, and goes on."""
    exact = wanted.method == "svd"
    rng = np.random.default_rng(0) if exact else wanted.rng
    if wanted.allowed is None:
        tol, passes = (1e-9, 4 * MOST_PASSES) if exact else (1e-4, MOST_PASSES)
        sketch = polished(data.stream, _latest(data), wanted.sizes, rng, tol, passes)
        inner = best_within(sketch, wanted.sizes, rng, tol)
        core, bases = inner.core.tensor, list(composed(inner.bases, sketch.bases))
    else:
        sketch, discarded = wide_enough(data, wanted.allowed, rng)
        core, within = truncate_to_loss(sketch.core, wanted.allowed - discarded, "svd", rng)
        bases = list(composed(within, sketch.bases))
    return Truncated(core, bases, _loss(data, core, bases, wanted.precision == "fast"))


def _latest(data: Streamed) -> Sketch:
    """The survey for a Tucker model always takes one."""
    assert data.sketch is not None
    return data.sketch


def wide_enough(data: Streamed, allowed: float, rng: np.random.Generator) -> tuple[Sketch, float]:
    """A sketch that discards less than is `allowed`, and what it does discard."""
    sketch = _latest(data)
    sizes = [min(FIRST_SIZE, rows) for rows in data.shape]
    while True:
        if present(sketch.bases):
            sketch = sharpened(data.stream, sketch, sizes, rng)
        discarded = _loss(data, sketch.core, list(sketch.bases), False)
        full = [m for m in present(sketch.bases) if _is_full(sketch.core, m, sizes[m], allowed)]
        if discarded <= allowed and (sketch.passes > 2 or discarded <= 0.01 * allowed):
            return sketch, discarded
        if discarded > allowed and (full or sketch.passes > 2):
            for mode in full or present(sketch.bases):
                sizes[mode] = min(2 * sketch.core.shape[mode], data.shape[mode])


def _is_full(core: Stored, mode: int, size: int, allowed: float) -> bool:
    """Whether even the weakest directions of a mode still matter."""
    strengths = np.linalg.svdvals(core.unfolding(mode)[0])[(size + core.shape[mode]) // 2 - 1 :]
    return bool(np.sum(strengths**2) > 0.01 * allowed)


def _loss(data: Streamed, core: Stored, bases: Bases, doubt: bool) -> float:
    """Of a projection of the data. It takes a pass only where the difference of norms cancels."""
    loss = data.norm_squared - float(np.linalg.norm(core.values)) ** 2
    if not present(bases):
        return 0.0
    if not doubt and loss > 1e5 * epsilon(data.template) * data.norm_squared:
        return loss
    return float(data.tucker_loss(*placed_like((core, bases), data.template))[0])
